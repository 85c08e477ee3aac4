"""What every request must pass: a limit on its size, and checks that keep web pages out.

A foreign Host means DNS rebinding, and a foreign Origin a cross-site request.
"""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from broker_emulator.core import budget
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import error_envelope, respond
from relay_sdk.wire.codec import MAX_BYTES

MAX_SNAPSHOT_BYTES = 256 * 1024 * 1024

_REMEDY = "To allow it, pass --allow-host or set BROKER_EMULATOR_ALLOW_HOSTS."


@lru_cache(maxsize=256)
def _host_name(authority: str) -> str | None:
    try:
        return urlsplit(f"//{authority}").hostname if "@" not in authority else None
    except ValueError:
        return None


@lru_cache(maxsize=256)
def _is_loopback(name: str | None) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name or "").is_loopback
    except ValueError:
        return False


def _limit(path: str) -> int:
    """The snapshot route checks the admin token before it reads."""
    return MAX_SNAPSHOT_BYTES if path.startswith("/_emulator/") and path.endswith("/snapshot") else MAX_BYTES


def _too_large(limit: int) -> Refusal:
    return Refusal(413, "payload_too_large", f"The body is larger than the limit of {limit:,} bytes")


class _Upload:
    """Reads a body that is large, or does not state its length."""

    def __init__(self, receive: Receive, limit: int, guard: "Guard") -> None:
        self.size = 0
        self._receive = receive
        self._limit = limit
        self._guard = guard

    async def __call__(self) -> Message:
        message = await self._receive()
        self.size += len(message.get("body", b""))
        self._guard.uploading += len(message.get("body", b""))
        if self.size > self._limit:
            raise _too_large(self._limit)
        crowded = self._guard.uploading > budget.MOST_WAITING_BYTES and self.size > budget.SMALL_BODY_BYTES
        if crowded and self._limit == MAX_BYTES:
            raise Refusal(503, "overloaded", "Too many large requests are under way. Try again shortly.")
        return message


class Guard:
    def __init__(self, app: ASGIApp, allowed_hosts: Iterable[str]) -> None:
        self._app = app
        self.uploading = 0
        self._allowed = {_host_name(host) or host for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = scope["header_map"] = dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1")
        origin = headers.get(b"origin", b"").decode("latin-1")
        limit = _limit(scope["raw_path"].decode("latin-1"))
        if not self._allows(host):
            refusal = Refusal(403, "host_not_allowed", f"The Host {host!r} is not this emulator's. {_REMEDY}")
        elif origin and not self._allows_origin(origin, host, scope["path"]):
            refusal = Refusal(403, "origin_not_allowed", f"Requests from the Origin {origin!r} are refused. {_REMEDY}")
        elif (length := int(headers.get(b"content-length", 0))) > limit:
            refusal = _too_large(limit)
        else:
            # Route on the path as it was sent, so that a name may hold an encoded slash. Routes decode their parts.
            scope["path"] = scope["raw_path"].decode("latin-1")
            # For `hang_up`. Not `send` itself, which holds the scope: that cycle would keep every request alive.
            scope["transport"] = send.__self__.transport  # type: ignore[attr-defined]
            if length <= budget.SMALL_BODY_BYTES and b"transfer-encoding" not in headers:
                await self._app(scope, receive, send)
                return
            upload = _Upload(receive, limit, self)
            try:
                await self._app(scope, upload, send)
            finally:
                self.uploading -= upload.size
            return
        await respond(scope, send, refusal.status, error_envelope(refusal))

    def _allows(self, authority: str) -> bool:
        name = _host_name(authority)
        return _is_loopback(name) or name in self._allowed

    def _allows_origin(self, origin: str, host: str, path: str) -> bool:
        """A page on another local port may use the Relay API. The control API takes only its own origin."""
        authority = origin.partition("://")[2]
        return authority == host or (path.startswith("/v1/") and self._allows(authority))
