"""The dashboard's routes."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from broker_emulator.core.errors import Refusal
from broker_emulator.dashboard import device, entrance, rendering, serving, session, stream

Handler = Callable[[Request], Awaitable[Response]]

_STATIC = {"dashboard.css": "text/css", "dashboard.js": "text/javascript", "morph.js": "text/javascript"}
_STATIC |= {"theme.js": "text/javascript", "mark.svg": "image/svg+xml"}


def routes() -> list[BaseRoute]:
    return [
        Route("/", _explained(entrance.home)),
        Route("/sign-in", _explained(entrance.sign_in), methods=["POST"]),
        Route("/sign-out", _private(entrance.sign_out), methods=["POST"]),
        Route("/workspaces", _private(entrance.choose)),
        Route("/device", _explained(device.show)),
        Route("/device", _explained(device.submit), methods=["POST"]),
        Route("/static/{name}", _explained(_static)),
        Route("/w/{workspace}/events", _private(stream.changes)),
        Route("/w/{workspace}/snapshot", _private(serving.snapshot)),
        Route("/w/{workspace}/{name}", _private(serving.page)),
        Route("/w/{workspace}/{name}", _private(serving.form), methods=["POST"]),
    ]


async def _static(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _STATIC:
        raise Refusal(404, "not_found", "There is no such file")
    content = (Path(__file__).with_name("static") / name).read_bytes()
    return Response(content, headers=rendering.HEADERS, media_type=_STATIC[name])


def _private(handler: Handler) -> Handler:
    async def checked(request: Request) -> Response:
        session.require(request)
        return await handler(request)

    return _explained(checked)


def _explained(handler: Handler) -> Handler:
    """A refusal becomes a page, or for the script that sends forms, a `problem`."""

    async def answer(request: Request) -> Response:
        try:
            return await handler(request)
        except Refusal as refusal:
            if request.method == "POST" and "workspace" in request.path_params:
                return JSONResponse({"problem": refusal.message}, refusal.status, rendering.HEADERS)
            if refusal.status == 401:
                offered = request.method == "POST" or "token" in request.query_params
                return rendering.page("sign-in", 401, problem=refusal.message if offered else None)
            return rendering.page("refusal", refusal.status, refusal=refusal)

    return answer
