"""Which messages a caller may read, one at a time or by the page."""

from typing import Annotated

import sqlalchemy as sa
from pydantic import AfterValidator, Field

from broker_emulator.core.api import Limit, Params, capped
from broker_emulator.core.errors import not_found
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tx import Tx
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.channels.membership import LAST_ID
from broker_emulator.relay.stream.visibility import sees
from broker_emulator.relay.tables import Channel, Member, Message, Observer

Cursor = Annotated[str, Field(pattern=r"^[0-9]{1,19}$"), AfterValidator(lambda id: id.zfill(19))]

_message = columns(Message)
_range = (_message.id < sa.bindparam("before"), _message.id > sa.bindparam("after"))
_TOP_LEVEL = select(
    Message, "channel_id", _message.thread_id.is_(None), *_range, order_by=_message.id.desc(), limit=True
)
_REPLIES = select(Message, "channel_id", "thread_id", *_range, order_by=_message.id, limit=True)


class Page(Params):
    limit: Annotated[Limit, capped(100)] = 50
    before: Cursor = LAST_ID
    after: Cursor = "0"


def may_read(tx: Tx, caller: Caller, channel: Channel) -> bool:
    """A channel is open to all. A conversation is for its participants, the workspace key and observers of DMs."""
    if channel.dm_type is not None and caller.agent is not None:
        return tx.find(Member, channel_id=channel.id, agent_id=caller.agent.id) is not None
    return sees(caller.observer, channel=channel)


def observed(observer: Observer | None, message: Message) -> bool:
    return sees(observer, agent_id=message.agent_id, at=message.created_at)


def require(tx: Tx, caller: Caller, id: str) -> tuple[Message, Channel]:
    message = tx.find(Message, id=id)
    if message is not None:
        channel = tx.get(Channel, id=message.channel_id)
        if may_read(tx, caller, channel) and observed(caller.observer, message):
            return message, channel
    raise not_found("message", id)


def page(
    tx: Tx, channel_id: str, wanted: Page, *, thread_id: str | None = None, observer: Observer | None = None
) -> list[Message]:
    """Top-level messages, newest first, or a thread's replies, oldest first."""
    query, moving_end = (_REPLIES, "after") if thread_id else (_TOP_LEVEL, "before")
    bounds = {"before": wanted.before, "after": wanted.after, "limit": wanted.limit}
    found: list[Message] = []
    while len(found) < wanted.limit:  # an observer's filters may thin a page out
        batch = tx.run(query, channel_id=channel_id, thread_id=thread_id, **bounds)
        found += [message for message in batch if observed(observer, message)]
        if len(batch) < wanted.limit:
            break
        bounds[moving_end] = batch[-1].id
    return found[: wanted.limit]
