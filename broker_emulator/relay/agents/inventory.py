"""The frames with which a provider tells the broker about its agents."""

from broker_emulator.core import tokens
from broker_emulator.core.api import MAX_NAME_LENGTH
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import invocations, recovery
from broker_emulator.relay.agents import hosting, identity
from broker_emulator.relay.departures import Departure, departs
from broker_emulator.relay.messages import reading
from broker_emulator.relay.nodes.link import Link
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Agent, Invocation, Node, Provider
from relay_sdk.wire.codec import Json
from relay_sdk.wire.frames import AgentDeregister, AgentRegister, DeliveryAck, InventoryEntry, InventorySync


def register(tx: Tx, link: Link, frame: AgentRegister) -> Json:
    node, provider = link.node(tx), link.require_provider(tx)
    if not frame.name.strip() or len(frame.name) > MAX_NAME_LENGTH:
        raise Refusal(400, "invalid_agent_name", f"An agent's name has 1 to {MAX_NAME_LENGTH} characters")
    if not has(tx, Trait.CREATE_ONLY_AGENTS) and (namesake := tx.find(Agent, name=frame.name)):
        agent = hosting.attach(tx, hosting.move(tx, namesake, node, provider.name), provider)
        return {"agent_id": agent.id, "name": agent.name, "token": tokens.replace(tx, Kind.AGENT, agent.id)}
    identity.require_free(tx, frame.name)
    reservation = _reservation(tx, node, frame)
    hosting.require_room(tx, node, reserved_for_it=reservation is not None)
    if reservation is not None:
        tx.update(reservation, reserved=False)  # the agent holds the slot from here on
    agent = identity.create(
        tx,
        frame.name,
        general=frame.auto_join_general is not False,
        node=node,
        provider=link.provider_name,
        connection_id=link.connection_id,
        session_ref=frame.session_ref,
        origin_node_id=node.id,
        spawn_id=frame.invocation_id,
        meta={"fleet": {"node_id": node.id, "invocation_id": frame.invocation_id, "registered_at": iso(tx.now)}},
    )
    hosting.count_slot(tx, agent, 1)
    data: Json = {"agent_id": agent.id, "name": agent.name, "token": tokens.issue(tx, Kind.AGENT, agent.id)}
    return data | {"delivery_ack_seq": 0} if provider.has_cursor else data  # older brokers refuse the key


def _reservation(tx: Tx, node: Node, frame: AgentRegister) -> Invocation | None:
    held = tx.all(Invocation, node_id=node.id, completed_at=None, reserved=True)
    by_id = [spawn for spawn in held if spawn.id == frame.invocation_id]
    return next(iter(by_id or [spawn for spawn in held if spawn.input.get("name") == frame.name]), None)


def deregister(tx: Tx, link: Link, frame: AgentDeregister) -> Json:
    node = link.node(tx)
    if agent := tx.find(Agent, id=frame.agent_id, node_id=node.id):
        hosting.unbind(tx, agent, "deregistered")
        recovery.send_waiting_spawns(tx)
    return {"deregistered": True}


def acknowledge(tx: Tx, link: Link, frame: DeliveryAck) -> None:
    if agent := tx.find(Agent, name=frame.agent, node_id=link.node_id, provider=link.provider_name):
        reading.acknowledge_up_to(tx, agent, frame.up_to_seq)


def sync(tx: Tx, link: Link, frame: InventorySync) -> Json:
    """The frame lists every agent that the provider runs."""
    node, provider = link.node(tx), link.require_provider(tx)
    accepted, refusals = [], []
    for entry in {entry.name: entry for entry in frame.agents}.values():
        if agent := tx.find(Agent, name=entry.name):
            if refusal := _conflict(tx, link, node, agent, entry):
                refusals.append(refusal)
            else:
                accepted.append((agent, entry))
    if refusals and not (accepted and has(tx, Trait.PARTIAL_INVENTORY)):
        raise refusals[0]
    counts = {"rebound_agents": len(accepted), "rejected_agents": len(refusals)}

    tx.update(provider, inventory_due=False)
    for agent, entry in accepted:
        agent = hosting.move(tx, agent, node, provider.name)
        hosting.attach(tx, tx.update(agent, session_ref=entry.session_ref or agent.session_ref), provider)
    named = {entry.name for entry in frame.agents}
    for agent in tx.all(Agent, node_id=node.id, provider=provider.name):
        if agent.name not in named and agent.status != "offline":
            hosting.count_slot(tx, agent, -1)
            hosting.announce_exit(tx, hosting.detach(tx, agent), "missing_from_inventory")
    return counts | _reconcile_spawns(tx, provider, frame, [entry for _, entry in accepted])


def _conflict(tx: Tx, link: Link, node: Node, agent: Agent, entry: InventoryEntry) -> Refusal | None:
    if agent.node_id == node.id and agent.provider not in (None, link.provider_name):
        return Refusal(409, "agent_provider_conflict", f"{agent.name!r} belongs to the provider {agent.provider!r}")
    if refusal := hosting.held_elsewhere(tx, agent, node):
        return refusal
    if agent.id != entry.agent_id:
        return Refusal(409, "agent_identity_mismatch", f"{agent.name!r} now has the id {agent.id}")
    return None


def _reconcile_spawns(tx: Tx, provider: Provider, frame: InventorySync, accepted: list[InventoryEntry]) -> Json:
    running = {entry.invocation_id: entry for entry in accepted}
    named = {entry.invocation_id for entry in frame.agents}
    kinds = ("spawn",) if has(tx, Trait.INVENTORY_SPARES_ACTIONS) else ("spawn", "shadow", "action")
    spawns = [i for i in invocations.open_on(tx, provider) if i.kind in kinds and i.status == "dispatched"]
    completed = rescheduled = 0
    for spawn in spawns:
        entry = running.get(spawn.id)
        if invocations.is_verified(tx, spawn.input):
            if entry is not None and spawn.due_at is not None:
                recovery.look_again(tx, spawn, tx.timers.spawn_result_wait)
        elif entry is not None:
            output = {"agent_id": entry.agent_id, "name": entry.name, "session_ref": entry.session_ref}
            invocations.finish(tx, spawn, output=output | {"invocation_id": spawn.id})
            completed += 1
        elif spawn.id not in named and not (
            spawn.connection_id == provider.connection_id
            and departs(tx, Departure.SPAWN_IN_FLIGHT, invocation_id=spawn.id)
        ):
            recovery.take_back(tx, spawn)
            rescheduled += 1
    return {"open_invocations": len(spawns), "completed_invocations": completed, "rescheduled_invocations": rescheduled}
