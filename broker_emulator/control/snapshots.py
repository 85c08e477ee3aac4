"""A workspace's data as one JSON document. The table of tokens is not in it."""

import re
from functools import cache
from typing import Annotated, Any, NotRequired

import pydantic_core
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from broker_emulator import clock
from broker_emulator.control import operations
from broker_emulator.control.operations import ChangeWorkspace
from broker_emulator.control.survivors import Survivors
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import table_of
from broker_emulator.core.tables import Table
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import tables as crewx
from broker_emulator.relay import tables as relay
from broker_emulator.relay.messages import conversations
from broker_emulator.relay.triggers import jobs
from broker_emulator.relay.triggers.routes import checked_pattern
from relay_sdk.wire.codec import Json, dumps, explain

FORMAT = 1

_TABLES: dict[type[Table], dict[str, type[Table]]] = {
    relay.Node: {},
    relay.Provider: {"node_id": relay.Node},
    relay.Agent: {"node_id": relay.Node},
    relay.AgentEvent: {},
    relay.Action: {"node_id": relay.Node, "agent_id": relay.Agent},
    relay.Invocation: {},
    relay.Trigger: {},
    relay.Channel: {},
    relay.Member: {"channel_id": relay.Channel, "agent_id": relay.Agent},
    relay.Message: {"channel_id": relay.Channel, "thread_id": relay.Message},
    relay.Mention: {"channel_id": relay.Channel, "message_id": relay.Message},
    relay.Reaction: {"channel_id": relay.Channel, "message_id": relay.Message},
    relay.Receipt: {"message_id": relay.Message},
    relay.Delivery: {"channel_id": relay.Channel, "message_id": relay.Message, "agent_id": relay.Agent},
    relay.Replay: {},
    relay.Webhook: {"channel_id": relay.Channel},
    relay.Observer: {},
    crewx.CrewUser: {},
    crewx.Machine: {},
    crewx.CrewAgent: {"machine_id": crewx.Machine},
    crewx.Command: {},
    crewx.Run: {"agent_id": crewx.CrewAgent, "start_id": crewx.Command},
    crewx.CrewMessage: {},
}
"""What a snapshot holds, each with the columns that must lead to a row. Messages still to be matched are not in it."""

_ID = re.compile(rb"(?<![\d.])\d{19}(?![\d.])")


class Settings(ChangeWorkspace):
    id: Annotated[str, Field(pattern=r"^\d{19}$")]
    now: Annotated[float, Field(ge=0, le=10**11)]
    system_prompt: str | None = None
    meta: Json = {}


def _name(model: type[Table]) -> str:
    return table_of(model).name


def _columns(model: type[Table]) -> list[str]:
    return [name for name in model.model_fields if name != "workspace_id"]


def export(tx: Tx) -> Json:
    settings = {name: getattr(tx.workspace, name) for name in Settings.model_fields.keys() - {"id", "now"}}
    tables = {}
    for model in _TABLES:
        names = _columns(model)
        tables[_name(model)] = [{name: getattr(row, name) for name in names} for row in tx.all(model)]
    return {"format": FORMAT, "workspace": {"id": tx.workspace_id, "now": tx.now, **settings}, "tables": tables}


@cache
def _shape() -> TypeAdapter[Any]:
    def record(name: str, fields: Json) -> Any:
        return with_config(ConfigDict(extra="forbid", allow_inf_nan=False))(TypedDict(name, fields))  # type: ignore[operator]

    def row(model: type[Table]) -> Any:
        fields: Json = {name: model.model_fields[name] for name in _columns(model)}
        return record(
            model.__name__,
            {n: f.annotation if f.is_required() else NotRequired[f.annotation] for n, f in fields.items()},
        )

    tables = record("Tables", {_name(model): NotRequired[list[row(model)]] for model in _TABLES})  # type: ignore[misc]
    return TypeAdapter(record("Snapshot", {"format": int, "workspace": Settings, "tables": tables}))


def _invalid(cause: str) -> Refusal:
    return Refusal(400, "invalid_snapshot", f"Nothing was loaded: {cause}")


def parse(data: bytes) -> Json:
    try:
        value = pydantic_core.from_json(data.decode("utf-8-sig"), allow_inf_nan=False)
    except ValueError as error:
        raise _invalid(f"it is not JSON: {error}") from None
    if not isinstance(value, dict) or not isinstance(format := value.get("format"), int):
        raise _invalid("it is not a snapshot, since it has no `format`")
    if format > FORMAT:
        raise _invalid(f"it has format {format}, and this Relay Lab reads format {FORMAT}. Upgrade.")
    try:
        snapshot: Json = _shape().validate_python(value)
    except ValidationError as error:
        raise _invalid(explain(error)) from None
    _check_references(snapshot["tables"])
    for position, trigger in enumerate(snapshot["tables"].get("trigger", [])):
        try:
            checked_pattern(trigger.get("pattern") or "")
        except ValueError as error:
            raise _invalid(f"tables.trigger.{position}.pattern: {error}") from None
    return snapshot


def _check_references(tables: Json) -> None:
    ids = {model: {None, *(row.get("id") for row in tables.get(_name(model), []))} for model in _TABLES}
    for model, references in _TABLES.items():
        for position, row in enumerate(tables.get(_name(model), [])):
            for column, target in references.items():
                if row.get(column) not in ids[target]:
                    raise _invalid(f"tables.{_name(model)}.{position}.{column}: it has no such {_name(target)}")


def load(tx: Tx, snapshot: Json) -> Json:
    """In place of what the workspace holds. Its clock goes on from the snapshot's. Flush the journal first."""
    settings: Settings = snapshot["workspace"]
    tables, survivors = snapshot["tables"], Survivors(tx)
    if settings.id != tx.workspace_id:
        tables = _with_new_ids(tx, tables)
    values = settings.model_dump(exclude={"id", "now"}, exclude_none=True)
    operations.empty(tx, "Loaded a snapshot", clock_offset=settings.now - tx.real_now, **values)
    for model in _TABLES:
        for position, row in enumerate(tables.get(_name(model), [])):
            try:
                tx.insert(model, **row)
            except tx.bad_row:
                raise _invalid(f"tables.{_name(model)}.{position} repeats a key, or has a value out of range") from None
    conversations.rename_after_members(tx)
    if tables.get(_name(relay.Trigger)):
        jobs.triggers_changed(tx)
    survivors.restore(tx)
    clock.resume(tx)
    return operations.describe(tx)


def _with_new_ids(tx: Tx, tables: Json) -> Json:
    """Ids are unique across an emulator, as its search index and its users need. The new ones keep their order."""
    own = dumps([[row.get("id"), row.get("seq")] for rows in tables.values() for row in rows])
    new = {old: tx.new_id().encode() for old in sorted(set(_ID.findall(own)))}
    renamed: Json = pydantic_core.from_json(_ID.sub(lambda found: new.get(found[0], found[0]), dumps(tables)))
    return renamed
