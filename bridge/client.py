"""Requests to a CrewX server. Each gives a `Reply`, whatever happens, and what to do about it is decided elsewhere."""

import asyncio
import random
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Self, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from bridge.errors import BridgeError
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import is_loopback, mask_tokens

M = TypeVar("M", bound=BaseModel)

REQUEST_SECONDS = 15.0
LONGEST_PAUSE = 8.0
_LONGEST_RETRY_AFTER = 3600
_LARGEST_ANSWER = 32 * 1024 * 1024


@dataclass(frozen=True)
class Reply:
    status: int | None
    """None if no answer came."""
    data: Json | None = None
    """A successful answer's object. A page from an intermediary is not one, whatever its status."""
    code: str | None = None
    """Only a structured error has one."""
    message: str = ""
    fields: Json = field(default_factory=dict)
    retry_after: float | None = None

    def __str__(self) -> str:
        if self.status is None:
            return self.message
        said = f"{self.code}: {self.message}" if self.code else "not a CrewX answer"
        return mask_tokens(f"HTTP {self.status}, {said}"[:500])

    def read(self, model: type[M]) -> M | None:
        try:
            return None if self.data is None else model.model_validate(self.data)
        except ValidationError:
            return None


class Backoff:
    """Full jitter, under a ceiling that doubles up to 8 s."""

    def __init__(self) -> None:
        self._doublings = 0

    def reset(self) -> None:
        self._doublings = 0

    def next(self, least: float = 0.1, reply: Reply | None = None) -> float:
        self._doublings = min(self._doublings + 1, 20)
        pause = random.uniform(least, max(least, min(least * 2**self._doublings, LONGEST_PAUSE)))
        return max(pause, reply.retry_after or 0) if reply else pause


def checked_url(url: str, *, allow_http: bool) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
        httpx.URL(url.strip())
    except (ValueError, httpx.InvalidURL):
        usable = False
    if not usable:
        raise BridgeError(f"{url.rpartition('@')[2]!r} is not a server's URL. One looks like https://crewx.example.")
    if parts.scheme == "http" and not (allow_http or is_loopback(url.strip())):
        raise BridgeError(
            "Plain HTTP would expose this machine's token. Use https, or on a private network --allow-http."
        )
    return f"{parts.scheme}://{parts.netloc}{parts.path}".rstrip("/")


class Client:
    def __init__(self, url: str, token: str | None = None) -> None:
        if token is not None and not (token.isascii() and token.isprintable()):
            raise BridgeError("The token holds a character that no token has")
        headers = {"accept-encoding": "identity"} | ({"authorization": f"Bearer {token}"} if token else {})
        self._url = url
        try:
            # Loading the trusted certificates is slow and large, so plain HTTP gets a context with none.
            tls = httpx.create_ssl_context() if url.startswith("https:") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._http = httpx.AsyncClient(verify=tls, trust_env=not is_loopback(url), timeout=None, headers=headers)
        except (OSError, ImportError, ValueError, httpx.InvalidURL) as error:
            raise BridgeError(f"SSL_CERT_FILE or a proxy variable cannot be used: {error}") from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    @classmethod
    def once(
        cls, url: str, token: str, method: str, path: str, body: object = None, *, seconds: float = REQUEST_SECONDS
    ) -> Reply:
        """One blocking request."""

        async def call() -> Reply:
            async with cls(url, token) as client:
                return await client.call(method, path, body, seconds=seconds)

        return asyncio.run(call())

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        form: dict[str, str] | None = None,
        query: dict[str, int] | None = None,
        wait_ms: int = 0,
        seconds: float = REQUEST_SECONDS,
    ) -> Reply:
        if isinstance(body, BaseModel):
            body = body.model_dump(exclude_none=True)
        params = (query or {}) | ({"wait_ms": wait_ms} if wait_ms else {})
        request = self._http.stream(method, self._url + path, json=body, data=form, params=params)
        try:
            async with asyncio.timeout(seconds + wait_ms / 1000), request as response:
                content = bytearray()
                async for chunk in response.aiter_raw():
                    content += chunk
                    if len(content) > _LARGEST_ANSWER:
                        return Reply(None, message="The server's answer was too large")
        except (httpx.HTTPError, TimeoutError) as error:
            return Reply(None, message=f"No answer from {self._url}: {str(error) or type(error).__name__}")
        return _reply(response, content)


def _reply(response: httpx.Response, content: bytearray) -> Reply:
    status, wait, value = response.status_code, _seconds(response.headers.get("retry-after", "")), None
    with suppress(ValueError):
        value = from_json(content)
    match value:
        case {"error": {"code": str(code)} as error}:
            fields = error["fields"] if isinstance(error.get("fields"), dict) else {}
            return Reply(status, None, code, str(error.get("message", "")), fields, wait)
        case {"error": str(code), **rest}:  # as OAuth has it
            return Reply(status, None, code, str(rest.get("error_description", "")), {}, wait)
        case dict() if response.is_success:
            return Reply(status, value)
    return Reply(status, retry_after=wait)


def _seconds(retry_after: str) -> float | None:
    try:
        seconds = (
            int(retry_after)
            if retry_after.isdecimal()
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
