"""A consumer group, and what must hold in each."""

from dataclasses import dataclass
from typing import Any

from .clients import Consumer, Partition, Record, partitions
from .driver import Client, Driver, Json, clients_with
from .stage import Settings, Stage
from .wait import tries, until_equal


@dataclass(frozen=True)
class Style:
    protocol: str
    assignor: str

    def __str__(self) -> str:
        return f"{self.protocol}-{self.assignor}"

    @property
    def clients(self) -> list[Client]:
        return clients_with(self.protocol, self.assignor)

    @property
    def settings(self) -> Settings:
        if self.protocol == "consumer":
            return {"group.protocol": "consumer", "group.remote.assignor": self.assignor}
        return {"partition.assignment.strategy": self.assignor, "heartbeat.interval.ms": 200}


RANGE = Style("classic", "range")
ROUND_ROBIN = Style("classic", "roundrobin")
STICKY = Style("classic", "sticky")
COOPERATIVE = Style("classic", "cooperative-sticky")
UNIFORM = Style("consumer", "uniform")
SERVER_RANGE = Style("consumer", "range")
AUTO_COMMIT = {"enable.auto.commit": True, "auto.commit.interval.ms": 200}


def pairings(*styles: Style, needing: str = "") -> list[tuple[Client, Style]]:
    return [
        (client, style)
        for style in styles
        for client in clients_with(style.protocol, style.assignor, needing)
    ]


class Group:
    """It has a topic of its own, and knows all that was written to it."""

    def __init__(self, stage: Stage, writer: Client, partitions: int = 6) -> None:
        self.stage = stage
        self.name = stage.name("group")
        self.topic = stage.topic(partitions, stem=self.name)
        self.sizes = {self.topic: partitions}
        self.producer = stage.producer(writer)
        self.everyone: list[Consumer] = []
        self.written: list[Record] = []

    @property
    def members(self) -> list[Consumer]:
        return [member for member in self.everyone if member.is_open]

    def join(
        self,
        client: Client | Driver,
        style: Style,
        settings: Settings = AUTO_COMMIT,
        pattern: str | None = None,
    ) -> Consumer:
        driver = client if isinstance(client, Driver) else self.stage.driver(client)
        settings = {"group.id": self.name, **style.settings, **settings}
        source = {"pattern": pattern} if pattern else {"topics": [self.topic]}
        self.everyone.append(self.stage.consumer(driver, settings, **source))
        return self.everyone[-1]

    def describe(self) -> Any:
        return self.stage.operator.describe_group(group=self.name)

    def settle(self) -> None:
        """Until the members hold every partition between them, and the coordinator agrees."""
        wanted = sorted(
            (topic, index) for topic, size in self.sizes.items() for index in range(size)
        )
        held: dict[str, set[Partition]] = {}
        described: Json = {}

        def failure() -> str:
            return f"{self.name} did not settle: it holds {held}, and is described as {described}"

        for _ in tries(failure):
            for member in self.members:
                member.check()
            held = {member.name: member.held() for member in self.members}
            counts = [len(each) for each in held.values()]
            is_even = min(counts) > 0 and max(counts) - min(counts) <= len(self.sizes)
            if is_even and sorted(p for each in held.values() for p in each) == wanted:
                described = self.describe()
                if described["state"] == "stable" and assignments(described) == held:
                    return

    def send(self) -> None:
        """Starts a write to every partition, for the next step to overlap with."""
        for topic, size in self.sizes.items():
            self.producer.send(self.stage.numbered(topic, size))

    def drain(self) -> None:
        """Until every acknowledged record has been read, where it was acknowledged."""
        self.written += self.producer.flush()

        written = {record.entry for record in self.written}

        def read() -> set[object]:
            return {record.entry for member in self.everyone for record in member.records()}

        for _ in tries(lambda: f"unread: {written - read()}; never written: {read() - written}"):
            if read() == written:
                return

    def flow(self) -> None:
        self.send()
        self.drain()

    def ends(self) -> dict[Partition, int]:
        return {(r.topic, r.partition): (r.offset or 0) + 1 for r in self.written}

    def await_commits(self) -> None:
        until_equal(lambda: self.stage.operator.offsets(self.name), self.ends())

    def check_owners(self) -> None:
        """No partition ever had two owners, and only its owner read from it."""
        kinds = ("assigned", "revoked", "lost", "records")
        events = [event for member in self.everyone for event in member.events(*kinds)]
        owners: dict[Partition, str] = {}
        for event in sorted(events, key=lambda event: event["position"]):
            name, data = event["name"], event["data"]
            if event["event"] == "records":
                for partition in {(record["topic"], record["partition"]) for record in data}:
                    assert owners.get(partition) == name, f"{name} read {partition}, not its own"
            elif event["event"] == "assigned":
                for partition in partitions(data):
                    owner = owners.setdefault(partition, name)
                    assert owner == name, f"{name} got {partition} while {owner} held it"
            else:
                owners = {p: o for p, o in owners.items() if o != name or p not in partitions(data)}


def assignments(described: Json) -> dict[str, set[Partition]]:
    return {name: partitions(member["partitions"]) for name, member in described["members"].items()}
