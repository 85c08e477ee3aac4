"""Puts the ASGI application together."""

from collections.abc import Iterable

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Router
from starlette.types import ASGIApp

from broker_emulator.control.routes import router as control
from broker_emulator.core.errors import Refusal
from broker_emulator.core.guard import Guard
from broker_emulator.core.http import error_envelope
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.serving import NotEmulated
from broker_emulator.core.tables import Workspace
from broker_emulator.crewx import service as crewx
from broker_emulator.crewx.sign_in_routes import router as sign_in
from broker_emulator.dashboard import routes as dashboard
from broker_emulator.relay import service as relay
from relay_sdk.wire.codec import Json, explain_all
from relay_sdk.wire.version import VERSION


def create_app(runtime: Runtime, *, admin_token: str, allowed_hosts: Iterable[str]) -> ASGIApp:
    app = FastAPI(
        openapi_url=None,
        exception_handlers={Refusal: _refused, RequestValidationError: _refused, HTTPException: _refused},
        # Off, so that an emulator inside a test run adds nothing to the telemetry of the program under test.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.runtime, app.state.admin_token = runtime, admin_token

    async def health() -> Json:
        await runtime.store.run(lambda tx: tx.find(Workspace))  # fails while the database is away
        return {"ok": True, "version": VERSION, "build": "relaylab"}

    app.add_api_route("/health", health)
    app.include_router(control)
    app.include_router(sign_in)
    app.router.routes += dashboard.routes()
    app.router.routes.append(Mount("", NotEmulated(runtime)))
    # The emulated routes need none of FastAPI's middleware, which would add a tenth to each.
    return Guard(Router([*relay.routes(runtime), *crewx.routes(runtime), Mount("", app)]), allowed_hosts)


async def _refused(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        error = Refusal(400, "invalid_request", explain_all(error.errors()))
    elif isinstance(error, HTTPException):
        error = Refusal(error.status_code, "invalid_request", error.detail)
    assert isinstance(error, Refusal)
    return JSONResponse(error_envelope(error), error.status)
