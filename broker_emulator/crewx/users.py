"""Users, and their roles in workspaces."""

import sqlalchemy as sa

from broker_emulator.core import tokens
from broker_emulator.core.api import Routes
from broker_emulator.core.errors import not_found
from broker_emulator.core.http import Headers, bearer
from broker_emulator.core.sql import Query, columns, table_of
from broker_emulator.core.tables import Token, Workspace
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx.tables import CrewUser
from relay_sdk.wire.codec import Json

routes = Routes()

_user, _workspace = columns(CrewUser), columns(Workspace)
_PLACES = Query[tuple[str, str, str, str, str]](
    sa.select(_user.name.label("user"), _workspace.workspace_id, _workspace.slug, _workspace.name, _user.role)
    .select_from(table_of(CrewUser).join(table_of(Workspace), _user.workspace_id == _workspace.workspace_id))
    .where(_user.id == sa.bindparam("id"))
    .order_by(_workspace.workspace_id)
)
FOUNDER = "admin"


def create(tx: Tx, name: str, role: str, id: str | None = None) -> CrewUser:
    return tx.insert(CrewUser, id=id or f"usr_{tx.new_id()}", name=name, role=role)


def add(tx: Tx, name: str, role: str, id: str | None = None) -> Json:
    """With `id`, that user joins this workspace too, or has their role here changed."""
    if id is not None:
        if not (places := tx.run(_PLACES, id=id)):
            raise not_found("user", id)
        name = places[0][0]
        tx.delete(CrewUser, id=id)
    user = create(tx, name, role, id)
    return {"id": user.id, "name": name, "role": role, "token": tokens.issue(tx, Kind.USER, user.id)}


def founder(tx: Tx) -> CrewUser:
    """The workspace's first administrator, who is made if need be."""
    found = tx.all(CrewUser, name=FOUNDER, role="admin")
    return found[0] if found else create(tx, FOUNDER, "admin")


def founders_token(tx: Tx, known: str | None = None) -> str:
    """`known`, if that is one of theirs."""
    id = founder(tx).id
    return known if known and tokens.is_current(tx, tokens.digest(known), id) else tokens.issue(tx, Kind.USER, id)


@routes.post("/api/auth/logout", who="user")
def log_out(tx: Tx, headers: Headers) -> Json:
    tx.delete(Token, hash=tokens.digest(bearer(headers) or ""))
    return {}


@routes.get("/api/me", who="user")
def me(tx: Tx, caller: str) -> Json:
    places = tx.run(_PLACES, id=caller)
    workspaces = [dict(zip(("id", "slug", "name", "role"), place[1:], strict=True)) for place in places]
    return {"id": caller, "name": places[0][0], "workspaces": workspaces}
