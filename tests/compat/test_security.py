"""The commands of docs/security.md, and the stores that Java's and OpenSSL's tools write."""

import os
import re
import shlex
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from conftest import choose_product
from harness.cluster import claim_ports
from harness.driver import INSTALLED
from harness.process import kill, spawn
from harness.wait import until

pytestmark = pytest.mark.skipif("COMPAT_KAFKA" in os.environ, reason="it runs `tidemark` itself")
PAGE = Path(__file__).parents[2] / "docs/security.md"
TOOLS = {
    "kafka-acls.sh": "org.apache.kafka.tools.AclCommand",
    "kafka-configs.sh": "org.apache.kafka.tools.ConfigCommand",
    "kafka-console-consumer.sh": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "kafka-console-producer.sh": "org.apache.kafka.tools.ConsoleProducer",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
}


@pytest.fixture(scope="module")
def binary():
    return choose_product().server[0]


def test_the_manual_leads_to_a_secured_cluster(binary, tmp_path):
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{INSTALLED}/tools/*"]
    commands = {name: [*java, main] for name, main in TOOLS.items()}
    commands["tidemark"] = ["setpriv", "--pdeathsig", "KILL", str(binary)]
    (tmp_path / "bin").mkdir()
    for name, command in commands.items():
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    claim, _ = claim_ports()
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL))
    script = script.replace("port=9090", f"port={claim.getsockname()[1]}")
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    with claim, (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "bash", "-euc", script],
            cwd=tmp_path,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            shell.wait(300)
        finally:
            if shell.returncode is None:
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "output").read_text()
    assert shell.returncode == 0, printed
    assert "\nfirst order\n" in printed
    assert 'denied DeleteTopics to "User:shop" at 127.0.0.1: Delete on Topic "orders"' in printed


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    home = tmp_path_factory.mktemp("stores")
    new = "openssl req -x509 -newkey rsa:2048 -noenc -addext basicConstraints=CA:FALSE"
    export = "openssl pkcs12 -export -in node.crt -inkey node.key -name node -passout pass:store-pw"
    convert = "keytool -importkeystore -srckeystore openssl.p12 -srcstorepass store-pw"
    convert += " -srcalias node -deststorepass store-pw"
    trust = "keytool -importcert -noprompt -file ca.crt -storepass trust-pw"
    script = f"""
        openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=ca -keyout ca.key -out ca.crt
        {new} -subj /CN=node -keyout node.key -out node.crt -CA ca.crt -CAkey ca.key
        {new} -subj /CN=node -keyout forged.key -out forged.crt
        {export} -certfile ca.crt -out openssl.p12
        {export} -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1 -out old.p12
        {convert} -deststoretype PKCS12 -destkeystore java.p12
        {convert} -deststoretype JKS -destkeystore java.jks -destkeypass key-pw
        {trust} -storetype PKCS12 -keystore trust.p12
        {trust} -storetype JKS -keystore trust.jks
        openssl pkcs8 -topk8 -v2 aes256 -in node.key -passout pass:key-pw | cat - node.crt > new.pem
        openssl rsa -in node.key -traditional | cat node.crt - > old.pem
    """
    subprocess.run(["bash", "-ec", script], cwd=home, check=True)
    return home


def settings_for(stores, keystore, truststore):
    if keystore == "inline":
        files = {"keystore.key": "node.key", "keystore.certificate.chain": "node.crt"}
        files["truststore.certificates"] = truststore
        return {key: (stores / name).read_text().replace("\n", " ") for key, name in files.items()}
    passwords = {"keystore": "store-pw", "key": "key-pw", "truststore": "trust-pw"}
    files = {"keystore.location": stores / keystore, "truststore.location": stores / truststore}
    return files | {f"{kind}.password": password for kind, password in passwords.items()}


def start(binary, folder, ports, settings):
    broker, controller = next(ports), next(ports)
    lines = {f"ssl.{key}": value for key, value in settings.items()} | {
        "node.id": 1,
        "process.roles": "broker,controller",
        "log.dirs": folder / "data",
        "listeners": f"SSL://127.0.0.1:{broker},CONTROLLER://127.0.0.1:{controller}",
        "listener.security.protocol.map": "SSL:SSL,CONTROLLER:SSL",
        "security.inter.broker.protocol": "SSL",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "ssl.client.auth": "required",
        "ssl.endpoint.identification.algorithm": "",
    }
    (folder / "node.properties").write_text("".join(f"{k}={v}\n" for k, v in lines.items()))
    log = folder / "node.log"
    return spawn([binary, "server", folder / "node.properties"], log, log), log, broker


def is_answered(stores, port, name, version):
    context = ssl.create_default_context(cafile=stores / "ca.crt")
    context.check_hostname, context.maximum_version = False, version
    context.verify_flags = ssl.VERIFY_DEFAULT
    context.load_cert_chain(stores / f"{name}.crt", stores / f"{name}.key")
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), 60)) as stream:
            stream.sendall(bytes.fromhex("0000000a 0012 0000 00000007 0000"))
            return stream.recv(8)[4:] == bytes.fromhex("00000007")
    except (ssl.SSLError, ConnectionError):
        return False


@pytest.mark.parametrize(
    ("keystore", "truststore"),
    [
        ("java.jks", "trust.jks"),
        ("java.p12", "trust.p12"),
        ("openssl.p12", "ca.crt"),
        ("old.p12", "ca.crt"),
        ("new.pem", "ca.crt"),
        ("old.pem", "ca.crt"),
        ("inline", "ca.crt"),
    ],
)
def test_each_kind_of_store_serves_and_dials(binary, stores, tmp_path, keystore, truststore):
    claim, ports = claim_ports()
    node, log, port = start(binary, tmp_path, ports, settings_for(stores, keystore, truststore))
    try:
        until("the node", lambda: node.poll() is not None or " is ready" in log.read_text())
        assert node.poll() is None, log.read_text()
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
            assert is_answered(stores, port, "node", version)
            assert not is_answered(stores, port, "forged", version)
    finally:
        kill(node)
        claim.close()


@pytest.mark.parametrize(
    ("keystore", "wrong", "cause"),
    [
        ("java.jks", "keystore.password", "the password is wrong"),
        ("java.jks", "key.password", "check ssl.key.password"),
        ("java.jks", "truststore.password", "the password is wrong"),
        ("java.p12", "keystore.password", "the password is wrong"),
        ("new.pem", "key.password", "check ssl.key.password"),
    ],
)
def test_a_wrong_password_stops_start_up(binary, stores, tmp_path, keystore, wrong, cause):
    claim, ports = claim_ports()
    settings = settings_for(stores, keystore, "trust.jks") | {wrong: "wrong-pw"}
    node, log, _ = start(binary, tmp_path, ports, settings)
    try:
        assert node.wait(60) == 1
        assert cause in log.read_text() and "-pw" not in log.read_text()
    finally:
        kill(node)
        claim.close()
