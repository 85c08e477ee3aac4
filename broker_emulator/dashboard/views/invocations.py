"""Invocations: the list, and the story of one.

Only their order is indexed, as more would slow every invoke. So a search reads a bounded stretch at a time.
"""

from itertools import islice
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import Field

from broker_emulator.core.api import Params
from broker_emulator.core.errors import not_found
from broker_emulator.core.sql import Query, columns, select, within
from broker_emulator.core.tx import Tx
from broker_emulator.dashboard import entries
from broker_emulator.dashboard.declaring import PAGE_ROWS, ById, Search, Views, named, paged
from broker_emulator.relay.channels.membership import LAST_ID
from broker_emulator.relay.tables import Agent, Invocation, Message, Node
from relay_sdk.wire.codec import Json

views = Views()

STRETCH = 20_000

_row = columns(Invocation)
_older, _newer = _row.seq < sa.bindparam("before"), _row.seq > sa.bindparam("after")
_order = sa.select(_row.seq).where(within(Invocation)).limit(1).offset(sa.bindparam("skip"))
_FAR_BACK = Query[tuple[str]](_order.where(_older).order_by(_row.seq.desc()))
_FAR_ON = Query[tuple[str]](_order.where(_newer).order_by(_row.seq))
_MATCHING = select(
    Invocation,
    _older,
    _newer,
    _row.status == sa.func.coalesce(sa.bindparam("status", type_=sa.String), _row.status),
    named(Invocation, "capability"),
    order_by=_row.seq.desc(),
    limit=True,
)
_naming = sa.cast(_row.input, sa.Text).like(sa.bindparam("like"))
_CHILDREN = select(Invocation, _older, _newer, _row.is_child, _naming, order_by=_row.seq, limit=True)


class Listing(Params):
    q: Annotated[str, Field(max_length=1000)] = ""
    status: Literal["pending", "dispatched", "completed", "failed"] | None = None
    before: str = LAST_ID


def _placed(tx: Tx, invocations: list[Invocation]) -> list[tuple[Invocation, Node | None]]:
    nodes = {id: tx.find(Node, id=id) for id in {each.node_id for each in invocations} if id}
    return [(each, nodes.get(each.node_id or "")) for each in invocations]


@views.page("invocations")
def listing(tx: Tx, query: Listing) -> Json:
    edge = tx.first(_FAR_BACK, before=query.before, skip=STRETCH)
    bounds = {"before": query.before, "after": edge[0] if edge else ""}
    found, more = paged(tx.run(_MATCHING, status=query.status, **bounds, **Search(q=query.q).window()))
    older = found[-1].seq if more else str(int(edge[0]) + 1) if edge else None
    return {"invocations": _placed(tx, found), "older": older, "stretch": STRETCH if edge and not more else None}


def _parent_id(invocation: Invocation) -> str | None:
    id = invocation.input.get("invocation_id") if invocation.is_child else None
    return id if isinstance(id, str) else None


def _children(tx: Tx, parent: Invocation) -> list[Invocation]:
    edge = tx.first(_FAR_ON, after=parent.seq, skip=STRETCH)
    bounds = {"after": parent.seq, "before": edge[0] if edge else LAST_ID, "limit": PAGE_ROWS}
    return [each for each in tx.run(_CHILDREN, like=f"%{parent.id}%", **bounds) if _parent_id(each) == parent.id]


@views.page("invocation")
def one(tx: Tx, query: ById) -> Json:
    if (invocation := tx.find(Invocation, id=query.id)) is None:
        raise not_found("invocation", query.id)
    parent = tx.find(Invocation, id=id) if (id := _parent_id(invocation)) else None
    told = (entry for entry in entries.backwards(tx, invocation.id) if entries.mentions(entry, invocation.id))
    message_id = invocation.input["message"]["id"] if invocation.trigger_id else None
    worker = tx.find(Agent, name=name) if isinstance(name := invocation.input.get("name"), str) else None
    return {
        "invocation": invocation,
        "node": _placed(tx, [invocation])[0][1],
        "attempts": [(tx.find(Node, id=node_id), provider) for node_id, provider in invocation.earlier_attempts],
        "parents": _placed(tx, [parent] if parent else []),
        "children": _placed(tx, children := _children(tx, invocation)),
        "worker": worker if worker and worker.spawn_id in [each.id for each in (invocation, *children)] else None,
        "message": tx.find(Message, id=message_id) if message_id else None,
        "entries": list(islice(told, PAGE_ROWS))[::-1],
    }
