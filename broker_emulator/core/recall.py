"""Rows that were read lately and cannot have changed since. Most requests begin by reading the same few.

A write forgets its table, and an undone write forgets everything. So does taking a lock on a shared database, since
another replica may have written while the lock was not held. Outside a workspace's lock, its rows are not recalled.
"""

import sys
from collections import defaultdict
from collections.abc import Hashable
from itertools import chain
from typing import Any

_MOST_READS = 32
"""For each table."""
_MOST_BYTES = 32 * 1024
"""For each read."""


class Recall(defaultdict[str, dict[Hashable, list[Any]]]):
    """By a table's name, and then by what was asked of it."""

    def __init__(self) -> None:
        super().__init__(dict)

    def keep(self, table: str, asked: Hashable, rows: list[Any]) -> None:
        if len(rows) <= _MOST_READS and sum(map(sys.getsizeof, chain(*rows))) <= _MOST_BYTES:
            if len(reads := self[table]) >= _MOST_READS:
                del reads[next(iter(reads))]
            reads[asked] = rows
