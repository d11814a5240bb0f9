"""Waiting for a state. No scenario asserts how long anything takes."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

PATIENCE_SECONDS = 90
T = TypeVar("T")


def tries(failure: Callable[[], str]) -> Iterator[None]:
    """Yields ever less often, and fails when patience runs out."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.001
    while time.monotonic() < deadline:
        yield
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    raise AssertionError(failure())


def until(what: str, look: Callable[[], T | None]) -> T:
    attempts = tries(lambda: f"gave up waiting for {what}")
    while True:
        next(attempts)
        if found := look():
            return found


def until_equal(look: Callable[[], T], expected: T) -> None:
    seen = None
    for _ in tries(lambda: f"gave up waiting for {expected}, and last saw {seen}"):
        if (seen := look()) == expected:
            return
