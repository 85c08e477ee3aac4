"""A blocking client for the control API."""

import os
import ssl
from typing import Any

import httpx

from relay_sdk.fleet import ConfigurationError, Connection, discovery
from relay_sdk.fleet.http import REQUEST_SECONDS, unanswered, unwrap
from relay_sdk.wire.codec import Json

ADMIN_TOKEN = "BROKER_EMULATOR_ADMIN_TOKEN"

_BULK_SECONDS = 600
"""A snapshot, a seed, a reset or a jump of the clock takes as long as the workspace is large."""


def locate(url: str, admin_token: str | None = None) -> tuple[str, str]:
    """A running emulator's URL and admin token: the one given, or the variable's, or the one that `serve` left here."""
    settings = Connection(url).resolve()
    local = discovery.find(settings.home, settings.url)
    if not (token := admin_token or os.environ.get(ADMIN_TOKEN, "").strip() or (local and local.admin_token)):
        raise ConfigurationError(f"No emulator of yours has been started at {settings.url}, so set {ADMIN_TOKEN}.")
    return settings.url, token


class Control:
    def __init__(self, url: str, admin_token: str) -> None:
        self.url = url
        self._admin_token = admin_token
        self._client = httpx.Client(
            trust_env=False,
            # Loading the trusted certificates is slow, so plain HTTP gets a context with none.
            verify=url.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, path: str = "", body: Json | None = None, **params: str | int | None) -> Any:
        """`path` follows `/_emulator/workspaces`. Raises BrokerError or BrokerUnreachable."""
        query = {name: value for name, value in params.items() if value is not None}
        seconds = REQUEST_SECONDS if method == "GET" else _BULK_SECONDS
        return self.request(method, f"/_emulator/workspaces{path}", self._admin_token, body, query, timeout=seconds)

    def read(self, path: str, query: Json) -> Any:
        """A GET whose parameters may have any names."""
        return self.request("GET", f"/_emulator/workspaces{path}", self._admin_token, None, query)

    def transfer(self, method: str, path: str, content: bytes | None = None) -> bytes:
        """The same, for a large document, which is not parsed here."""
        where = f"/_emulator/workspaces{path}"
        return self._send(method, where, self._admin_token, content=content, timeout=_BULK_SECONDS).content

    def request(
        self,
        method: str,
        path: str,
        token: str,
        body: Json | None = None,
        query: Json | None = None,
        *,
        timeout: float = REQUEST_SECONDS,
    ) -> Any:
        """For the routes that answer with bare JSON."""
        response = self._send(method, path, token, json=body, params=query, timeout=timeout)
        return response.json() if response.content else None

    def _send(self, method: str, path: str, token: str, **options: Any) -> httpx.Response:
        headers = {"authorization": f"Bearer {token}"}
        try:
            response = self._client.request(method, self.url + path, headers=headers, **options)
        except httpx.RequestError as error:
            raise unanswered(self.url, method, path, error) from None
        if not response.is_success:
            unwrap(response.status_code, response.content, self.url)
        return response
