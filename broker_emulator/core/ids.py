"""Snowflake ids."""

import time

_EPOCH_MS = 1_420_070_400_000  # ids have 19 digits from 2022 to 2084, so they sort as text


class Ids:
    """Issues decimal ids that grow with real time and never repeat."""

    def __init__(self) -> None:
        self._last = 0

    def next(self) -> str:
        self._last = max(self._last + 1, (time.time_ns() // 1_000_000 - _EPOCH_MS) << 22)
        return str(self._last)
