"""A workspace as the Relay API shows it."""

from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from broker_emulator.core import tokens, workspaces
from broker_emulator.core.api import Answer, Body, Name, Routes
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import Headers, bearer
from broker_emulator.core.sql import Query, columns, table_of
from broker_emulator.core.tables import Workspace
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.channels import membership
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import GENERAL

routes = Routes()

_NAMED = Query(table_of(Workspace).select().where(columns(Workspace).name == sa.bindparam("name")).limit(1), Workspace)


class CreateWorkspace(Body):
    name: Name
    metadata: Json | None = None
    expires_in_seconds: Annotated[int, Field(gt=0, le=10**9)] | None = None


class ChangeWorkspace(Body):
    name: Name | None = None
    system_prompt: str | None = None
    metadata: Json | None = None


def furnish(tx: Tx) -> None:
    membership.create(tx, GENERAL, topic="General discussion")


def found(tx: Tx, name: str, **values: object) -> str:
    """Make a workspace with its `general` channel, and enter it. Returns its key."""
    workspaces.create(tx, name, **values)
    furnish(tx)
    return tokens.issue(tx, Kind.WORKSPACE, tx.workspace_id)


def _view(workspace: Workspace) -> Json:
    return {
        "id": workspace.workspace_id,
        "name": workspace.name,
        "system_prompt": workspace.system_prompt,
        "metadata": workspace.meta,
        "created_at": iso(workspace.created_at),
        "expires_at": iso(workspace.expires_at),
        # Hosted has dropped these two, but the official SDKs require them.
        "api_key_hash": "",
        "plan": "free",
    }


@routes.post("/v1/workspaces", who="", status=201)
def create(tx: Tx, body: CreateWorkspace, headers: Headers) -> Answer:
    def created() -> Json:
        view = _view(tx.workspace)
        return {"workspace_id": view["id"], "created_at": view["created_at"], "expires_at": view["expires_at"]}

    # The TypeScript SDK's ensureWorkspace sends the key that it has, and reads 200 as "already there".
    token = tokens.enter_with(tx, bearer(headers) or "")
    if token is not None and token.kind == Kind.WORKSPACE and tx.workspace.name == body.name:
        return Answer(created(), 200)
    expires_at = tx.real_now + body.expires_in_seconds if body.expires_in_seconds else None
    api_key = found(tx, body.name, meta=body.metadata or {}, expires_at=expires_at)
    tx.wake_at([expires_at])
    return Answer(created() | {"api_key": api_key})


@routes.get("/v1/workspaces/by-name/{name}", who="")
def look_up(tx: Tx, name: str) -> Json:
    workspace = tx.first(_NAMED, name=name)
    if workspace is None:
        raise Refusal(404, "workspace_not_found", f"No workspace is named {name[:200]!r}")
    return {"id": workspace.workspace_id, "name": name, "created_at": iso(workspace.created_at)}


@routes.get("/v1/workspace", who="WO")
def read(tx: Tx) -> Json:
    return _view(tx.workspace)


@routes.patch("/v1/workspace", who="W")
def change(tx: Tx, body: ChangeWorkspace) -> Json:
    meta = {key: value for key, value in (tx.workspace.meta | (body.metadata or {})).items() if value is not None}
    return _view(tx.update(tx.workspace, meta=meta, **body.not_null("name"), **body.given("system_prompt")))


@routes.delete("/v1/workspace", who="W")
def delete(tx: Tx) -> None:
    workspaces.remove(tx)
