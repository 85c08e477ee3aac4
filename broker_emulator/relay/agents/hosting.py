"""Which node hosts an agent, and on which socket it can be reached."""

from broker_emulator.core import tokens
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.agents import presence
from broker_emulator.relay.deliveries import mailbox, notices
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Agent, Invocation, Node, Provider


def require_room(tx: Tx, node: Node, *, reserved_for_it: bool = False) -> None:
    if not roster.has_room(tx, node, count_reserved=not reserved_for_it):
        raise Refusal(
            409, "node_capacity_exceeded", f"The node {node.name!r} is at its limit of {node.max_agents} agents"
        )


def held_elsewhere(tx: Tx, agent: Agent, node: Node) -> Refusal | None:
    """The refusal for moving an agent that is active on another live node."""
    if agent.node_id == node.id or agent.status == "offline":
        return None
    host = tx.get(Node, id=agent.node_id)
    if not host.online or host.direct_agent:
        return None
    return Refusal(409, "agent_location_conflict", f"{agent.name!r} is active on the node {host.name!r}")


def move(tx: Tx, agent: Agent, node: Node, provider: str | None) -> Agent:
    """Bind the agent to a node. It is not reachable there until `attach`."""
    if agent.node_id != node.id:
        count_slot(tx, agent, -1)
        binding = {"binding_id": f"anb_{tx.new_id()}", "bound_at": tx.now, "priority": 0, "session_ref": None}
        agent = tx.update(agent, node_id=node.id, provider=provider, connection_id=None, **binding)
    return tx.update(agent, provider=provider, deregistered=False)


def count_slot(tx: Tx, agent: Agent, change: int) -> None:
    """Correct its provider's last report, for the time until the next one."""
    if agent.provider is not None and (provider := tx.find(Provider, node_id=agent.node_id, name=agent.provider)):
        tx.update(provider, active_agents=max(provider.active_agents + change, 0))


def attach(tx: Tx, agent: Agent, provider: Provider) -> Agent:
    """From now on the agent's frames go to this provider's socket, starting with what it has missed."""
    agent = tx.update(
        agent, provider=provider.name, connection_id=provider.connection_id, disconnected=False, deregistered=False
    )
    if agent.status == "offline":
        agent = presence.set_status(tx, agent, "active")
    if agent.connection_id is not None:
        mailbox.replay(tx, agent, contiguous=not roster.is_direct(agent.node_id) and has(tx, Trait.KEEPS_WORK))
    return agent


def detach(tx: Tx, agent: Agent) -> Agent:
    return presence.set_status(tx, tx.update(agent, connection_id=None), "offline")


def unbind(tx: Tx, agent: Agent, reason: str) -> None:
    """The agent has left its node. It keeps its name and mailbox, on its direct node."""
    announce_exit(tx, detach(tx, agent), reason)
    tx.update(
        move(tx, agent, roster.direct_node(tx, agent.id, agent.name), None), deregistered=reason == "deregistered"
    )


def announce_exit(tx: Tx, agent: Agent, reason: str) -> None:
    if not has(tx, Trait.LIFECYCLE_EVENTS):
        return
    data = {"agent_id": agent.id, "agent_name": agent.name, "node_id": agent.node_id, "reason": reason}
    event = Event("agent.exited", data | {"invocation_id": agent.spawn_id}, agent.id)
    publish(tx, event)
    spawn = tx.find(Invocation, id=agent.spawn_id) if agent.spawn_id else None
    if spawn is not None and spawn.caller_id is not None:
        notices.notify(tx, tx.find(Agent, id=spawn.caller_id), event.type, tx.new_id(), event.data)


def direct_token(tx: Tx, agent: Agent) -> tuple[Node, str]:
    node = tx.get(Node, id=agent.node_id)
    if not node.direct_agent:
        raise Refusal(409, "agent_bound_to_node", f"{agent.name!r} gets its messages through the node {node.name!r}")
    return node, tokens.replace(tx, Kind.NODE, node.id)
