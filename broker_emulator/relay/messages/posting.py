"""Storing a new message, and all that commits with it."""

import uuid
from typing import Any, Literal

import sqlalchemy as sa

from broker_emulator.core.api import MAX_NAME_LENGTH, Body, Text
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import Query, columns, table_of
from broker_emulator.core.tx import Tx
from broker_emulator.relay.deliveries import mailbox
from broker_emulator.relay.messages import views
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Agent, Channel, Member, Mention, Message
from broker_emulator.relay.triggers import jobs
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import mentions

_member = columns(Member)
_COUNT_UNREAD = Query[None](
    table_of(Member)
    .update()
    .where(_member.workspace_id == sa.bindparam("workspace"), _member.channel_id == sa.bindparam("channel"))
    .where(_member.agent_id != sa.bindparam("sender"))
    .values(unread=_member.unread + 1)
)


class Content(Body):
    text: Text
    mode: Literal["wait", "steer"] | None = None
    data: Json | None = None
    blocks: list[Any] | None = None
    attachments: list[str] | None = None


def post(
    tx: Tx, channel: Channel, sender: Agent, content: Content, *, root: Message | None = None, from_node: bool = False
) -> Json:
    """Post to a channel or conversation, or in the thread of `root`."""
    if content.attachments:
        raise Refusal(400, "invalid_attachments", "No such files: Relay Lab does not emulate uploads")
    message = tx.insert(
        Message,
        id=tx.new_id(),
        channel_id=channel.id,
        thread_id=root.id if root else None,
        agent_id=sender.id,
        agent_name=sender.name,
        created_at=tx.now,
        mode=content.mode or "wait",
        text=content.text,
        blocks=content.blocks,
        meta={key: value for key, value in (content.data or {}).items() if not key.startswith("__relaycast_")},
    )
    for name in mentions(message.text):
        if name != sender.name and len(name) <= MAX_NAME_LENGTH:
            tx.insert(Mention, name=name, channel_id=channel.id, message_id=message.id)
    if root is not None:
        tx.update(root, reply_count=root.reply_count + 1)
    else:
        tx.run(_COUNT_UNREAD, workspace=tx.workspace_id, channel=channel.id, sender=sender.id)
        if channel.dm_type is None:
            jobs.add(tx, message, from_node=from_node)
    publish(tx, _stream_event(channel, message), channel=channel)
    mailbox.enqueue(tx, channel, message)
    return views.posted(tx, channel, message)


def _stream_event(channel: Channel, message: Message) -> Event:
    data: Json = {"id": str(uuid.uuid5(uuid.NAMESPACE_OID, message.id)), "message": views.core(message)}
    if channel.dm_type is not None:
        data["conversation_id"] = channel.name
    if message.thread_id:
        data |= {"channel": channel.name, "parent_id": message.thread_id}
    elif channel.dm_type is None:
        data["channel"] = channel.name
        data["message"]["metadata"] = message.meta
    return Event(views.event_type(channel, message), data, message.agent_id)
