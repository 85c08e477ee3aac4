"""The queue of messages that are still to be matched. It is a table, so that a crash loses no firing."""

import sqlalchemy as sa

from broker_emulator.core.effects import Nudge
from broker_emulator.core.sql import Query, columns, table_of
from broker_emulator.core.tx import Tx
from broker_emulator.relay.tables import Message, TriggerJob, TriggerSet
from relay_sdk.wire.codec import Json

MAIN_LANE = "triggers"
SLOW_LANE = "slow triggers"

_job = columns(TriggerJob)
_oldest = table_of(TriggerJob).select().order_by(_job.id).limit(sa.bindparam("limit"))
WAITING = {
    MAIN_LANE: Query(_oldest.where(_job.trigger_id.is_(None)), TriggerJob),
    SLOW_LANE: Query(_oldest.where(_job.trigger_id.is_not(None)), TriggerJob),
}
"""Each lane's jobs, across all workspaces."""


def from_an_action(meta: Json) -> bool:
    """The loop guard."""
    return (
        meta.get("action_generated") is True
        or meta.get("relaycast_action") is True
        or meta.get("source") == "action"
        or isinstance(meta.get("action_invocation_id"), str)
        or isinstance(meta.get("trigger_id"), str)
    )


def add(tx: Tx, message: Message, *, from_node: bool, trigger_id: str | None = None) -> None:
    if tx.find(TriggerSet) is None:
        return
    if from_an_action(message.meta):
        note = "No trigger fires: the message's metadata marks it as coming from an action"
        tx.note("trigger", message_id=message.id, fired=False, reason="loop_guard", note=note)
        return
    tx.insert(TriggerJob, id=tx.new_id(), message_id=message.id, from_node=from_node, trigger_id=trigger_id)
    tx.emit(Nudge(SLOW_LANE if trigger_id else MAIN_LANE))


def triggers_changed(tx: Tx) -> None:
    tx.delete(TriggerSet)
    tx.insert(TriggerSet, revision=tx.new_id())
