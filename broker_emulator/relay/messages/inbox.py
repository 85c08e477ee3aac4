"""What is waiting for an agent."""

import heapq

import sqlalchemy as sa

from broker_emulator.core.api import Routes
from broker_emulator.core.clock import iso
from broker_emulator.core.sql import columns, select, within
from broker_emulator.core.tx import Tx
from broker_emulator.relay.messages import conversations, views
from broker_emulator.relay.tables import Agent, Channel, Member, Mention, Message, Reaction
from relay_sdk.wire.codec import Json

routes = Routes()

_RECENT = 20
_reaction, _channel, _member = columns(Reaction), columns(Channel), columns(Member)
_MENTIONS = select(Mention, "name", "channel_id", order_by=columns(Mention).message_id.desc(), limit=True)
_REACTIONS = select(
    Reaction,
    "author_id",
    _reaction.agent_id != _reaction.author_id,
    # Not in a conversation that the author has left.
    sa.exists().where(within(Channel), _channel.id == _reaction.channel_id, _channel.dm_type.is_(None))
    | sa.exists().where(
        within(Member), _member.channel_id == _reaction.channel_id, _member.agent_id == _reaction.author_id
    ),
    order_by=_reaction.id.desc(),
    limit=True,
)


@routes.get("/v1/inbox", who="A")
def inbox(tx: Tx, agent: Agent) -> Json:
    joined = [(member, tx.get(Channel, id=member.channel_id)) for member in tx.all(Member, agent_id=agent.id)]
    unread = [(member.unread, channel) for member, channel in joined if member.unread and not channel.archived]
    mentions = [
        (mention.message_id, channel.name)
        for _, channel in joined
        for mention in tx.run(_MENTIONS, name=agent.name, channel_id=channel.id, limit=_RECENT)
    ]
    return {
        "unread_channels": [
            {"channel_name": channel.name, "unread_count": count} for count, channel in unread if not channel.dm_type
        ],
        "mentions": [
            views.brief(tx.get(Message, id=id)) | {"channel_name": name}
            for id, name in heapq.nlargest(_RECENT, mentions)
        ],
        "unread_dms": [_unread_conversation(tx, agent, channel, count) for count, channel in unread if channel.dm_type],
        "recent_reactions": [
            {
                "message_id": reaction.message_id,
                "channel_name": tx.get(Channel, id=reaction.channel_id).name,
                "emoji": reaction.emoji,
                "agent_name": reaction.agent_name,
                "created_at": iso(reaction.created_at),
            }
            for reaction in tx.run(_REACTIONS, author_id=agent.id, limit=_RECENT)
        ],
    }


def _unread_conversation(tx: Tx, agent: Agent, channel: Channel, count: int) -> Json:
    last = conversations.last_message(tx, channel)
    others = [member.agent_name for member in tx.all(Member, channel_id=channel.id) if member.agent_id != agent.id]
    sender = last["agent_name"] if last and last["agent_id"] != agent.id else next(iter(others), "unknown")
    return {"conversation_id": channel.name, "from": sender, "unread_count": count, "last_message": last}
