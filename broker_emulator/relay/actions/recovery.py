"""Open invocations whose provider is away, and those that wait for one.

Work on a healthy provider has no deadline. When the provider's socket drops, its work gets one. If the provider is
back in time, it keeps the work; if not, the work is taken back and placed again, or waits for whoever comes.

An `engine-*` profile does as hosted does: all work has a deadline, and it moves as soon as its node is offline.
"""

import sqlalchemy as sa

from broker_emulator.core.sql import columns, earliest, select
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import invocations, placement
from broker_emulator.relay.departures import HOSTED_RESULT_TIMEOUT, Departure, departs
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Action, Agent, Invocation, Node, Provider
from relay_sdk.wire.names import HANDLER_UNAVAILABLE, RUNS_ONCE

_invocation = columns(Invocation)
_DUE = select(Invocation, _invocation.due_at <= sa.bindparam("now"))
_NEXT_DUE = earliest(Invocation, "due_at")


def look_again(tx: Tx, invocation: Invocation, seconds: float) -> None:
    tx.wake_at([tx.update(invocation, due_at=tx.now + seconds).due_at])


def _sent_to(tx: Tx, provider: Provider) -> list[Invocation]:
    return [invocation for invocation in invocations.open_on(tx, provider) if invocation.status == "dispatched"]


def set_deadlines(tx: Tx) -> None:
    """The profile has been switched. On an engine all work has one, and nothing else would send it again."""
    if not has(tx, Trait.KEEPS_WORK):
        for invocation in tx.all(Invocation, completed_at=None, status="dispatched", due_at=None):
            look_again(tx, invocation, HOSTED_RESULT_TIMEOUT)


def await_return(tx: Tx, provider: Provider) -> None:
    held = _sent_to(tx, provider)
    if held and departs(tx, Departure.RECONNECT_GRACE, provider=provider.name, invocations=len(held)):
        for invocation in held:
            seconds = tx.timers.agent_unreachable if invocation.kind == "agent" else tx.timers.reconnect_grace
            look_again(tx, invocation, seconds)
    elif held and not tx.get(Node, id=provider.node_id).online:
        give_up_on(tx, provider)


def give_up_on(tx: Tx, provider: Provider) -> None:
    """The provider has been silent for as long as the grace would have lasted."""
    for invocation in _sent_to(tx, provider):
        if invocation.kind == "agent":
            look_again(tx, invocation, tx.timers.agent_unreachable)
        else:
            take_back(tx, invocation)


def abandon_node(tx: Tx, node: Node) -> None:
    """The node has been deleted."""
    for invocation in tx.all(Invocation, completed_at=None, node_id=node.id):
        take_back(tx, invocation)


def welcome_back(tx: Tx, provider: Provider) -> None:
    """The provider has registered. A frame or a result may have been lost with its last socket."""
    runs_once = {each["name"] for each in provider.capabilities if each.get("metadata", {}).get(RUNS_ONCE) is True}
    for invocation in _sent_to(tx, provider) if has(tx, Trait.KEEPS_WORK) else []:
        if invocation.connection_id == provider.connection_id and invocation.due_at is None:
            continue
        if invocation.capability in runs_once:
            invocations.send(tx, invocation, provider)
        else:  # it may still be running, and sending it again would run it twice
            look_again(tx, invocation, tx.timers.result_wait)
    send_waiting(tx, provider)


def send_waiting(tx: Tx, provider: Provider) -> None:
    """The provider can take work again, or offers something new."""
    waiting = tx.all(Invocation, completed_at=None, node_id=provider.node_id, status="pending")
    for name in {capability["name"] for capability in provider.capabilities}:
        waiting += tx.all(Invocation, completed_at=None, node_id=None, capability=name)
    for invocation in invocations.oldest_first(waiting):
        _place(tx, invocation)


def send_waiting_spawns(tx: Tx) -> None:
    """An agent slot has come free."""
    for invocation in invocations.oldest_first(tx.all(Invocation, completed_at=None, kind="spawn", status="pending")):
        _place(tx, invocation)


def take_back(tx: Tx, invocation: Invocation) -> None:
    """Take the invocation from its provider, and place it again if its kind allows."""
    if invocation.kind == "release":
        invocations.finish(tx, invocation, error="agent_host_unavailable")
        return
    attempts, attempt = invocation.earlier_attempts, [invocation.node_id, invocation.provider]
    stays = invocation.pinned or invocation.kind == "shadow"
    invocation = tx.update(
        invocation,
        status="pending",
        connection_id=None,
        due_at=None,
        reserved=False,
        earlier_attempts=attempts if attempt in attempts else [*attempts, attempt],
        **({} if stays else {"node_id": None, "provider": None}),
    )
    if _place(tx, invocation, untried_only=not has(tx, Trait.KEEPS_WORK)):
        return
    if invocation.kind == "agent":
        invocations.finish(tx, invocation, error=HANDLER_UNAVAILABLE)
    elif invocation.kind != "action" and (
        invocations.is_verified(tx, invocation.input) or (stays and not tx.find(Node, id=invocation.node_id))
    ):
        invocations.finish(tx, invocation, error="spawn_target_unavailable")
    elif not has(tx, Trait.KEEPS_WORK) and invocation.kind != "shadow":  # that waits for its provider to register
        _retry_later(tx, invocation)


def _retry_later(tx: Tx, invocation: Invocation) -> None:
    """As hosted does: after 10, 20, 40 and then every 60 s."""
    waited = tx.now - (invocation.dispatched_at or tx.now) - HOSTED_RESULT_TIMEOUT
    look_again(tx, invocation, min(max(waited + 10, 10), 60))


def _place(tx: Tx, invocation: Invocation, *, untried_only: bool = False) -> bool:
    """Send a pending invocation, if anyone can take it now."""
    if invocation.kind == "spawn":
        return _place_spawn(tx, invocation, untried_only)
    if invocation.kind == "agent":
        providers = [placement.provider_of_agent(tx, tx.find(Agent, id=invocation.agent_id))]
    else:
        actions = [action for action in tx.all(Action, name=invocation.capability) if action.agent_id is None]
        providers = [placement.provider_of(tx, a) for a in actions if invocation.node_id in (None, a.node_id)]
    tried = invocation.earlier_attempts
    barred = tried if untried_only and invocation.kind != "agent" else []
    able = [provider for provider in providers if provider and [provider.node_id, provider.name] not in barred]
    if able:
        invocations.send(tx, invocation, min(able, key=lambda provider: [provider.node_id, provider.name] in tried))
    return bool(able)


def _place_spawn(tx: Tx, spawn: Invocation, untried_only: bool) -> bool:
    tried = [node_id for node_id, _ in spawn.earlier_attempts]
    if spawn.pinned:
        nodes = [node for node in tx.all(Node, id=spawn.node_id) if roster.has_room(tx, node)]
    else:
        nodes = sorted(placement.nodes_for_spawn(tx, spawn.capability), key=lambda node: node.id in tried)
    for node in nodes:
        route = placement.spawn_route(tx, node, spawn.capability, past_shadow=spawn.is_child)
        if route.provider is not None and not (untried_only and node.id in tried):
            kind = "shadow" if route.shadow else "spawn"
            invocations.send(tx, spawn, route.provider, kind=kind, reserved=route.shadow is None)
            return True
    return False


def sweep(tx: Tx) -> None:
    for invocation in invocations.oldest_first(tx.run(_DUE, now=tx.now)):
        provider = tx.find(Provider, node_id=invocation.node_id, name=invocation.provider)
        if invocation.status == "pending" and invocation.dispatched_at is None:
            invocations.finish(tx, invocation, error="never_dispatched_expired")
        elif invocation.status == "pending":
            if not _place(tx, invocation):
                _retry_later(tx, invocation)
        elif invocation.kind == "shadow" and provider and roster.can_work(provider) and not has(tx, Trait.KEEPS_WORK):
            tx.update(invocation, status="pending", due_at=None)  # hosted leaves it assigned, so its result counts
        elif provider is not None and _still_handles(tx, provider, invocation):
            invocations.send(tx, invocation, provider)
        else:
            take_back(tx, invocation)
    tx.wake_at(tx.run(_NEXT_DUE)[0])


def _still_handles(tx: Tx, provider: Provider, invocation: Invocation) -> bool:
    if invocation.kind == "release":  # the frame has only a name, which may be a new agent's by now
        return roster.is_connected(provider) and tx.find(Agent, id=invocation.agent_id) is not None
    if not has(tx, Trait.KEEPS_WORK):
        return False
    offered = any(capability["name"] == invocation.capability for capability in provider.capabilities)
    return offered and invocation.kind != "agent" and roster.can_work(provider)
