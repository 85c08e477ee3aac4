"""Snowflake ids."""

import time

REPLICAS = 64
"""An id ends with the number of the replica that issued it."""

_EPOCH_US = 1_420_070_400_000_000  # ids have 19 digits from 2022 to 2084, so they sort as text


def _at(microseconds: int) -> int:
    return ((microseconds - _EPOCH_US) << 22) // 1000 // REPLICAS


def replica_of(id: str) -> int:
    return int(id) % REPLICAS


class Ids:
    """Issues decimal ids that grow with real time and never repeat."""

    def __init__(self) -> None:
        self._last = 0

    def next(self) -> str:
        self._last = max(self._last + 1, _at(time.time_ns() // 1000))
        return str(self._last * REPLICAS)


class ReplicaIds:
    """The same, by the database's clock. Read with a workspace's lock, that orders the ids of all replicas there."""

    def __init__(self) -> None:
        self.replica = 0
        self._last = 0

    def set_time(self, microseconds: int) -> None:
        self._last = max(self._last, _at(microseconds))

    def next(self) -> str:
        self._last += 1
        return str(self._last * REPLICAS + self.replica)
