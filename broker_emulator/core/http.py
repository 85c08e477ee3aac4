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


async def respond(
    scope: Scope, send: Send, status: int, payload: object, headers: Iterable[tuple[bytes, bytes]] = ()
) -> None:
    """Answer with JSON. On a WebSocket upgrade this denies it, with a real status in place of the usual 403."""
    body = b"" if status == 204 else dumps(payload)
    sent = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))] if body else []
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    await send({"type": f"{kind}.start", "status": status, "headers": [*sent, *headers]})
    await send({"type": f"{kind}.body", "body": body})
