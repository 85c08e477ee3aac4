"""Observer tokens, and reading the event log."""

from typing import Annotated, Literal

from pydantic import Field

from broker_emulator.core import logs, tokens
from broker_emulator.core.api import Body, Limit, Moment, Name, Params, Routes, capped
from broker_emulator.core.clock import iso
from broker_emulator.core.effects import Close
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.stream import events
from broker_emulator.relay.stream.visibility import sees_event
from broker_emulator.relay.tables import Channel, Observer, Stream
from relay_sdk.wire.codec import Json
from relay_sdk.wire.frames import Count

routes = Routes()

Scope = Literal[
    "stream:read",
    "messages:read",
    "threads:read",
    "dms:read",
    "channels:read",
    "search:read",
    "agents:read",
    "nodes:read",
    "deliveries:read",
    "activity:read",
    "files:read",
    "reactions:read",
]
Scopes = Annotated[list[Scope], Field(min_length=1)]


class Filters(Body):
    channel_ids: list[str] | None = None
    channel_names: list[str] | None = None
    include_dms: bool | None = None
    dm_conversation_ids: list[str] | None = None
    agent_ids: list[str] | None = None
    event_types: list[str] | None = None
    created_after: Moment | None = None


class ChangeObserver(Body):
    name: Name | None = None
    scopes: Scopes | None = None
    description: str | None = None
    filters: Filters | None = None
    expires_at: Moment | None = None


class CreateObserver(ChangeObserver):
    name: Name
    scopes: Scopes


class Since(Params):
    since: Count = 0
    limit: Annotated[Limit, capped(500)] = 200


def _view(observer: Observer) -> Json:
    times = ("created_at", "updated_at", "expires_at", "revoked_at", "last_used_at")
    return {
        "id": observer.id,
        "name": observer.name,
        "description": observer.description,
        "scopes": observer.scopes,
        "filters": observer.filters,
        "status": "active" if observer.revoked_at is None else "revoked",
        **{name: iso(getattr(observer, name)) for name in times},
    }


def _require(tx: Tx, id: str, *, active: bool = False) -> Observer:
    observer = tx.find(Observer, id=id)
    if observer is None or (active and observer.revoked_at is not None):
        raise not_found("observer_token", id)
    return observer


def _changes(tx: Tx, body: ChangeObserver, observer_id: str) -> Json:
    if body.name and any(other.id != observer_id for other in tx.all(Observer, name=body.name, revoked_at=None)):
        raise Refusal(409, "observer_token_name_conflict", f"An observer token is already named {body.name!r}")
    changes = body.not_null("name", "scopes") | body.given("description", "expires_at")
    if body.filters is not None:
        filters = body.filters.model_copy(update={"created_after": None}).model_dump(exclude_none=True)
        after = body.filters.created_after
        changes["filters"] = filters if after is None else filters | {"created_after": iso(after)}
    tx.wake_at([body.expires_at])
    return changes


def _close_streams(tx: Tx, observer: Observer, reason: str) -> None:
    for stream in tx.all(Stream, observer_id=observer.id):
        tx.emit(Close(stream.connection_id, 1008, reason))
    tx.delete(Stream, observer_id=observer.id)


@routes.post("/v1/observer-tokens", who="W", status=201)
def create(tx: Tx, body: CreateObserver) -> Json:
    id = f"ot_{tx.new_id()}"
    observer = tx.insert(Observer, id=id, created_at=tx.now, **_changes(tx, body, id))
    return _view(observer) | {"token": tokens.issue(tx, Kind.OBSERVER, id)}


@routes.get("/v1/observer-tokens", who="W")
def list_all(tx: Tx) -> list[Json]:
    return [_view(observer) for observer in tx.all(Observer)]


@routes.get("/v1/observer-tokens/{id}", who="W")
def read(tx: Tx, id: str) -> Json:
    return _view(_require(tx, id))


@routes.patch("/v1/observer-tokens/{id}", who="W")
def change(tx: Tx, id: str, body: ChangeObserver) -> Json:
    return _view(tx.update(_require(tx, id, active=True), updated_at=tx.now, **_changes(tx, body, id)))


@routes.post("/v1/observer-tokens/{id}/rotate", who="W")
def rotate(tx: Tx, id: str) -> Json:
    observer = tx.update(_require(tx, id, active=True), updated_at=tx.now)
    _close_streams(tx, observer, "token rotated")
    return _view(observer) | {"token": tokens.replace(tx, Kind.OBSERVER, id)}


@routes.delete("/v1/observer-tokens/{id}", who="W")
def revoke(tx: Tx, id: str) -> None:
    observer = _require(tx, id)
    if observer.revoked_at is None:
        tx.update(observer, revoked_at=tx.now, updated_at=tx.now)
        tokens.revoke(tx, Kind.OBSERVER, id)
        _close_streams(tx, observer, "token revoked")


@routes.get("/v1/workspace/events", who="WO", scope="stream")
def past_events(tx: Tx, query: Since, caller: Caller) -> Json:
    entries = logs.read(tx, events.LOG, query.since, query.limit)
    visible = []
    for entry in entries:
        channel = tx.get(Channel, id=entry["channel_id"]) if entry["channel_id"] else None
        if sees_event(caller.observer, entry["type"], channel, entry["agent_id"], entry["at"]):
            summary = {name: entry[name] for name in ("seq", "type", "channel_id")}
            visible.append(summary | {"payload": events.frame_of(entry), "created_at": iso(entry["at"])})
    next_since = entries[-1]["seq"] if entries else query.since
    return {"events": visible, "latest_seq": logs.last_seq(tx, events.LOG), "next_since": next_since}


def sweep(tx: Tx) -> None:
    """An expired token's socket is closed."""
    for observer in tx.all(Observer, revoked_at=None):
        if observer.expires_at is not None and observer.expires_at <= tx.now:
            _close_streams(tx, observer, "token expired")
        else:
            tx.wake_at([observer.expires_at])
