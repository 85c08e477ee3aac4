"""Bounded logs of numbered entries: the journal, and the workspace's event stream."""

import pydantic_core
import sqlalchemy as sa

from broker_emulator.core.sql import Query, columns, first_of, select, table_of, within
from broker_emulator.core.tables import LogPage
from broker_emulator.core.tx import Tx
from relay_sdk.wire.codec import Json

KEPT_ENTRIES = 10_000
_DROP_EVERY = 100

_page = columns(LogPage)
_LAST = first_of(sa.select(_page.last_seq).where(within(LogPage, "log")).order_by(_page.last_seq.desc()))
_DROP = Query[None](table_of(LogPage).delete().where(within(LogPage, "log"), _page.last_seq <= sa.bindparam("seq")))
_AFTER = select(LogPage, "log", _page.last_seq > sa.bindparam("seq"), order_by=_page.last_seq, limit=True)


def last_seq(tx: Tx, log: str) -> int:
    return tx.run(_LAST, log=log)[0][0] or 0


def append(tx: Tx, log: str, entries: str, size: int, *, alone: bool = False) -> int:
    """Add `size` entries, given as a JSON array. Returns the number of the first. `alone` drops all earlier ones."""
    before = last_seq(tx, log)
    last = before + size
    tx.insert(LogPage, log=log, last_seq=last, size=size, entries=entries)
    if alone or last // _DROP_EVERY > before // _DROP_EVERY:
        tx.run(_DROP, log=log, seq=before if alone else last - KEPT_ENTRIES)
    return before + 1


def read(tx: Tx, log: str, after: int, limit: int) -> list[Json]:
    """The kept entries past `after`, oldest first, each with its `seq`."""
    entries: list[Json] = []
    while len(entries) < limit and (pages := tx.run(_AFTER, log=log, seq=after, limit=20)):
        for page in pages:
            numbered = enumerate(pydantic_core.from_json(page.entries), page.last_seq - page.size + 1)
            entries += [{"seq": seq, **entry} for seq, entry in numbered if seq > after]
        after = pages[-1].last_seq
    return entries[:limit]
