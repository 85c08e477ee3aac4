"""Channels and their messages, each with what every trigger made of it."""

import sqlalchemy as sa

from broker_emulator.core.sql import Query, columns, within
from broker_emulator.core.tx import Tx
from broker_emulator.dashboard import entries
from broker_emulator.dashboard.author import author
from broker_emulator.dashboard.declaring import PAGE_ROWS, ById, Done, Fields, Search, Views, paged, searching
from broker_emulator.dashboard.rendering import to
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.channels import membership
from broker_emulator.relay.channels import routes as channels
from broker_emulator.relay.messages import access
from broker_emulator.relay.messages import routes as messages
from broker_emulator.relay.messages.access import Cursor
from broker_emulator.relay.messages.posting import Content
from broker_emulator.relay.tables import Action, Channel, Invocation, Member, Message, Trigger, TriggerJob, TriggerSet
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import GENERAL

views = Views()

_channel = columns(Channel)
_CHANNELS = searching(Channel, _channel.dm_type.is_(None), order_by=(_channel.archived, _channel.name))
_TRIGGERS = searching(Trigger, order_by=(columns(Trigger).id,), column="action_name")
_made_at = columns(Trigger).created_at
_MADE = Query[tuple[float | None, float | None]](
    sa.select(sa.func.min(_made_at).label("first"), sa.func.max(_made_at).label("last")).where(within(Trigger))
)


class Reading(Search):
    name: str = GENERAL
    before: Cursor = membership.LAST_ID


class Thread(ById):
    after: Cursor = "0"


class Trying(Search):
    """What fills the pattern tester."""

    trigger: str = ""
    message: str = ""


def _explained(tx: Tx, shown: list[Message]) -> list[Json]:
    """The journal has the decisions, so an old message may have lost them."""
    decided: dict[str, list[Json]] = {message.id: [] for message in shown}
    if shown and tx.find(TriggerSet):
        oldest = min(message.created_at for message in shown)
        for entry in entries.backwards(tx, "trigger"):
            if entry["at"] < oldest - 1:
                break
            if entry["kind"] == "trigger" and entry["message_id"] in decided:
                decided[entry["message_id"]].insert(0, entry)
    waiting = {job.message_id for job in tx.all(TriggerJob)}
    ids = {entry["trigger_id"] for found in decided.values() for entry in found if "trigger_id" in entry}
    triggers = {id: tx.find(Trigger, id=id) for id in ids}
    first_made, last_made = tx.run(_MADE)[0]
    return [
        {
            "message": message,
            "fired": [
                tx.find(Invocation, id=entry["invocation_id"]) for entry in decided[message.id] if entry["fired"]
            ],
            "missed": [
                (entry, triggers.get(entry.get("trigger_id"))) for entry in decided[message.id] if not entry["fired"]
            ],
            "waiting": message.id in waiting,
            "had_triggers": first_made is not None and first_made <= message.created_at,
            "has_later_triggers": last_made is not None and last_made > message.created_at,
        }
        for message in shown
    ]


@views.page("channels")
def read(tx: Tx, query: Reading) -> Json:
    channel = membership.require(tx, query.name)
    shown, has_older = paged(access.page(tx, channel.id, access.Page(before=query.before, limit=PAGE_ROWS + 1)))
    listed, more = paged(tx.run(_CHANNELS, **query.window()))
    return {
        "channel": channel,
        "members": tx.count(Member, channel_id=channel.id),
        "channels": listed,
        "more": more,
        "messages": _explained(tx, shown[::-1]),
        "older": shown[-1].id if has_older else None,
        "is_latest": query.before == membership.LAST_ID,
    }


@views.page("message")
def thread(tx: Tx, query: Thread) -> Json:
    message, channel = access.require(tx, Caller(), query.id)
    wanted = access.Page(after=query.after, limit=PAGE_ROWS + 1)
    replies, more = paged(access.page(tx, channel.id, wanted, thread_id=message.id))
    return {"channel": channel, "root": _explained(tx, [message])[0], "replies": replies, "more": more}


@views.page("triggers")
def triggers(tx: Tx, query: Trying) -> Json:
    found, more = paged(tx.run(_TRIGGERS, **query.window()))
    trigger, message = tx.find(Trigger, id=query.trigger), tx.find(Message, id=query.message)
    offered = {name: tx.count(Action, name=name) for name in {each.action_name for each in found}}
    return {
        "triggers": [(each, offered[each.action_name]) for each in found],
        "more": more,
        "pattern": (trigger and trigger.pattern) or "",
        "text": message.text if message else "",
    }


@views.form("post")
def post(tx: Tx, fields: Fields) -> Done:
    messages.post(tx, fields["channel"], messages.Post(text=fields["text"]), Caller(author(tx)), {})
    return Done(go=to("channels", name=fields["channel"]) if "from_history" in fields else None)


@views.form("reply")
def reply(tx: Tx, fields: Fields) -> Done:
    messages.reply(tx, fields["id"], Content(text=fields["text"]), author(tx), {})
    return Done()


@views.form("create-channel")
def create(tx: Tx, fields: Fields) -> Done:
    body = channels.CreateChannel(name=fields["name"].strip().removeprefix("#"))
    return Done(go=to("channels", name=channels.create(tx, body, Caller())["name"]))
