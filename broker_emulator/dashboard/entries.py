"""Searches the journal from its newest entry backwards."""

import re
from collections.abc import Iterator

import pydantic_core
import sqlalchemy as sa

from broker_emulator.core.journal import LOG
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tables import LogPage
from broker_emulator.core.tx import Tx
from relay_sdk.wire.codec import Json

END = 2**53

_INCIDENTAL = ("at", "seq", "ms")
_page = columns(LogPage)
_HOLDING = select(
    LogPage,
    "log",
    _page.last_seq < sa.bindparam("below", type_=sa.BigInteger),
    _page.entries.ilike(sa.bindparam("like")),
    order_by=_page.last_seq.desc(),
    limit=True,
)


def backwards(tx: Tx, hint: str = "", before: int = END) -> Iterator[Json]:
    """Every entry whose JSON holds `hint`, and others stored beside them. The hint only saves parsing the rest."""
    like = f"%{re.sub(r'[^A-Za-z0-9:-]+', '%', hint[:100])}%"
    below, limit = END, 2
    while pages := tx.run(_HOLDING, log=LOG, below=below, like=like, limit=limit):
        for page in pages:
            if (first := page.last_seq - page.size + 1) < before:
                for seq, entry in reversed(list(enumerate(pydantic_core.from_json(page.entries), first))):
                    if seq < before:
                        entry["seq"] = seq
                        yield entry
        below, limit = pages[-1].last_seq, min(limit * 2, 256)


def mentions(entry: Json, text: str) -> bool:
    """`text` is in lower case."""
    return text in " ".join(str(value) for name, value in entry.items() if name not in _INCIDENTAL).lower()
