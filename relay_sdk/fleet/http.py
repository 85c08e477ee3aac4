"""HTTP calls to a broker."""

import asyncio
import ssl
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pydantic_core

from relay_sdk.fleet.errors import BrokerError, BrokerUnreachable, FleetError, is_passing
from relay_sdk.wire import codec
from relay_sdk.wire.names import EXTENSIONS_HEADER, HANDLER_UNAVAILABLE, is_loopback

if TYPE_CHECKING:  # imported on first use, which a program that only defines a node never reaches
    import httpx

REQUEST_SECONDS = 15.0
_IDLE_CLIENTS = 64


def path(*segments: str) -> str:
    """A `/v1` path. Each segment stays one segment, whatever it holds."""
    return "/v1/" + "/".join(quote(each, safe=":") if each.strip(".") else "%2E" * len(each) for each in segments)


def unwrap(status: int, body: bytes, source: str) -> Any:
    """The data in a broker's envelope. An answer without one came from something else, such as a proxy."""
    if status == 204:
        return None
    try:
        envelope = pydantic_core.from_json(body)
        if envelope.get("ok") is True:
            return envelope.get("data")
        error = BrokerError(envelope["error"]["code"], envelope["error"]["message"], status)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BrokerUnreachable(f"{source} answered HTTP {status}, but not as an Agent Relay broker does") from None
    raise error


def unreachable(url: str, error: Exception) -> BrokerUnreachable:
    advice = " Is `broker-emulator serve` running?" if is_loopback(url) else ""
    return BrokerUnreachable(f"Cannot reach the broker at {url}: {str(error) or type(error).__name__}.{advice}")


def unanswered(url: str, method: str, path: str, error: "httpx.RequestError") -> BrokerUnreachable:
    import httpx

    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return unreachable(url, error)
    cause, doubt = str(error) or type(error).__name__, "" if method == "GET" else " It may have taken effect."
    return BrokerUnreachable(f"No answer from {url} to {method} {path}: {cause.rstrip('.')}.{doubt}")


class Broker:
    def __init__(self, url: str) -> None:
        self.url = url
        self.extensions: frozenset[str] = frozenset()
        """What the broker has said that it offers beyond the hosted protocol."""
        self._has_answered = False
        # A client for each concurrent call: one shared pool is several times slower under load.
        self._idle: list[httpx.AsyncClient] = []
        self._tls: ssl.SSLContext | None = None

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def call(
        self,
        method: str,
        path: str,
        token: str | None,
        body: object = None,
        *,
        params: codec.Json | None = None,
        key: str | None = None,
        repeat_for: float = 0,
        timeout: float = REQUEST_SECONDS,
    ) -> Any:
        """With `repeat_for`, ride out a fault or a restart for that long. Give it only where a repeat is harmless.

        A broker that has never answered is not waited for.
        """
        headers = {"authorization": f"Bearer {token}"} if token else {}
        if key is not None:
            headers["idempotency-key"] = key
        content = None
        if body is not None:
            headers["content-type"] = "application/json"
            try:
                content = codec.encode(body)
            except ValueError as error:
                raise FleetError(f"The request was not sent: {error}") from None
        deadline, pause = time.monotonic() + repeat_for, 0.05
        while True:
            try:
                return await self._send(method, path, headers, content, params, timeout)
            except FleetError as error:
                refused = isinstance(error, BrokerError) and error.code == HANDLER_UNAVAILABLE
                if refused or not (is_passing(error) and self._has_answered and time.monotonic() + pause < deadline):
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1)

    async def _send(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        content: bytes | None,
        params: codec.Json | None,
        timeout: float,
    ) -> Any:
        import httpx

        client = self._idle.pop() if self._idle else self._new_client()
        request = httpx.Request(
            method,
            self.url + path,
            params=params,
            headers=headers,
            content=content,
            extensions={"timeout": httpx.Timeout(timeout).as_dict()},
        )
        try:
            response = await client.send(request)
        except httpx.RequestError as error:
            raise unanswered(self.url, method, path, error) from None
        finally:
            if len(self._idle) < _IDLE_CLIENTS:
                self._idle.append(client)
            else:
                await client.aclose()
        self._has_answered = True
        if path.startswith("/v1/") and response.is_success:
            self.extensions = frozenset(response.headers.get_list(EXTENSIONS_HEADER, split_commas=True))
        return unwrap(response.status_code, response.content, self.url)

    def _new_client(self) -> "httpx.AsyncClient":
        import httpx

        if self._tls is None:  # loading the trusted certificates is slow, so plain HTTP gets a context with none
            secure = self.url.startswith("https:")
            self._tls = httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return httpx.AsyncClient(verify=self._tls, trust_env=not is_loopback(self.url))
