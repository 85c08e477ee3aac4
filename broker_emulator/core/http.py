"""The little of HTTP that every route shares."""

from collections.abc import Iterable

from starlette.types import Receive, Scope, Send

from broker_emulator.core.errors import Refusal
from relay_sdk.wire.codec import Json, dumps

Headers = dict[bytes, bytes]


def bearer(headers: Headers) -> str | None:
    scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


def error_envelope(refusal: Refusal) -> Json:
    return {"ok": False, "error": {"code": refusal.code, "message": refusal.message}}


async def read_body(receive: Receive) -> bytes:
    chunks = []
    while (message := await receive())["type"] != "http.disconnect":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    raise Refusal(400, "invalid_request", "The connection closed before the whole body had arrived")


async def hang_up(scope: Scope, receive: Receive) -> None:
    """Close the connection with no answer. ASGI has no way to, so this reaches uvicorn's transport."""
    scope["transport"].abort()
    while (await receive())["type"] != "http.disconnect":
        pass


async def respond(
    scope: Scope, send: Send, status: int, payload: object, headers: Iterable[tuple[bytes, bytes]] = ()
) -> None:
    """Answer with JSON, or with bytes as HTML. On a WebSocket upgrade this denies it, with a real status."""
    raw = isinstance(payload, bytes)
    body = b"" if status in (204, 304) else payload if isinstance(payload, bytes) else dumps(payload)
    sent = [(b"content-type", b"text/html" if raw else b"application/json")] if body else []
    sent += [] if status in (204, 304) else [(b"content-length", b"%d" % len(body))]
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    await send({"type": f"{kind}.start", "status": status, "headers": [*sent, *headers]})
    await send({"type": f"{kind}.body", "body": body})
