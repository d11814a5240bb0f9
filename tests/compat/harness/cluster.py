"""Three nodes on loopback ports, of Tidemark or of Kafka, from the same files."""

import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import wire
from .process import kill, spawn
from .relay import Relay
from .wait import until

CLUSTER_ID = "Y29tcGF0aWJpbGl0eS0wMQ"
NODES = {1, 2, 3}
OFFSETS_TOPIC = "__consumer_offsets"
# Above the ports of the Rust tests, and below those that outgoing connections take.
PORT_BLOCKS = range(29_200, 32_700, 20)
SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "DIRECT",
    "listener.security.protocol.map": "DIRECT:PLAINTEXT,RELAYED:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 3,
    # Kafka's own time-outs, so that a loaded machine causes no fail-over.
    "broker.session.timeout.ms": 9000,
    "controller.quorum.fetch.timeout.ms": 2000,
    "auto.leader.rebalance.enable": "false",
    # The rest only shortens waits.
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.heartbeat.interval.ms": 200,
    "group.consumer.min.heartbeat.interval.ms": 200,
    "group.consumer.min.session.timeout.ms": 6000,
    "log.cleaner.backoff.ms": 200,
}


@dataclass
class Product:
    format: Sequence[str | Path]
    server: Sequence[str | Path]

    @classmethod
    def tidemark(cls, binary: Path) -> "Product":
        return cls([binary, "format"], [binary, "server"])

    @classmethod
    def kafka(cls, home: Path) -> "Product":
        return cls([home / "bin/kafka-storage.sh", "format"], [home / "bin/kafka-server-start.sh"])


def claim_ports() -> tuple[socket.socket, Iterator[int]]:
    """Listening on a block's first port claims the block against other runs."""
    for first in PORT_BLOCKS:
        rest = range(first + 1, first + PORT_BLOCKS.step)
        with suppress(OSError), ExitStack() as on_failure:
            claim = on_failure.enter_context(socket.create_server(("127.0.0.1", first)))
            for port in rest:
                socket.create_server(("127.0.0.1", port)).close()
            on_failure.pop_all()
            return claim, iter(rest)
    raise OSError("no ports are free")


class Cluster:
    def __init__(self, product: Product, data: Path, logs: Path) -> None:
        self.product, self.data, self.logs = product, data, logs
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.claim, free = claim_ports()
        self.ports = {node: next(free) for node in NODES}
        self.controller_ports = {node: next(free) for node in NODES}
        self.relays = {node: Relay(next(free), next(free)) for node in NODES}
        self.bootstrap = ",".join(f"127.0.0.1:{port}" for port in self.ports.values())
        self.relayed = ",".join(f"127.0.0.1:{relay.port}" for relay in self.relays.values())

    def file(self, node: int) -> Path:
        return self.data / f"node-{node}.properties"

    def format(self, node: int) -> None:
        direct, relay = f"DIRECT://127.0.0.1:{self.ports[node]}", self.relays[node]
        controller = f"CONTROLLER://127.0.0.1:{self.controller_ports[node]}"
        voters = (f"{voter}@127.0.0.1:{port}" for voter, port in self.controller_ports.items())
        own = {
            "node.id": node,
            "log.dirs": self.data / str(node),
            "listeners": f"{direct},RELAYED://127.0.0.1:{relay.target},{controller}",
            "advertised.listeners": f"{direct},RELAYED://127.0.0.1:{relay.port}",
            "controller.quorum.voters": ",".join(voters),
        }
        self.file(node).write_text("".join(f"{k}={v}\n" for k, v in (SETTINGS | own).items()))
        arguments = ["--cluster-id", CLUSTER_ID, "--config", str(self.file(node))]
        self.run(node, [*self.product.format, *arguments])
        assert self.processes[node].wait() == 0, f"node {node} could not be formatted"

    def run(self, node: int, command: Sequence[str | Path]) -> None:
        log = self.logs / f"node-{node}.log"
        self.processes[node] = spawn(command, log, log)

    def start(self) -> None:
        for node in NODES:
            self.format(node)
            self.run(node, [*self.product.server, self.file(node)])
        for node in NODES:
            self.await_brokers(node)

    def stop(self) -> None:
        while self.processes:
            kill(self.processes.popitem()[1])

    def check(self) -> None:
        for node, process in self.processes.items():
            assert process.poll() is None, f"node {node} ended with status {process.returncode}"

    def view(self, node: int, topic: str) -> tuple[set[int], list[wire.Placement]]:
        self.check()
        return wire.metadata(self.ports[node], topic)

    def await_brokers(self, node: int) -> None:
        until(f"node {node} to see all", lambda: self.view(node, OFFSETS_TOPIC)[0] == NODES)

    def await_topic(self, topic: str, partitions: int | None = None) -> list[wire.Placement]:
        """Until all running nodes show it alike, with all of them in sync."""

        def agreed() -> list[wire.Placement] | None:
            first, *others = (self.view(node, topic)[1] for node in self.processes)
            is_whole = all(p.isr == set(self.processes) and p.leader in p.isr for p in first)
            is_alike = all(other == first for other in others)
            return first if is_whole and is_alike and partitions in (None, len(first)) else None

        return until(f"all nodes to show {topic}", agreed)

    def await_no_topic(self, topic: str) -> None:
        until(f"{topic} to go", lambda: not any(self.view(n, topic)[1] for n in self.processes))

    def leader(self, topic: str, partition: int = 0) -> int:
        return self.await_topic(topic)[partition].leader

    def batches(self, topic: str, partition: int = 0) -> list[wire.Batch]:
        port = self.ports[self.leader(topic, partition)]
        found: list[wire.Batch] = []
        while more := wire.fetch(port, topic, partition, found[-1].offsets.stop if found else 0):
            found += more
        return found

    @contextmanager
    def killed(self, node: int) -> Iterator[None]:
        """As by `kill -9`. The node is back afterwards, whatever happened meanwhile."""
        kill(self.processes.pop(node))
        try:
            yield
        finally:
            self.run(node, [*self.product.server, self.file(node)])
            for each in NODES:
                self.await_brokers(each)
            self.await_topic(OFFSETS_TOPIC)
