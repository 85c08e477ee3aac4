"""Frames that reach an agent only if it is connected. They are never stored or replayed."""

from collections import defaultdict
from collections.abc import Iterable

from broker_emulator.core.effects import Send
from broker_emulator.core.sql import Query, columns, select, table_of, within
from broker_emulator.core.tx import Tx
from broker_emulator.relay.tables import Agent, Channel, Member
from relay_sdk.wire import frames
from relay_sdk.wire.codec import Json

_agent, _member = columns(Agent), columns(Member)
CONNECTED = select(Agent, _agent.connection_id.is_not(None))
_CONNECTED_MEMBERS = Query(
    table_of(Agent)
    .select()
    .where(within(Member, "channel_id"), within(Agent), _agent.id == _member.agent_id)
    .where(_agent.connection_id.is_not(None)),
    Agent,
)


def connected_members(tx: Tx, channel: Channel) -> list[Agent]:
    return tx.run(_CONNECTED_MEMBERS, channel_id=channel.id)


def notify(tx: Tx, agent: Agent | None, event: str, key: str, data: Json) -> None:
    """Send a `deliver` with `seq` 0. The official broker drops one whose `key` it has seen."""
    if agent is not None and agent.connection_id is not None:
        frame = frames.deliver(
            delivery_id=f"evt_{event}_{key}_{agent.id}",
            agent_id=agent.id,
            agent=agent.name,
            msg_id=key,
            seq=0,
            mode="wait",
            event=event,
            data=data,
        )
        tx.emit(Send(agent.connection_id, frame))


def update_context(
    tx: Tx, agents: Iterable[Agent], topic: frames.Topic, event: str, data: Json, channel_id: str | None = None
) -> None:
    """Send one `context.update` on each socket that hosts any of the agents."""
    hosted: defaultdict[str, list[str]] = defaultdict(list)
    for agent in agents:
        if agent.connection_id is not None:
            hosted[agent.connection_id].append(agent.id)
    for connection_id, ids in hosted.items():
        tx.emit(Send(connection_id, frames.context_update(topic, event, data, agent_ids=ids, channel_id=channel_id)))
