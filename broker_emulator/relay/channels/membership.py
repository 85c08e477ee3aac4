"""Finding and making channels, and who is in them."""

import sqlalchemy as sa

from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.sql import Query, columns, within
from broker_emulator.core.tx import Tx
from broker_emulator.relay.deliveries import notices
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.stream.visibility import sees
from broker_emulator.relay.tables import Agent, Channel, Member, Message, Observer
from relay_sdk.wire.names import CHANNEL_RULE, is_channel_name

RESERVED = "agent-events-"
LAST_ID = "9" * 19

_message = columns(Message)
_BY_OTHERS = Query[tuple[int]](
    sa.select(sa.func.count().label("total")).where(
        within(Message, "channel_id"),
        _message.thread_id.is_(None),
        _message.id > sa.bindparam("after"),
        _message.id <= sa.bindparam("up_to"),
        _message.agent_id != sa.bindparam("agent_id"),
    )
)


def require(tx: Tx, name: str, observer: Observer | None = None) -> Channel:
    channel = tx.find(Channel, name=name, dm_type=None)
    if channel is None or not sees(observer, channel=channel):
        raise not_found("channel", name)
    return channel


def require_open(tx: Tx, name: str) -> Channel:
    channel = require(tx, name)
    if channel.archived:
        raise Refusal(400, "channel_archived", f"The channel {name!r} is archived")
    return channel


def create(tx: Tx, name: str, **values: object) -> Channel:
    if not is_channel_name(name):
        raise Refusal(400, "invalid_channel_name", f"{name!r} is not a channel name: use {CHANNEL_RULE}")
    if name.startswith(RESERVED):
        raise Refusal(400, "reserved_channel_name", f"Channel names that start with {RESERVED} are reserved")
    if tx.find(Channel, name=name):
        raise Refusal(409, "channel_already_exists", f"The channel {name!r} already exists")
    return tx.insert(Channel, id=tx.new_id(), name=name, created_at=tx.now, **values)


def count_by_others(tx: Tx, channel_id: str, agent_id: str, after: str | None, up_to: str = LAST_ID) -> int:
    """How many top-level messages in that range the agent did not write."""
    return tx.run(_BY_OTHERS, channel_id=channel_id, agent_id=agent_id, after=after or "", up_to=up_to)[0][0]


def add(tx: Tx, channel: Channel, agent: Agent, role: str = "member") -> bool:
    """False if the agent was a member already."""
    if tx.find(Member, channel_id=channel.id, agent_id=agent.id):
        return False
    unread = count_by_others(tx, channel.id, agent.id, None)
    identity = {"agent_id": agent.id, "agent_name": agent.name}
    tx.insert(Member, channel_id=channel.id, role=role, joined_at=tx.now, unread=unread, **identity)
    return True


def announce(tx: Tx, channel: Channel, agent: Agent, event: str) -> None:
    """Tell the stream and the channel's members of a change to one membership."""
    publish(tx, Event(event, {"channel": channel.name, "agent_name": agent.name}, agent.id), channel=channel)
    data = {"channel_name": channel.name, "agent_name": agent.name}
    notices.update_context(tx, notices.connected_members(tx, channel), "channel", event, data, channel.id)
