"""The shapes that a message takes on the wire."""

from broker_emulator.core.clock import iso
from broker_emulator.core.tx import Tx
from broker_emulator.relay.tables import Channel, Member, Message, Reaction
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import mentions


def brief(message: Message) -> Json:
    return {
        "id": message.id,
        "channel_id": message.channel_id,
        "agent_id": message.agent_id,
        "agent_name": message.agent_name,
        "text": message.text,
        "thread_id": message.thread_id,
        "created_at": iso(message.created_at),
    }


def full(tx: Tx, message: Message) -> Json:
    return brief(message) | {
        "blocks": message.blocks,
        "metadata": message.meta,
        "has_attachments": False,
        "attachments": [],
        "injection_mode": message.mode,
        "reply_count": message.reply_count,
        "reactions": reaction_groups(tx, message),
        "read_by_count": message.read_by_count,
    }


def reaction_groups(tx: Tx, message: Message) -> list[Json]:
    groups: dict[str, list[str]] = {}
    if message.has_reactions:
        for reaction in sorted(tx.all(Reaction, message_id=message.id), key=lambda reaction: reaction.id):
            groups.setdefault(reaction.emoji, []).append(reaction.agent_name)
    return [{"emoji": emoji, "count": len(names), "agents": names} for emoji, names in groups.items()]


def core(message: Message) -> Json:
    return {
        "id": message.id,
        "agent_id": message.agent_id,
        "agent_name": message.agent_name,
        "text": message.text,
        "injection_mode": message.mode,
        "attachments": [],
    }


def posted(tx: Tx, channel: Channel, message: Message) -> Json:
    """The answer to the request that made the message."""
    if channel.dm_type is None or message.thread_id:
        return full(tx, message) | {"mentions": mentions(message.text), "channel_name": channel.name}
    # The flat fields repeat `message`, but the official broker reads a DM's text from them.
    sent = core(message) | {"conversation_id": channel.name, "message": core(message)}
    sent |= {"created_at": iso(message.created_at), "metadata": message.meta}
    if channel.dm_type == "1:1":
        others = [m.agent_name for m in tx.all(Member, channel_id=channel.id) if m.agent_id != message.agent_id]
        sent |= {"from_agent_id": message.agent_id, "to": next(iter(others), message.agent_name)}
    return sent


def event_type(channel: Channel, message: Message) -> str:
    if message.thread_id:
        return "thread.reply"
    return {None: "message.created", "1:1": "dm.received", "group": "group_dm.received"}[channel.dm_type]


def event_of(tx: Tx, channel: Channel, message: Message) -> tuple[str, Json]:
    """The type and data of the message's `deliver` frames. The SDKs take the author from `from_name`."""
    return event_type(channel, message), posted(tx, channel, message) | {"from_name": message.agent_name}
