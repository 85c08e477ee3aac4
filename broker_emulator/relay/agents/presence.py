"""An agent's status, and its presence, which is a separate matter: whether it has been heard from lately."""

import sqlalchemy as sa

from broker_emulator.core.sql import columns, earliest, select
from broker_emulator.core.tx import Tx
from broker_emulator.relay.deliveries import notices
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Agent, Node

STATUSES = ("active", "idle", "blocked", "waiting", "offline")
_TOUCH_SECONDS = 30

_agent = columns(Agent)
_LAPSED = select(Agent, _agent.present_until <= sa.bindparam("now"))
_NEXT_LAPSE = earliest(Agent, "present_until")
_is_left_alone = sa.and_(_agent.status != "offline", _agent.connection_id.is_(None))
_IDLE = select(Agent, _is_left_alone, _agent.last_seen <= sa.bindparam("since"))
_LONGEST_ALONE = earliest(Agent, "last_seen", _is_left_alone)


def touch(tx: Tx, agent: Agent) -> Agent:
    """The agent has made a request."""
    if tx.now - agent.last_seen < _TOUCH_SECONDS:
        return agent
    tx.wake_at([tx.now + tx.timers.agent_idle])
    return tx.update(agent, last_seen=tx.now, status="active")


def set_status(tx: Tx, agent: Agent, status: str) -> Agent:
    if agent.status != status:
        announce(tx, agent, status)
    tx.wake_at([tx.now + tx.timers.agent_idle])
    return tx.update(agent, status=status, last_seen=tx.now)


def announce(tx: Tx, agent: Agent, status: str, event: str | None = None) -> None:
    event = event or f"agent.status.{status}"
    publish(tx, Event(event, {"agent": {"id": agent.id, "name": agent.name}, "status": status}, agent.id))
    data = {"agent_id": agent.id, "agent_name": agent.name, "status": status}
    notices.update_context(tx, tx.run(notices.CONNECTED), "presence", event, data)


def is_present(tx: Tx, agent: Agent) -> bool:
    if agent.disconnected:
        return False
    return agent.present_until is not None or (agent.status != "offline" and tx.get(Node, id=agent.node_id).online)


def set_presence(tx: Tx, agent: Agent, *, present_until: float | None, disconnected: bool = False) -> None:
    was_present = is_present(tx, agent)
    agent = tx.update(agent, present_until=present_until, disconnected=disconnected)
    tx.wake_at([present_until])
    if is_present(tx, agent) != was_present:
        announce(tx, agent, "offline" if was_present else "active")


def sweep(tx: Tx) -> None:
    for agent in tx.run(_LAPSED, now=tx.now):
        set_presence(tx, agent, present_until=None)
    tx.wake_at(tx.run(_NEXT_LAPSE)[0])

    idle = tx.timers.agent_idle
    for agent in tx.run(_IDLE, since=tx.now - idle):
        tx.update(agent, status="offline")
    tx.wake_at(last_seen + idle for last_seen in tx.run(_LONGEST_ALONE)[0] if last_seen is not None)
