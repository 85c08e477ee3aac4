"""A provider's life after it has registered: online, cut off, expired or removed, and its node with it."""

import sqlalchemy as sa

from broker_emulator.core import tokens
from broker_emulator.core.effects import Close
from broker_emulator.core.sql import columns, earliest, select
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import catalogue, recovery
from broker_emulator.relay.agents import hosting, presence
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Action, Agent, Node, Provider
from relay_sdk.wire.codec import Json

_provider = columns(Provider)
_SILENT = select(Provider, _provider.online, _provider.seen_at <= sa.bindparam("since"))
_OLDEST = earliest(Provider, "seen_at", _provider.online)


def summarize(tx: Tx, node: Node) -> Node:
    """Bring what the node's entry says of its providers up to date."""
    providers = roster.providers_of(tx, node.id)
    if not providers:
        return node
    capabilities: dict[str, Json] = {}
    for provider in providers:
        for capability in provider.capabilities:
            capabilities.setdefault(capability["name"], capability)
    limits = [provider.max_agents for provider in providers]
    unlimited = not all(limits) and has(tx, Trait.ZERO_IS_UNLIMITED)
    return tx.update(node, capabilities=list(capabilities.values()), max_agents=0 if unlimited else sum(limits))


def mark_online(tx: Tx, node: Node, **changes: object) -> Node:
    """A provider has registered or sent a heartbeat."""
    if not node.online and has(tx, Trait.LIFECYCLE_EVENTS):
        publish(tx, Event("node.status.online", {"node_id": node.id, "node_name": changes.get("name", node.name)}))
    tx.wake_at([tx.now + tx.timers.node_expiry])
    return tx.update(node, online=True, last_heartbeat_at=tx.now, **changes)


def mark_offline(tx: Tx, provider: Provider, reason: str) -> Provider:
    provider = tx.update(provider, online=False, active_agents=0)
    for agent in tx.all(Agent, node_id=provider.node_id, provider=provider.name):
        presence.set_status(tx, agent, "offline")
    node = tx.get(Node, id=provider.node_id)
    if node.online and not tx.count(Provider, node_id=node.id, online=True):
        tx.update(node, online=False, last_heartbeat_at=tx.now)
        if has(tx, Trait.LIFECYCLE_EVENTS):
            publish(tx, Event("node.status.offline", {"node_id": node.id, "node_name": node.name, "reason": reason}))
    return provider


def detach_agents(tx: Tx, provider: Provider) -> None:
    for agent in tx.all(Agent, node_id=provider.node_id, provider=provider.name):
        tx.update(agent, connection_id=None)


def disconnect(tx: Tx, provider: Provider, reason: str = "disconnected") -> None:
    """The provider has no socket any more. Its actions stay, and its work waits a while for its return."""
    detach_agents(tx, provider)
    recovery.await_return(tx, mark_offline(tx, tx.update(provider, connection_id=None), reason))


def remove(tx: Tx, provider: Provider) -> None:
    disconnect(tx, provider, "deregistered")
    catalogue.delete(tx, tx.all(Action, node_id=provider.node_id, provider=provider.name))
    tx.delete(Provider, node_id=provider.node_id, name=provider.name)
    summarize(tx, tx.get(Node, id=provider.node_id))


def delete_node(tx: Tx, node: Node) -> None:
    for provider in tx.all(Provider, node_id=node.id):
        if provider.connection_id is not None:
            tx.emit(Close(provider.connection_id, 1008, "node deleted"))
        remove(tx, provider)
    catalogue.delete(tx, tx.all(Action, node_id=node.id))
    for agent in tx.all(Agent, node_id=node.id):
        hosting.unbind(tx, agent, "deregistered")
    tx.delete(Node, id=node.id)
    tokens.revoke(tx, Kind.NODE, node.id)
    recovery.abandon_node(tx, node)


def excuse_silence(tx: Tx, seconds: float) -> None:
    """The clock has jumped. That is no sign that a connected provider has died."""
    for provider in tx.all(Provider, online=True, simulation=None):
        if provider.connection_id is not None:
            tx.update(provider, seen_at=provider.seen_at + seconds)


def sweep(tx: Tx) -> None:
    """Expire silent providers. Their sockets stay open, and a heartbeat revives them."""
    expiry = tx.timers.node_expiry
    for provider in [mark_offline(tx, silent, "liveness_timeout") for silent in tx.run(_SILENT, since=tx.now - expiry)]:
        recovery.give_up_on(tx, provider)
    tx.wake_at(seen_at + expiry for seen_at in tx.run(_OLDEST)[0] if seen_at is not None)
