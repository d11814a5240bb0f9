"""One cluster for the whole run, and a scene for each scenario."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.cluster import Cluster, Product
from harness.driver import CLIENTS, INSTALLED, Client
from harness.stage import Stage


def pytest_configure() -> None:
    # So that these clear up as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def pytest_make_parametrize_id(val: object) -> str:
    return str(val)


def build() -> Path:
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd="../..").splitlines())
    (binary,) = (message["executable"] for message in messages if message.get("executable"))
    return Path(binary)


def choose_product() -> Product:
    if home := os.environ.get("COMPAT_KAFKA"):
        return Product.kafka(Path(home))
    return Product.tidemark(Path(os.environ.get("COMPAT_BINARY") or build()))


@pytest.fixture(scope="session")
def whole_run(request: pytest.FixtureRequest) -> Iterator[Stage]:
    product = choose_product()
    logs = Path(tempfile.mkdtemp(prefix="logs-", dir=INSTALLED))
    print(f"The logs are in {logs}")
    with ExitStack() as stack:
        data = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidemark-compat-")))
        cluster = Cluster(product, data, logs)
        stage = Stage(cluster, logs)
        stack.callback(cluster.stop)
        stack.callback(stage.stop)
        cluster.start()
        stage.warm_up()
        yield stage
    if not request.session.testsfailed:
        shutil.rmtree(logs)


@pytest.fixture
def stage(whole_run: Stage) -> Iterator[Stage]:
    print(f"The logs are in {whole_run.cluster.logs}. Names end from {whole_run.name('')}.")
    with whole_run.scene:
        yield whole_run
    whole_run.cluster.check()


@pytest.fixture(params=CLIENTS)
def client(request: pytest.FixtureRequest) -> Client:
    """A scenario that takes this runs once for each client."""
    chosen: Client = request.param
    return chosen
