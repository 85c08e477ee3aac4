"""A blocking client for the control API."""

import ssl
from typing import Any

import httpx

from relay_sdk.fleet.http import REQUEST_SECONDS, unreachable, unwrap
from relay_sdk.wire.codec import Json

_PAGE = 10_000


class Control:
    def __init__(self, url: str, admin_token: str) -> None:
        self.url = url
        self._admin_token = admin_token
        self._client = httpx.Client(
            timeout=REQUEST_SECONDS,
            trust_env=False,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),  # the emulator speaks plain HTTP, so load no certificates
        )

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, path: str = "", body: Json | None = None, **params: str | int | None) -> Any:
        """`path` follows `/_emulator/workspaces`. Raises BrokerError or BrokerUnreachable."""
        query = {name: value for name, value in params.items() if value is not None}
        return self.request(method, f"/_emulator/workspaces{path}", self._admin_token, body, query)

    def request(self, method: str, path: str, token: str, body: Json | None = None, query: Json | None = None) -> Any:
        """For the routes that answer with bare JSON."""
        headers = {"authorization": f"Bearer {token}"}
        try:
            response = self._client.request(method, self.url + path, json=body, params=query, headers=headers)
        except httpx.RequestError as error:
            raise unreachable(self.url, error) from None
        if response.status_code in (200, 201, 202):
            return response.json()
        return unwrap(response.status_code, response.content, self.url)


class Faults:
    """A workspace's faults."""

    def __init__(self, control: Control, workspace_id: str) -> None:
        self._control = control
        self._path = f"/{workspace_id}/faults"

    def add(self, effect: str, **fields: object) -> str:
        """Gives its id: `add("drop_response", method="PUT", path="*/outcome", times=1)`."""
        return str(self._control.call("POST", self._path, {"effect": effect, **fields})["id"])

    def list(self) -> list[Json]:
        return list(self._control.call("GET", self._path)["faults"])

    def hits(self, id: str) -> int:
        return int({fault["id"]: fault["hits"] for fault in self.list()}[id])

    def remove(self, id: str) -> None:
        self._control.call("DELETE", f"{self._path}/{id}")

    def clear(self) -> None:
        self._control.call("DELETE", self._path)


class Clock:
    """A workspace's clock."""

    def __init__(self, control: Control, workspace_id: str) -> None:
        self._control = control
        self._path = f"/{workspace_id}/clock"

    def advance(self, seconds: float) -> None:
        """Everything that falls due has happened when this returns. Connected nodes stay online."""
        self._control.call("POST", self._path, {"advance_seconds": seconds})


class Journal:
    """A workspace's journal."""

    def __init__(self, control: Control, workspace_id: str) -> None:
        self._control = control
        self._path = f"/{workspace_id}/journal"

    def entries(self, *, after: int = 0, **fields: object) -> list[Json]:
        """The kept entries with these values, oldest first: `entries(kind="trigger", fired=False)`."""
        entries: list[Json] = []
        while len(page := self._control.call("GET", self._path, after=after, limit=_PAGE)["entries"]) == _PAGE:
            entries, after = entries + page, page[-1]["seq"]
        return [entry for entry in entries + page if all(entry.get(name) == value for name, value in fields.items())]


def describe(entry: Json) -> str:
    """A journal entry on one line."""
    if entry["kind"] == "frame":
        text = f"{'from' if entry['direction'] == 'in' else 'to'} {entry['peer']}: {entry['body']}"
    else:
        names = ("method", "path", "status", "peer", "trigger_id", "action", "fault", "code", "note", "invocation_id")
        text = " ".join(str(entry[name]) for name in names if entry.get(name) is not None)
    return " ".join([entry["at"][11:], f"{entry['kind']:<9}", *text.splitlines()])
