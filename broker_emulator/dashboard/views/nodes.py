"""Nodes, their providers and capabilities, and the workers that they host."""

from typing import NamedTuple

import sqlalchemy as sa

from broker_emulator.core.api import Params
from broker_emulator.core.sql import Query, columns, table_of, within
from broker_emulator.core.tx import Tx
from broker_emulator.dashboard.author import author
from broker_emulator.dashboard.declaring import Done, Fields, Search, Views, paged, searching
from broker_emulator.relay.actions import releasing
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.tables import Agent, Invocation, Node, Provider
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import CURSOR, HOSTING, OWN_CAPACITY

views = Views()

_node, _agent = columns(Node), columns(Agent)
_real = _node.direct_agent.is_(None)
_NODES = searching(Node, _real, order_by=(_node.online.desc(), _node.name))
_TALLY = Query[tuple[bool, int]](
    sa.select(_node.online, sa.func.count().label("total")).where(within(Node), _real).group_by(_node.online)
)
_hosted = sa.exists(table_of(Node).select().where(within(Node), _node.id == _agent.node_id, _real))
_WORKERS = searching(Agent, _hosted, order_by=(_agent.id.desc(),))


class Named(Params):
    name: str


class Capability(NamedTuple):
    name: str
    kind: str
    state: str
    provider: str | None
    metadata: Json

    @property
    def can_be_invoked(self) -> bool:
        return self.kind == "action" or self.name.startswith("spawn")


def state_of(provider: Provider | None) -> str:
    if provider is None or not roster.is_connected(provider):
        return "offline"
    return "ready" if roster.can_work(provider) else "takes no work"


def capabilities(node: Node, providers: list[Provider]) -> list[Capability]:
    """Those that are for callers, each with the best of the providers that offer it."""
    offering: dict[str, Provider] = {}
    for provider in sorted(providers, key=lambda each: (roster.can_work(each), roster.is_connected(each))):
        offering |= {offered["name"]: provider for offered in provider.capabilities}
    found = []
    for offered in node.capabilities:
        if (name := offered["name"]) != CURSOR and not name.startswith(OWN_CAPACITY):
            best, metadata = offering.get(name), offered.get("metadata") or {}
            found.append(
                Capability(name, roster.kind_of(offered), state_of(best), best.name if best else None, metadata)
            )
    return found


def _describe(tx: Tx, node: Node) -> Json:
    providers = roster.providers_of(tx, node.id)
    return {
        "node": node,
        "providers": [(provider, state_of(provider)) for provider in providers],
        "capabilities": capabilities(node, providers),
        "agents": roster.slots_taken(tx, node, count_reserved=False),
    }


def _worker(tx: Tx, agent: Agent) -> Json:
    hosting = noted if isinstance(noted := agent.meta.get(HOSTING), dict) else {}
    return {"agent": agent, "node": tx.get(Node, id=agent.node_id), "hosting": hosting}


@views.page("nodes")
def nodes(tx: Tx, query: Search) -> Json:
    found, more = paged(tx.run(_NODES, **query.window()))
    tally = {row.online: row.total for row in tx.run(_TALLY)}  # type: ignore[attr-defined]
    counts = {"online": tally.get(True, 0), "offline": tally.get(False, 0)}
    return counts | {
        "nodes": [_describe(tx, node) for node in found],
        "more": more,
        "open": tx.count(Invocation, completed_at=None),
    }


@views.page("node")
def node(tx: Tx, query: Named) -> Json:
    found = roster.require(tx, query.name)
    hosted, more = paged(tx.all(Agent, node_id=found.id))
    return _describe(tx, found) | {"workers": [_worker(tx, agent) for agent in hosted], "more": more}


@views.page("workers")
def workers(tx: Tx, query: Search) -> Json:
    found, more = paged(tx.run(_WORKERS, **query.window()))
    return {"workers": [_worker(tx, agent) for agent in found], "more": more}


@views.form("release")
def release(tx: Tx, fields: Fields) -> Done:
    body = releasing.Release(name=fields["name"], delete_agent="delete_agent" in fields)
    releasing.release_agent(tx, body, Caller(author(tx)))
    return Done(f"Releasing {body.name}")
