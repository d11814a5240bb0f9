"""Children that cannot outlive the suite."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path


def spawn(command: Sequence[str | Path], output: Path, log: Path) -> subprocess.Popen[bytes]:
    # A node would take these for settings.
    hidden = ("KAFKA_", "CLUSTER_ID")
    environment = {key: text for key, text in os.environ.items() if not key.startswith(hidden)}
    with output.open("ab") as stdout, log.open("ab") as stderr:
        return subprocess.Popen(
            # The kernel ends it even if the suite is killed.
            ["setpriv", "--pdeathsig", "KILL", *command],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            # Kafka's scripts would write logs among its jars.
            env=environment | {"LOG_DIR": str(log.with_suffix(""))},
        )


def kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()
