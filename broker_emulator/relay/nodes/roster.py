"""What is known of a node: its roster entry, whether it can take work, and how much room it has."""

import sqlalchemy as sa

from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.sql import Query, columns, within
from broker_emulator.core.tx import Tx
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Agent, Invocation, Node, Provider
from relay_sdk.wire.codec import Json

DIRECT_PREFIX = "node_direct_"

_RUNNING = Query[tuple[int]](
    sa.select(sa.func.count().label("total")).where(within(Agent, "node_id"), columns(Agent).status != "offline")
)


def require(tx: Tx, name: str) -> Node:
    node = tx.find(Node, name=name)
    if node is None:
        raise not_found("node", name)
    return node


def require_name_free(tx: Tx, name: str, node_id: str) -> None:
    other = tx.find(Node, name=name)
    if other is not None and other.id != node_id:
        raise Refusal(409, "node_name_conflict", f"Another node is already named {name!r}")


def direct_id(agent_id: str) -> str:
    return DIRECT_PREFIX + agent_id


def is_direct(node_id: str) -> bool:
    return node_id.startswith(DIRECT_PREFIX)


def direct_node(tx: Tx, agent_id: str, agent_name: str) -> Node:
    """The implicit node of an agent that no real node hosts."""
    return tx.find(Node, id=direct_id(agent_id)) or tx.insert(
        Node,
        id=direct_id(agent_id),
        name=f"direct-{agent_id}",
        seq=tx.new_id(),
        created_at=tx.now,
        role="direct",
        version="implicit",
        max_agents=1,
        tags=["implicit", "direct"],
        direct_agent={"agent_id": agent_id, "agent_name": agent_name},
    )


def providers_of(tx: Tx, node_id: str) -> list[Provider]:
    """In the order in which they first registered."""
    return sorted(tx.all(Provider, node_id=node_id), key=lambda provider: provider.seq)


def is_connected(provider: Provider) -> bool:
    return provider.online and provider.connection_id is not None


def can_work(provider: Provider) -> bool:
    return is_connected(provider) and provider.handlers_live


def kind_of(capability: Json) -> str:
    """`capacity` only feeds placement. An `action` can be invoked."""
    if capability.get("kind") in ("action", "capacity"):
        return str(capability["kind"])
    name = capability["name"]
    return "capacity" if name in ("spawn", "release") or name.startswith("spawn:") else "action"


def offers(node: Node, capability: str) -> bool:
    return any(offered["name"] == capability for offered in node.capabilities)


def load_of(providers: list[Provider]) -> float | None:
    loads = [provider.load for provider in providers if provider.load is not None]
    return max(loads) if loads and len(loads) == len(providers) else None


def _reported_agents(providers: list[Provider]) -> int:
    return sum(provider.active_agents for provider in providers if provider.online)


def slots_taken(tx: Tx, node: Node, *, count_reserved: bool = True) -> int:
    """A heartbeat can be older than the last `agent.register`, so the agents bound here count too."""
    active = max(_reported_agents(providers_of(tx, node.id)), tx.run(_RUNNING, node_id=node.id)[0][0])
    return active + (tx.count(Invocation, completed_at=None, node_id=node.id, reserved=True) if count_reserved else 0)


def has_room(tx: Tx, node: Node, *, count_reserved: bool = True) -> bool:
    return node.max_agents == 0 or slots_taken(tx, node, count_reserved=count_reserved) < node.max_agents


def view(tx: Tx, node: Node, *, with_providers: bool = False) -> Json:
    providers = providers_of(tx, node.id)
    direct, load = node.direct_agent, load_of(providers)
    entry = {
        "id": node.id,
        "name": node.name,
        "kind": "ws",
        "role": node.role,
        "machine_id": node.machine_id,
        "delivery_adapter": "ws.node.v1",
        "delivery": {"implicit": True, **direct} if direct else None,
        "capabilities": node.capabilities,
        "tags": node.tags,
        "version": node.version,
        "status": "online" if node.online else "offline",
        "live": node.online,
        "handlers_live": node.online and any(provider.online and provider.handlers_live for provider in providers),
        "load": load if has(tx, Trait.NULL_LOAD) else load or 0,  # the official Python SDK fails on null
        "active_agents": _reported_agents(providers),
        "max_agents": node.max_agents,
        "last_heartbeat_at": iso(node.last_heartbeat_at),
        "created_at": iso(node.created_at),
    }
    if has(tx, Trait.ROSTER_CONTRACT):
        entry["active_agents_stale"] = not node.online
    if with_providers and has(tx, Trait.EXTENSIONS):
        entry["providers"] = [
            {
                "name": provider.name,
                "live": is_connected(provider),
                "handlers_live": can_work(provider),
                "capabilities": [capability["name"] for capability in provider.capabilities],
                "last_heartbeat_at": iso(provider.seen_at),
            }
            for provider in providers
        ]
    return entry
