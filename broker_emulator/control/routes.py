"""The control routes. They take the admin token, and answer with bare JSON."""

import hmac
from functools import partial
from typing import Annotated, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from broker_emulator.control import operations, seeds, snapshots
from broker_emulator.control.operations import Body, ChangeWorkspace, Seconds
from broker_emulator.control.seeds import Seed
from broker_emulator.core import faults, workspaces
from broker_emulator.core.api import MAX_WAIT_MS
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import bearer
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import commands, machines, queue, users
from broker_emulator.relay.actions import invocations
from broker_emulator.relay.nodes import simulated
from broker_emulator.relay.tables import Invocation
from relay_sdk.wire.codec import Json, dumps

Name = Annotated[str, Field(min_length=1, max_length=200)]
Limit = Annotated[int, Query(gt=0, le=10_000)]

_invocation = columns(Invocation)
_is_wanted = sa.and_(
    _invocation.action_name == sa.func.coalesce(sa.bindparam("action"), _invocation.action_name),
    _invocation.status == sa.func.coalesce(sa.bindparam("status"), _invocation.status),
)
_NEWEST = select(Invocation, _is_wanted, order_by=_invocation.seq.desc(), limit=True)
_NEXT = select(Invocation, _is_wanted, _invocation.seq > sa.bindparam("seq"), order_by=_invocation.seq, limit=True)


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


@router.get("")
async def list_workspaces(runtime: Admin) -> Json:
    names = ("name", "slug", "is_default", "relay_profile", "crewx_profile")
    every = await runtime.store.run(lambda tx: tx.run(workspaces.EVERY))
    return {"workspaces": [{"id": each.workspace_id} | {name: getattr(each, name) for name in names} for each in every]}


@router.post("", status_code=201)
async def create_workspace(runtime: Admin, body: Seed | None = None) -> Json:
    return await runtime.store.run(partial(seeds.create, seed=body or Seed()))


@router.get("/{id}")
async def read_workspace(runtime: Admin, id: str) -> Json:
    return await runtime.store.run(operations.describe, id)


@router.patch("/{id}")
async def change_workspace(runtime: Admin, id: str, body: ChangeWorkspace) -> Json:
    return await runtime.store.run(partial(operations.change, body=body), id)


@router.delete("/{id}", status_code=204, response_class=Response)
async def delete_workspace(runtime: Admin, id: str) -> None:
    await runtime.store.run(workspaces.remove, id)


@router.post("/{id}/clock")
async def advance_clock(runtime: Admin, id: str, body: Advance) -> Json:
    runtime.journal.flush()
    return await runtime.store.run(partial(operations.advance, seconds=body.advance_seconds), id)


@router.put("/{id}/seed")
async def apply_seed(runtime: Admin, id: str, body: Seed) -> Json:
    def apply(tx: Tx) -> Json:
        seeds.apply(tx, body)
        tx.note("control", note="Applied a seed")
        return operations.describe(tx)

    return await runtime.store.run(apply, id)


@router.post("/{id}/reset")
async def reset_workspace(runtime: Admin, id: str) -> Json:
    runtime.journal.flush()
    return await runtime.store.run(seeds.reset, id)


@router.get("/{id}/snapshot")
async def export_snapshot(runtime: Admin, id: str) -> Response:
    return Response(dumps(await runtime.store.run(snapshots.export, id)), media_type="application/json")


@router.put("/{id}/snapshot")
async def load_snapshot(runtime: Admin, id: str, request: Request) -> Json:
    snapshot = snapshots.parse(await request.body())
    runtime.journal.flush()
    return await runtime.store.run(partial(snapshots.load, snapshot=snapshot), id)


@router.post("/{id}/simulated-nodes", status_code=201)
async def add_simulated_node(runtime: Admin, id: str, body: simulated.SimulatedNode) -> Json:
    return await runtime.store.run(partial(simulated.add, wanted=body), id)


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
    after: str | None = None,
    limit: Limit = 1000,
) -> Response:
    """The newest first, or else in order from the one after that `seq`. One that none has means the start."""

    def find(tx: Tx) -> list[Json]:
        seq = after if after and tx.count(Invocation, seq=after) else ""
        found = tx.run(_NEWEST if after is None else _NEXT, action=action, status=status, seq=seq, limit=limit)
        return [invocations.view(each) | {"trigger_id": each.trigger_id, "seq": each.seq} for each in found]

    return Response(dumps({"invocations": await runtime.store.run(find, id)}), media_type="application/json")


@router.get("/{id}/journal")
async def read_journal(
    runtime: Admin,
    request: Request,
    id: str,
    after: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    limit: Limit = 1000,
    wait_ms: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Any other parameter is a field that the entries must have, with its value."""
    wanted = {name: value for name, value in request.query_params.items() if name not in ("after", "limit", "wait_ms")}
    page = await runtime.journal.read(id, after=after, limit=limit, wait_ms=min(wait_ms, MAX_WAIT_MS), **wanted)
    return Response(dumps(page), media_type="application/json")
