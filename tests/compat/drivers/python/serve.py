"""The line protocol of ../README.md, for both drivers that are written in Python."""

import json
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

Json = dict[str, Any]
Settings = dict[str, str]
POLL_SECONDS = 0.05


def to_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def to_text(data: bytes | None) -> str | None:
    return None if data is None else data.decode("latin-1")


def write(line: Json) -> None:
    os.write(sys.stdout.fileno(), json.dumps(line).encode() + b"\n")


class Polling(ABC):
    """A consumer whose library is used from one thread only."""

    def __init__(self, name: str, describe: Callable[[Exception], Json]) -> None:
        self.name = name
        self.describe = describe
        self.errands: SimpleQueue[tuple[Callable[[], object], Future[object]]] = SimpleQueue()
        self.is_open = True
        threading.Thread(target=self.run, daemon=True).start()

    @abstractmethod
    def poll(self) -> list[Json]: ...

    def report(self, event: str, data: object) -> None:
        write({"name": self.name, "event": event, "data": data})

    def report_partitions(self, event: str, partitions: Iterable[Any]) -> None:
        self.report(event, [[each.topic, each.partition] for each in partitions])

    def between_polls(self, errand: Callable[[], object]) -> object:
        done: Future[object] = Future()
        self.errands.put((errand, done))
        return done.result()

    def close_with(self, close: Callable[[], object]) -> None:
        def last_errand() -> None:
            self.is_open = False
            close()

        self.between_polls(last_errand)

    def run(self) -> None:
        has_failed = False
        while self.is_open:
            if has_failed or not self.errands.empty():
                errand, done = self.errands.get()
                try:
                    done.set_result(errand())
                except Exception as error:
                    done.set_exception(error)
                continue
            try:
                if records := self.poll():
                    self.report("records", records)
            except Exception as error:
                self.report("error", self.describe(error))
                has_failed = True


def serve(describe: Callable[[Exception], Json], **openers: Callable[..., object]) -> None:
    """Each `op` is an opener, or a method of what one made."""
    opened: dict[str, object] = {}
    for line in sys.stdin:
        request = json.loads(line)
        reply, op, name = {"id": request.pop("id")}, request.pop("op"), request.pop("name")
        try:
            if op in openers:
                opened[name] = openers[op](name, **request)
            else:
                target = opened.pop(name) if op == "close" else opened[name]
                reply["result"] = getattr(target, op)(**request)
        except Exception as error:
            reply["error"] = describe(error)
        write(reply)
