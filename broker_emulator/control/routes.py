"""The control routes. They take the admin token, and answer with bare JSON."""

import hmac
from dataclasses import asdict, fields
from functools import partial
from typing import Annotated, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, field_validator

from broker_emulator.core import workspaces
from broker_emulator.core.clock import Timers, iso
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import bearer
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tx import Tx
from broker_emulator.relay import service
from broker_emulator.relay.actions import invocations
from broker_emulator.relay.tables import Invocation
from broker_emulator.relay.workspaces import found
from relay_sdk.wire.codec import Json

Seconds = Annotated[float, Field(ge=0, le=10**9)]
Limit = Annotated[int, Query(gt=0, le=10_000)]

_invocation = columns(Invocation)
_INVOCATIONS = select(
    Invocation,
    _invocation.action_name == sa.func.coalesce(sa.bindparam("action"), _invocation.action_name),
    _invocation.status == sa.func.coalesce(sa.bindparam("status"), _invocation.status),
    order_by=_invocation.seq.desc(),
    limit=True,
)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewWorkspace(Body):
    name: Annotated[str, Field(min_length=1, max_length=1000)] = "workspace"


class ChangeWorkspace(Body):
    timers: dict[str, Seconds] = {}

    @field_validator("timers")
    @classmethod
    def _known(cls, timers: dict[str, float]) -> dict[str, float]:
        known = [timer.name for timer in fields(Timers)]
        if unknown := [name for name in timers if name not in known]:
            raise ValueError(f"there is no timer {unknown[0]!r}; the timers are {', '.join(known)}")
        return timers


class Advance(Body):
    advance_seconds: Seconds


async def _as_admin(request: Request) -> Runtime:
    token = bearer(request.scope["header_map"]) or ""
    if not hmac.compare_digest(token.encode(), request.app.state.admin_token.encode()):
        raise Refusal(401, "unauthorized", "Send the emulator's admin token as 'Authorization: Bearer <token>'")
    runtime: Runtime = request.app.state.runtime
    return runtime


Admin = Annotated[Runtime, Depends(_as_admin)]
router = APIRouter(prefix="/_emulator/workspaces")


def _describe(tx: Tx) -> Json:
    return {"id": tx.workspace_id, "slug": tx.workspace.slug, "now": iso(tx.now), "timers": asdict(tx.timers)}


@router.post("", status_code=201)
async def create_workspace(runtime: Admin, body: NewWorkspace | None = None) -> Json:
    def create(tx: Tx) -> Json:
        api_key = found(tx, (body or NewWorkspace()).name)
        return _describe(tx) | {"api_key": api_key}

    return await runtime.store.run(create)


@router.patch("/{id}")
async def change_workspace(runtime: Admin, id: str, body: ChangeWorkspace) -> Json:
    def change(tx: Tx) -> Json:
        tx.workspace = tx.update(tx.workspace, timers=tx.workspace.timers | body.timers)
        service.sweep(tx)
        return _describe(tx)

    return await runtime.store.run(change, id)


@router.delete("/{id}", status_code=204, response_class=Response)
async def delete_workspace(runtime: Admin, id: str) -> None:
    await runtime.store.run(workspaces.remove, id)


@router.post("/{id}/clock")
async def advance_clock(runtime: Admin, id: str, body: Advance) -> Json:
    def advance(tx: Tx) -> Json:
        if tx.workspace.clock_offset + body.advance_seconds > 10**10:
            raise Refusal(400, "invalid_request", "The clock cannot be more than 10,000,000,000 seconds ahead")
        service.advance_clock(tx, body.advance_seconds)
        return _describe(tx)

    runtime.journal.flush()
    return await runtime.store.run(advance, id)


@router.get("/{id}/invocations")
async def list_invocations(
    runtime: Admin,
    id: str,
    action: str | None = None,
    status: Literal["pending", "dispatched", "completed", "failed"] | None = None,
    limit: Limit = 1000,
) -> Json:
    found = await runtime.store.run(partial(_find_invocations, action=action, status=status, limit=limit), id)
    return {"invocations": found}


def _find_invocations(tx: Tx, **filters: object) -> list[Json]:
    return [invocations.view(each) | {"trigger_id": each.trigger_id} for each in tx.run(_INVOCATIONS, **filters)]


@router.get("/{id}/journal")
async def read_journal(
    runtime: Admin, id: str, after: Annotated[int, Query(ge=0, lt=2**53)] = 0, limit: Limit = 1000
) -> Json:
    return await runtime.journal.read(id, after=after, limit=limit)
