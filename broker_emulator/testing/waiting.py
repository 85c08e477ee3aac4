"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def poll(condition: Callable[[], T], timeout: float) -> T:
    """What the condition gives as soon as that is true, or else at the timeout."""
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + timeout, 0.001
    while not (result := condition()) and time.monotonic() <= deadline:
        time.sleep(pause := min(pause * 1.5, 0.05))
    return result
