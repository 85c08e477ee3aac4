"""The control routes. They take the admin token, and answer with bare JSON."""

import hmac
from dataclasses import asdict, fields
from functools import partial
from typing import Annotated, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from broker_emulator import clock
from broker_emulator.core import faults, workspaces
from broker_emulator.core.clock import Timers, iso
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import bearer
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import commands, machines, queue, users
from broker_emulator.crewx import service as crewx
from broker_emulator.crewx.profiles import known_profile
from broker_emulator.relay.actions import invocations
from broker_emulator.relay.tables import Invocation
from broker_emulator.relay.workspaces import found
from relay_sdk.wire.codec import Json

Seconds = Annotated[float, Field(ge=0, le=10**9)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
CrewxProfile = Annotated[str, AfterValidator(known_profile)]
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
    crewx_profile: CrewxProfile = "current"


class ChangeWorkspace(Body):
    crewx_profile: CrewxProfile | None = None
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


class NewUser(Body):
    name: Name = "member"
    role: Literal["admin", "member"] = "member"
    id: Name | None = None


class NewCommand(Body):
    machine_id: Name
    type: Name
    fields: Json = {}


async def _as_admin(request: Request) -> Runtime:
    token = bearer(request.scope["header_map"]) or ""
    if not hmac.compare_digest(token.encode(), request.app.state.admin_token.encode()):
        raise Refusal(401, "unauthorized", "Send the emulator's admin token as 'Authorization: Bearer <token>'")
    runtime: Runtime = request.app.state.runtime
    return runtime


Admin = Annotated[Runtime, Depends(_as_admin)]
router = APIRouter(prefix="/_emulator/workspaces")


def _describe(tx: Tx) -> Json:
    about = {"id": tx.workspace_id, "slug": tx.workspace.slug, "crewx_profile": tx.workspace.crewx_profile}
    return about | {"now": iso(tx.now), "timers": asdict(tx.timers)}


@router.post("", status_code=201)
async def create_workspace(runtime: Admin, body: NewWorkspace | None = None) -> Json:
    def create(tx: Tx) -> Json:
        api_key = found(tx, **(body or NewWorkspace()).model_dump())
        return _describe(tx) | {"api_key": api_key, "user_token": users.founders_token(tx)}

    return await runtime.store.run(create)


@router.patch("/{id}")
async def change_workspace(runtime: Admin, id: str, body: ChangeWorkspace) -> Json:
    def change(tx: Tx) -> Json:
        tx.workspace = tx.update(tx.workspace, timers=tx.workspace.timers | body.timers)
        if body.crewx_profile is not None:
            crewx.switch_profile(tx, body.crewx_profile)
        clock.sweep(tx)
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
        clock.advance(tx, body.advance_seconds)
        return _describe(tx)

    runtime.journal.flush()
    return await runtime.store.run(advance, id)


@router.post("/{id}/faults", status_code=201)
async def add_fault(runtime: Admin, id: str, body: faults.Fault) -> Json:
    return await runtime.store.run(partial(faults.add, fault=body), id)


@router.get("/{id}/faults")
async def list_faults(runtime: Admin, id: str) -> Json:
    return {"faults": await runtime.store.run(lambda tx: tx.workspace.faults, id)}


@router.delete("/{id}/faults", status_code=204, response_class=Response)
@router.delete("/{id}/faults/{fault_id}", status_code=204, response_class=Response)
async def remove_faults(runtime: Admin, id: str, fault_id: str | None = None) -> None:
    await runtime.store.run(partial(faults.remove, id=fault_id), id)


@router.post("/{id}/users", status_code=201)
async def add_user(runtime: Admin, id: str, body: NewUser) -> Json:
    return await runtime.store.run(partial(users.add, **body.model_dump()), id)


@router.post("/{id}/commands", status_code=201)
async def add_command(runtime: Admin, id: str, body: NewCommand) -> Json:
    def add(tx: Tx) -> Json:
        return commands.view(
            queue.add(tx, body.type, machines.require(tx, body.machine_id).id, None, extra=body.fields)
        )

    return await runtime.store.run(add, id)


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
