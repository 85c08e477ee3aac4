"""The device flow's routes. They have the RFC's forms and errors, unlike the other routes."""

import hmac
from collections.abc import Callable
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from bridge.protocol import DEVICE_GRANT
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import bearer
from broker_emulator.core.serving import decode
from broker_emulator.core.store import Store
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import sign_in
from broker_emulator.crewx.face import CrewxFace
from relay_sdk.wire.codec import Json

router = APIRouter()

_PRIVATE = {"cache-control": "no-store"}


def _store(request: Request) -> Store:
    store: Store = request.app.state.runtime.store
    return store


async def fields_of(request: Request) -> dict[str, str]:
    """From a form or from JSON."""
    body = await request.body()
    if request.headers.get("content-type", "").startswith("application/json"):
        return {name: value for name, value in decode(body).items() if isinstance(value, str)}
    return dict(parse_qsl(body.decode(errors="replace")))


async def _oauth(request: Request, operation: Callable[[Tx, dict[str, str]], Json]) -> JSONResponse:
    try:
        fields = await fields_of(request)
        return JSONResponse(await _store(request).run(lambda tx: operation(tx, fields)), headers=_PRIVATE)
    except Refusal as refusal:
        return JSONResponse({"error": refusal.code, "error_description": refusal.message}, refusal.status, _PRIVATE)


@router.post("/api/auth/device/code")
async def begin(request: Request) -> JSONResponse:
    def operation(tx: Tx, fields: dict[str, str]) -> Json:
        page = f"{request.base_url}device"  # by the name that the client used, so that it works for that client
        begun = sign_in.begin(tx, fields.get("device_name") or fields.get("client_id") or "A device")
        return begun | {"verification_uri": page, "verification_uri_complete": f"{page}?user_code={begun['user_code']}"}

    return await _oauth(request, operation)


@router.post("/api/auth/device/token")
async def redeem(request: Request) -> JSONResponse:
    def operation(tx: Tx, fields: dict[str, str]) -> Json:
        if not fields.keys() >= {"grant_type", "device_code"}:
            raise Refusal(400, "invalid_request", "Send grant_type and device_code")
        if fields["grant_type"] != DEVICE_GRANT:
            raise Refusal(400, "unsupported_grant_type", f"grant_type must be {DEVICE_GRANT}")
        return sign_in.redeem(tx, fields["device_code"])

    return await _oauth(request, operation)


async def decide(request: Request, fields: dict[str, str], token: str) -> str:
    is_admin = hmac.compare_digest(token.encode(), request.app.state.admin_token.encode())
    if (decision := fields.get("decision", "approve")) not in ("approve", "deny"):
        raise Refusal(400, "invalid_request", "decision is approve or deny")
    code, slug = fields.get("user_code", ""), fields.get("workspace", "")
    return await _store(request).run(
        lambda tx: sign_in.decide(tx, code, None if is_admin else token, slug, approve=decision == "approve")
    )


@router.post("/api/auth/device/approve")
async def approve(request: Request) -> JSONResponse:
    try:
        user = await decide(request, await fields_of(request), bearer(request.scope["header_map"]) or "")
    except Refusal as refusal:
        return JSONResponse(CrewxFace().failure(refusal), refusal.status)
    return JSONResponse({"user": user})
