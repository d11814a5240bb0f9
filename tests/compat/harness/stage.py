"""Where scenarios get their topics and clients."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from .clients import Admin, Consumer, Handle, Producer, Record
from .cluster import OFFSETS_TOPIC, Cluster
from .driver import JAVA, Client, Driver, Journal

Settings = Mapping[str, object]
H = TypeVar("H", bound=Handle)
CONSUMER = {"auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.max.wait.ms": 100}


def as_text(settings: Settings | None) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (settings or {}).items()
    }


class Stage:
    """Drivers serve the whole run. What a scenario opens is closed when it ends."""

    def __init__(self, cluster: Cluster, logs: Path) -> None:
        self.cluster = cluster
        self.journal = Journal(logs / "journal.jsonl")
        self.drivers: dict[str, Driver] = {}
        self.numbers = itertools.count(1)
        self.scene = ExitStack()
        self.shared_admin: Admin | None = None

    def warm_up(self) -> None:
        """The offsets topic is made when a client first looks for a coordinator."""
        self.operator.offsets("nobody")
        self.cluster.await_topic(OFFSETS_TOPIC)

    def stop(self) -> None:
        for driver in self.drivers.values():
            driver.kill()

    def name(self, stem: object) -> str:
        return f"{stem}-{next(self.numbers):04}"

    def driver(self, client: Client) -> Driver:
        if client.name not in self.drivers or not self.drivers[client.name].is_alive:
            self.drivers[client.name] = Driver(client, self.journal)
        return self.drivers[client.name]

    def own_process(self, client: Client) -> Driver:
        driver = Driver(client, self.journal)
        self.scene.callback(driver.kill)
        return driver

    def connect(self, kind: type[H], driver: Driver, settings: Settings, **more: object) -> H:
        handle = kind(driver, self.name(driver.client))
        common = {"bootstrap.servers": self.cluster.bootstrap, "client.id": handle.name}
        handle.call(
            f"open_{kind.__name__.lower()}", settings=as_text({**common, **settings}), **more
        )
        return handle

    def for_scene(self, handle: H) -> H:
        self.scene.callback(lambda: handle.is_open and handle.driver.is_alive and handle.close())
        return handle

    @property
    def operator(self) -> Admin:
        """Kafka's own admin client, for setting up and looking on."""
        if not self.shared_admin or not self.shared_admin.driver.is_alive:
            self.shared_admin = self.connect(Admin, self.driver(JAVA), {})
        return self.shared_admin

    def admin(self, client: Client) -> Admin:
        return self.for_scene(self.connect(Admin, self.driver(client), {}))

    def producer(self, client: Client, settings: Settings | None = None) -> Producer:
        settings = {"enable.idempotence": True, **(settings or {})}
        return self.for_scene(self.connect(Producer, self.driver(client), settings))

    def consumer(self, driver: Driver, settings: Settings, **source: object) -> Consumer:
        sources = {"topics": None, "pattern": None, "offsets": None} | source
        return self.for_scene(self.connect(Consumer, driver, {**CONSUMER, **settings}, **sources))

    def reader(
        self, client: Client, of: Iterable[Record], start: int = 0, settings: Settings | None = None
    ) -> Consumer:
        """A consumer in no group, of the partitions that these records lie in."""
        offsets = list({(record.topic, record.partition, start) for record in of})
        return self.consumer(self.driver(client), settings or {}, offsets=offsets)

    def topic(
        self, partitions: int = 1, settings: Settings | None = None, stem: str = "topic"
    ) -> str:
        topic = self.name(stem)
        self.operator.create_topic(topic=topic, partitions=partitions, settings=as_text(settings))
        self.cluster.await_topic(topic, partitions)
        return topic

    def numbered(self, topic: str, partitions: int = 1, each: int = 10) -> list[Record]:
        """Records whose values no others have."""
        stem = self.name("value")
        return [
            Record(topic, number % partitions, value=f"{stem}-{number}")
            for number in range(partitions * each)
        ]
