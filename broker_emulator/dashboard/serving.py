"""Serves the declared pages and forms."""

from functools import partial
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from broker_emulator.control import snapshots
from broker_emulator.core.errors import Refusal
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.tx import Tx
from broker_emulator.crewx.sign_in_routes import fields_of
from broker_emulator.dashboard import rendering
from broker_emulator.dashboard.declaring import Done, Fields, Form, Page
from broker_emulator.dashboard.tester import try_pattern
from broker_emulator.dashboard.views import actions, agents, channels, invocations, lab, machines, nodes
from relay_sdk.wire.codec import Json, dumps, explain

Q = TypeVar("Q", bound=BaseModel)

_SUBJECTS = (nodes, actions, invocations, channels, machines, agents, lab)
PAGES: dict[str, Page] = {name: page for subject in _SUBJECTS for name, page in subject.views.pages.items()}
FORMS: dict[str, Form] = {name: form for subject in _SUBJECTS for name, form in subject.views.forms.items()}


def runtime_of(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


def query_of(request: Request, model: type[Q]) -> Q:
    try:
        return model.model_validate({name: value for name, value in request.query_params.items() if value})
    except ValidationError as error:
        raise Refusal(400, "invalid_request", f"The address is wrong. {explain(error)}") from None


async def page(request: Request) -> Response:
    runtime, name = runtime_of(request), request.path_params["name"]

    def read(tx: Tx) -> Json:
        frame = {"workspace": tx.workspace, "now": tx.now, "page": name, "url": str(request.base_url).rstrip("/")}
        try:
            if name not in PAGES:
                raise Refusal(404, "not_found", "There is no such page")
            query = query_of(request, PAGES[name].query)
            return frame | PAGES[name].read(tx, query) | {"query": query}
        except Refusal as refusal:
            return frame | {"refusal": refusal}

    runtime.journal.flush()
    values = await runtime.store.run(read, request.path_params["workspace"])
    if refusal := values.get("refusal"):
        return rendering.page("missing", refusal.status, **values)
    return rendering.page(name, **values)


def _submit(tx: Tx, name: str, fields: Fields) -> Done:
    try:
        done = FORMS[name](tx, fields)
    except ValidationError as error:
        raise Refusal(400, "invalid_request", explain(error)) from None
    tx.note("control", note=f"From the dashboard: {name}")
    return done


async def form(request: Request) -> Response:
    """What was typed being refused is an ordinary answer, which a browser should not log as a failed request."""
    runtime, name = runtime_of(request), request.path_params["name"]
    if name not in (*FORMS, "try-pattern"):
        raise Refusal(404, "not_found", "There is no such form")
    fields = Fields({key: value for key, value in (await fields_of(request)).items() if value})
    try:
        if name in FORMS:
            runtime.journal.flush()  # the form may move the clock
            operation = partial(_submit, name=name, fields=fields)
            done = await runtime.store.run(operation, request.path_params["workspace"])
        else:
            done = await try_pattern(fields)
    except Refusal as refusal:
        return JSONResponse({"problem": refusal.message}, headers=rendering.HEADERS)
    return JSONResponse(done._asdict(), headers=rendering.HEADERS)


async def snapshot(request: Request) -> Response:
    slug, exported = await runtime_of(request).store.run(
        lambda tx: (tx.workspace.slug, snapshots.export(tx)), request.path_params["workspace"]
    )
    saved_as = {"content-disposition": f'attachment; filename="{slug}.snapshot.json"'}
    return Response(dumps(exported), headers=rendering.HEADERS | saved_as, media_type="application/json")
