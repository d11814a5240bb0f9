"""Producers, consumers and admin clients, whichever library is behind them."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from .driver import Driver, Json, Refused
from .wait import until

Partition = tuple[str, int]


@dataclass
class Record:
    """Text stands for bytes, one to a character."""

    topic: str
    partition: int = 0
    key: str | None = None
    value: str | None = None
    headers: list[list[str | None]] = field(default_factory=list)
    timestamp: int | None = None
    offset: int | None = None
    log_append_time: bool = False

    @property
    def entry(self) -> tuple[str, int, int | None, str | None, str | None]:
        """What it is and where it lies."""
        return self.topic, self.partition, self.offset, self.key, self.value


def entries(records: Iterable[Record]) -> list[tuple[str, int, int | None, str | None, str | None]]:
    """By partition, and within each in the order given."""
    return sorted((record.entry for record in records), key=lambda entry: entry[:2])


class Handle:
    def __init__(self, driver: Driver, name: str) -> None:
        self.driver, self.name = driver, name
        self.is_open = True

    def call(self, op: str, **arguments: object) -> Any:
        return self.driver.call(op, self.name, **arguments)

    def close(self) -> None:
        self.is_open = False
        self.call("close")


class Admin(Handle):
    def __getattr__(self, op: str) -> Callable[..., Any]:
        return lambda **arguments: self.call(op, **arguments)

    def offsets(self, group: str) -> dict[Partition, int]:
        listed = self.call("group_offsets", group=group)
        return {(topic, index): offset for topic, index, offset in listed}


class Producer(Handle):
    def __init__(self, driver: Driver, name: str) -> None:
        super().__init__(driver, name)
        self.sent: list[Record] = []

    def send(self, records: list[Record]) -> None:
        self.sent += records
        self.call("send", records=[asdict(record) for record in records])

    def flush(self) -> list[Record]:
        """All that was sent, each now with the offset that was acknowledged."""
        sent, self.sent = self.sent, []
        for record, outcome in zip(sent, self.call("flush"), strict=True):
            if "error" in outcome:
                raise Refused(outcome["error"])
            record.offset = outcome["offset"]
        return sent

    def write(self, records: list[Record]) -> list[Record]:
        self.send(records)
        return self.flush()


class Consumer(Handle):
    def events(self, *kinds: str) -> list[Json]:
        self.driver.journal.catch_up()
        return [each for each in self.driver.journal.events[self.name] if each["event"] in kinds]

    def check(self) -> None:
        for event in self.events("error"):
            raise Refused(event["data"] | {"consumer": self.name})

    def records(self) -> list[Record]:
        self.check()
        return [Record(**record) for event in self.events("records") for record in event["data"]]

    def read_through(self, expected: Iterable[Record]) -> list[Record]:
        """All that it has read, once it has reached the last of these in each partition."""
        lasts = {(record.topic, record.partition): record.offset or 0 for record in expected}

        def look() -> list[Record] | None:
            records = self.records()
            reached = {(record.topic, record.partition): record.offset or 0 for record in records}
            return records if all(reached.get(p, -1) >= lasts[p] for p in lasts) else None

        return until(f"{self.name} to reach {lasts}", look)

    def await_error(self) -> int:
        return int(until(f"{self.name} to fail", lambda: self.events("error"))[0]["data"]["code"])

    def changes(self) -> list[Json]:
        return self.events("assigned", "revoked", "lost")

    def held(self) -> set[Partition]:
        held: set[Partition] = set()
        for event in self.changes():
            named = partitions(event["data"])
            held = held | named if event["event"] == "assigned" else held - named
        return held

    def given_up(self) -> set[Partition]:
        return {p for event in self.events("revoked", "lost") for p in partitions(event["data"])}

    def commit(self) -> None:
        self.call("commit")

    def crash(self) -> None:
        """Kills its process, which must be its own."""
        self.driver.kill()
        self.is_open = False
        self.driver.journal.note({"name": self.name, "event": "lost", "data": list(self.held())})


def partitions(pairs: Iterable[list[Any]]) -> set[Partition]:
    return {(topic, index) for topic, index in pairs}
