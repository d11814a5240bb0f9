"""Two requests by hand, to see what the clients do not show: each node's view, and batches."""

import io
import socket
import struct
from dataclasses import dataclass
from typing import Any

from .wait import PATIENCE_SECONDS

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
PRODUCE, FETCH, METADATA = 0, 1, 3


@dataclass
class Placement:
    leader: int
    replicas: set[int]
    isr: set[int]


@dataclass
class Batch:
    offsets: range
    codec: str
    # Its id and epoch.
    producer: tuple[int, int]
    records: int


class Reader(io.BytesIO):
    def take(self, form: str) -> tuple[Any, ...]:
        return struct.unpack(f">{form}", self.read(struct.calcsize(f">{form}")))

    def count(self) -> int:
        return max(0, int(self.take("i")[0]))

    def skip_string(self) -> None:
        self.read(max(0, self.take("h")[0]))

    def ids(self) -> set[int]:
        return set(self.take(f"{self.count()}i"))


def read_frame(connection: socket.socket) -> bytes:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := connection.recv(size - len(data))):
                raise ConnectionError("closed by the other end")
            data += more
        return data

    size = exactly(4)
    return size + exactly(int.from_bytes(size))


def call(port: int, api: int, version: int, body: bytes) -> Reader:
    request = struct.pack(">hhih", api, version, 0, -1) + body
    with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as connection:
        connection.sendall(len(request).to_bytes(4) + request)
        return Reader(read_frame(connection)[8:])


def one_topic(name: str) -> bytes:
    return struct.pack(">ih", 1, len(name)) + name.encode()


def metadata(port: int, topic: str) -> tuple[set[int], list[Placement]]:
    """The brokers and the topic's partitions. It shows neither if the node does not answer."""
    try:
        reply = call(port, METADATA, 4, one_topic(topic) + b"\0")
    except ConnectionError:
        return set(), []
    reply.take("i")
    brokers = set()
    for _ in range(reply.count()):
        brokers.add(reply.take("i")[0])
        reply.skip_string()
        reply.take("i")
        reply.skip_string()
    reply.skip_string()
    reply.take("iih")
    reply.skip_string()
    reply.take("?")
    partitions = {}
    for _ in range(reply.count()):
        _, index, leader = reply.take("hii")
        partitions[index] = Placement(leader, reply.ids(), reply.ids())
    return brokers, [partitions[index] for index in sorted(partitions)]


def fetch(port: int, topic: str, partition: int, offset: int) -> list[Batch]:
    head = struct.pack(">iiiibii", -1, 0, 0, 1 << 20, 0, 0, -1)
    wanted = struct.pack(">iiiqqi", 1, partition, -1, offset, -1, 1 << 20)
    reply = call(port, FETCH, 10, head + one_topic(topic) + wanted + struct.pack(">i", 0))
    reply.take("ihii")
    reply.skip_string()
    _, _, error, *_ = reply.take("iihqqq")
    assert error == 0, f"a fetch from {topic}-{partition} got error {error}"
    reply.read(16 * reply.count())
    data, batches = reply.read(reply.count()), []
    # The last batch may be cut off.
    while len(data) >= 12 and len(data) >= (size := 12 + int.from_bytes(data[8:12])):
        base, attributes, delta, producer, epoch, records = Reader(data).take("q13xhi16xqh4xi")
        offsets = range(base, base + delta + 1)
        batches.append(Batch(offsets, CODECS[attributes & 7], (producer, epoch), records))
        data = data[size:]
    return batches
