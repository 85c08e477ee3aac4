"""The page on which a device's sign-in to CrewX is approved."""

from starlette.requests import Request
from starlette.responses import Response

from broker_emulator.core import workspaces
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import sign_in
from broker_emulator.crewx.sign_in_routes import decide, fields_of
from broker_emulator.dashboard import rendering, session
from broker_emulator.dashboard.serving import runtime_of
from relay_sdk.wire.codec import Json


async def _page(request: Request, fields: dict[str, str], status: int = 200, problem: str | None = None) -> Response:
    code, signed_in = fields.get("user_code", ""), session.is_signed_in(request)

    def read(tx: Tx) -> Json:
        waiting = sign_in.pending(tx, code)
        choices = sorted(tx.run(workspaces.EVERY), key=lambda each: not each.is_default) if signed_in else []
        return {"client": waiting and waiting.client, "workspaces": choices}

    values = await runtime_of(request).store.run(read)
    values |= {"user_code": code[:20], "chosen": fields.get("workspace"), "problem": problem}
    return rendering.page("device", status, **values)


async def show(request: Request) -> Response:
    return await _page(request, dict(request.query_params))


async def submit(request: Request) -> Response:
    """With no token, a browser that is signed in to the dashboard acts as the admin token would."""
    fields = await fields_of(request)
    try:
        if not (token := fields.get("token", "").strip()):
            session.require(request)
            token = request.app.state.admin_token
        user = await decide(request, fields, token)
    except Refusal as refusal:
        problem = "That is not a user's token, or the admin token" if refusal.status == 401 else refusal.message
        return await _page(request, fields, refusal.status, problem)
    return rendering.page("device-decided", user=user, denied=fields.get("decision") == "deny")
