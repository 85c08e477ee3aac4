"""Signing in and out, and choosing a workspace."""

import sqlalchemy as sa
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from broker_emulator.core.sql import Query, columns, table_of
from broker_emulator.core.tables import Workspace
from broker_emulator.crewx.sign_in_routes import fields_of
from broker_emulator.dashboard import rendering, session
from broker_emulator.dashboard.declaring import Search, named, paged, windowed
from broker_emulator.dashboard.serving import query_of, runtime_of

_workspace = columns(Workspace)
_DEFAULT_FIRST = Query(
    windowed(sa.select(table_of(Workspace)).where(named(Workspace))).order_by(
        _workspace.is_default.desc(), _workspace.workspace_id.desc()
    ),
    Workspace,
)


def _redirect(path: str) -> Response:
    return RedirectResponse(path, 303, rendering.HEADERS)


async def _find(request: Request, search: Search) -> list[Workspace]:
    return await runtime_of(request).store.run(lambda tx: tx.run(_DEFAULT_FIRST, **search.window()))


async def home(request: Request) -> Response:
    if (token := request.query_params.get("token")) is not None:
        session.sign_in(request, response := _redirect("/"), token)
        return response
    session.require(request)
    found = await _find(request, Search())
    is_clear = len(found) == 1 or (found and found[0].is_default)
    return _redirect(f"/w/{found[0].workspace_id}/nodes" if is_clear else "/workspaces")


async def sign_in(request: Request) -> Response:
    session.sign_in(request, response := _redirect("/"), (await fields_of(request)).get("token", ""))
    return response


async def sign_out(request: Request) -> Response:
    session.sign_out(request, response := _redirect("/"))
    return response


async def choose(request: Request) -> Response:
    query = query_of(request, Search)
    found, more = paged(await _find(request, query))
    return rendering.page("workspaces", workspaces=found, more=more, query=query, page="workspaces")
