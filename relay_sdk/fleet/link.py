"""One provider socket, from connecting until it closes."""

import asyncio
import inspect
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pydantic_core
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from relay_sdk.fleet import http
from relay_sdk.fleet.errors import BrokerError, BrokerUnreachable
from relay_sdk.fleet.results import Results
from relay_sdk.wire.codec import MAX_BYTES, Json, dumps
from relay_sdk.wire.names import is_loopback

_EVICTIONS = {
    "superseded": "Another process has taken over as this provider",
    "provider removed": "The provider was removed from its node",
    "node deleted": "The node was deleted",
}
"""Close reasons after which a reconnect would undo what somebody meant to do."""


class Link:
    """Raises BrokerUnreachable when the socket is lost, and BrokerError when the broker refuses it."""

    def __init__(self, socket: ClientConnection, on_frame: Callable[[Json], None]) -> None:
        self._socket = socket
        self._on_frame = on_frame
        self._pending: dict[str, asyncio.Future[Json | None]] = {}
        self._closed = False

    @classmethod
    async def open(cls, url: str, token: str, *, ping_seconds: float, on_frame: Callable[[Json], None]) -> "Link":
        # From version 15, websockets follows proxy variables unless it is told not to.
        direct: Any = {"proxy": None} if is_loopback(url) and "proxy" in inspect.signature(connect).parameters else {}
        try:
            socket = await connect(
                "ws" + url.removeprefix("http") + http.path("node", "ws"),
                additional_headers={"Authorization": f"Bearer {token}"},
                compression=None,
                max_size=MAX_BYTES * 8,
                ping_interval=ping_seconds,
                ping_timeout=max(ping_seconds, 2),  # a busy machine can pause for longer than a short heartbeat
                open_timeout=min(ping_seconds * 4 + 1, http.REQUEST_SECONDS),
                close_timeout=min(ping_seconds, 2),
                **direct,
            )
        except InvalidStatus as error:
            http.unwrap(error.response.status_code, bytes(error.response.body or b""), url)
            raise http.unreachable(url, error) from None
        except (OSError, WebSocketException) as error:
            raise http.unreachable(url, error) from None
        return cls(socket, on_frame)

    async def close(self) -> None:
        self._closed = True
        while self._pending:
            self._pending.popitem()[1].set_result(None)
        try:
            await self._socket.close()
        finally:
            self._socket.transport.abort()

    async def send(self, frame: Json) -> None:
        """If the socket has closed, it is `read` that says so."""
        with suppress(ConnectionClosed):
            await self._socket.send(dumps({"v": 1, **frame}).decode())

    async def request(self, frame: Json) -> Any:
        """Send a frame and wait for its answer, which `read` must be running to get."""
        frame_id, answer = uuid.uuid4().hex, None
        if not self._closed:
            answered = self._pending[frame_id] = asyncio.get_running_loop().create_future()
            try:
                await self.send({"id": frame_id, **frame})
                await asyncio.wait([answered], timeout=http.REQUEST_SECONDS)
            finally:
                self._pending.pop(frame_id, None)
            answer = answered.result() if answered.done() else None
        if answer is None:
            raise BrokerUnreachable(f"The broker did not answer {frame['type']}")
        if answer.get("type") == "error":
            raise BrokerError(str(answer.get("code")), str(answer.get("message")))
        return answer.get("data") or {}

    async def read(self) -> None:
        while True:
            frame = await self._receive()
            frame_id = str(frame.get("id"))
            if frame_id not in self._pending and frame.get("code") == "invalid_message":
                # Hosted refuses a frame that it cannot parse under an id of its own.
                frame_id = next(iter(self._pending), frame_id)
            if answered := self._pending.pop(frame_id, None):
                answered.set_result(frame)
            else:
                self._on_frame(frame)

    async def write(self, results: Results) -> None:
        with suppress(ConnectionClosed):
            while True:
                invocation_id, frame = await results.next()
                await self._socket.send(frame)
                results.mark_sent(invocation_id)

    async def _receive(self) -> Json:
        while True:
            try:
                data = await self._socket.recv(decode=False)
            except ConnectionClosed as closed:
                if closed.rcvd is not None and closed.rcvd.reason in _EVICTIONS:
                    raise BrokerError(closed.rcvd.reason.replace(" ", "_"), _EVICTIONS[closed.rcvd.reason]) from None
                cause = closed.rcvd and closed.rcvd.reason
                raise BrokerUnreachable(f"The connection to the broker was lost: {cause or closed}") from None
            with suppress(ValueError):
                if isinstance(frame := pydantic_core.from_json(data), dict):
                    return frame
