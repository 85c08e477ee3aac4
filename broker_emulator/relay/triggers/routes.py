"""The trigger routes."""

from broker_emulator.core.api import Body, Name, Routes
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.tx import Tx
from broker_emulator.relay.tables import Trigger
from broker_emulator.relay.triggers import jobs
from relay_sdk.wire.codec import Json
from relay_sdk.wire.patterns import compile_pattern

routes = Routes()


class ChangeTrigger(Body):
    action_name: Name | None = None
    channel: str | None = None
    pattern: str | None = None
    mention: bool | None = None
    enabled: bool | None = None


class CreateTrigger(ChangeTrigger):
    action_name: Name


def checked_pattern(pattern: str) -> str:
    try:
        compile_pattern(pattern)
    except ValueError as error:
        raise ValueError(f"not a JavaScript regular expression: {error}") from None
    return pattern


def _view(trigger: Trigger) -> Json:
    return {
        "id": trigger.id,
        "channel": trigger.channel,
        "pattern": trigger.pattern,
        "mention": trigger.mention,
        "action_name": trigger.action_name,
        "enabled": trigger.enabled,
        "last_triggered_at": iso(trigger.last_triggered_at),
        "created_at": iso(trigger.created_at),
        "updated_at": iso(trigger.updated_at),
    }


def _require(tx: Tx, id: str) -> Trigger:
    trigger = tx.find(Trigger, id=id)
    if trigger is None:
        raise not_found("trigger", id)
    return trigger


def _changes(tx: Tx, body: ChangeTrigger) -> Json:
    changes = body.not_null("action_name", "enabled") | body.given("channel", "pattern", "mention")
    if body.channel:
        changes["channel"] = body.channel.removeprefix("#")
    if body.pattern:
        try:
            checked_pattern(body.pattern)
        except ValueError as error:
            raise Refusal(400, "invalid_pattern", f"The pattern is {error}") from None
    jobs.triggers_changed(tx)
    return changes | {"slow": False} if "pattern" in changes else changes


@routes.post("/v1/triggers", who="WA", status=201)
def create(tx: Tx, body: CreateTrigger) -> Json:
    return _view(tx.insert(Trigger, id=f"trg_{tx.new_id()}", created_at=tx.now, **_changes(tx, body)))


@routes.get("/v1/triggers", who="WA")
def list_all(tx: Tx) -> list[Json]:
    return [_view(trigger) for trigger in tx.all(Trigger)]


@routes.get("/v1/triggers/{id}", who="WA")
def read(tx: Tx, id: str) -> Json:
    return _view(_require(tx, id))


@routes.patch("/v1/triggers/{id}", who="WA")
def change(tx: Tx, id: str, body: ChangeTrigger) -> Json:
    return _view(tx.update(_require(tx, id), updated_at=tx.now, **_changes(tx, body)))


@routes.delete("/v1/triggers/{id}", who="WA")
def delete(tx: Tx, id: str) -> None:
    tx.delete(Trigger, id=_require(tx, id).id)
    jobs.triggers_changed(tx)
