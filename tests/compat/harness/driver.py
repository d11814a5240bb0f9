"""The clients, and the processes that hold them: see ../drivers/README.md."""

import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from .process import kill, spawn
from .wait import until

Json = dict[str, Any]
DRIVERS = Path(__file__).parents[1] / "drivers"
# This runs in the Python that `install` made, beside all else that it made.
INSTALLED = Path(sys.prefix).parent


@dataclass(frozen=True)
class Client:
    name: str
    command: Sequence[str | Path]
    lacks: Sequence[str] = ()

    def __str__(self) -> str:
        return self.name


JVM = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
JAVA_LOG = "-Dorg.slf4j.simpleLogger.showDateTime=true"
JAVA = Client("java", [*JVM, JAVA_LOG, "-cp", f"{INSTALLED}/classes:{INSTALLED}/jars/*", "Driver"])
CLIENTS = [
    JAVA,
    Client(
        "librdkafka",
        [sys.executable, DRIVERS / "python/librdkafka.py"],
        lacks=["sticky", "delete_group_offset"],
    ),
    Client("franz-go", [INSTALLED / "franz-go"], lacks=["position"]),
    Client(
        "kafka-python",
        [sys.executable, DRIVERS / "python/kafka_python.py"],
        lacks=["consumer", "fencing"],
    ),
]


def clients_with(*features: str) -> list[Client]:
    """docs/compatibility.md says what each client lacks."""
    return [client for client in CLIENTS if not set(features) & set(client.lacks)]


class Code(IntEnum):
    UNKNOWN_TOPIC_OR_PARTITION = 3
    MESSAGE_TOO_LARGE = 10
    UNKNOWN_MEMBER_ID = 25
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_CONFIG = 40
    NON_EMPTY_GROUP = 68
    GROUP_ID_NOT_FOUND = 69
    FENCED_INSTANCE_ID = 82
    GROUP_SUBSCRIBED_TO_TOPIC = 86
    INVALID_RECORD = 87
    UNRELEASED_INSTANCE_ID = 111
    INVALID_REGULAR_EXPRESSION = 128


class Refused(Exception):
    def __init__(self, error: Json) -> None:
        super().__init__(error)
        self.code: int = error["code"]


class Journal:
    """The file to which all drivers append."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()
        self.position = 0
        self.ids = itertools.count()
        self.replies: dict[int, Json] = {}
        self.events: dict[str, list[Json]] = defaultdict(list)

    def catch_up(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self.position)
            while (text := file.readline()).endswith(b"\n"):
                self.position += len(text)
                line = json.loads(text)
                if "id" in line:
                    self.replies[line["id"]] = line
                else:
                    self.events[line["name"]].append(line | {"position": self.position})

    def note(self, line: Json) -> None:
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(line).encode() + b"\n")


class Driver:
    def __init__(self, client: Client, journal: Journal) -> None:
        self.client, self.journal = client, journal
        self.process = spawn(client.command, journal.path, journal.path.with_name(f"{client}.log"))

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def call(self, op: str, name: str, **arguments: object) -> Any:
        number = next(self.journal.ids)
        request = {"id": number, "op": op, "name": name} | arguments
        assert self.process.stdin
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()

        def look() -> Json | None:
            assert self.is_alive, f"the driver of {self.client} ended during {op}"
            self.journal.catch_up()
            return self.journal.replies.pop(number, None)

        try:
            reply = until(f"{name} to {op}", look)
        except BaseException:
            # All later requests would queue behind this one.
            self.kill()
            raise
        if "error" in reply:
            raise Refused(reply["error"])
        return reply.get("result")

    def kill(self) -> None:
        if self.is_alive:
            kill(self.process)
