"""An open WebSocket, as effects reach it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from starlette.types import Message, Receive, Send

MAX_BACKLOG_BYTES = 64 * 1024 * 1024
"""A peer that falls this far behind is disconnected, so that it holds up nobody and memory stays bounded."""


class Socket:
    def __init__(self, workspace_id: str, peer: str) -> None:
        self.workspace_id = workspace_id
        self.peer = peer
        self._outbox: deque[Message] = deque()
        self._backlog = 0
        self._ready = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None

    def send(self, text: str) -> None:
        if self._backlog > MAX_BACKLOG_BYTES and self._reader is not None:
            self._reader.cancel()
            return
        self._backlog += len(text)
        self._outbox.append({"type": "websocket.send", "text": text})
        self._ready.set()

    def close(self, code: int, reason: str) -> None:
        self._outbox.append({"type": "websocket.close", "code": code, "reason": reason})
        self._ready.set()

    async def serve(self, receive: Receive, send: Send, on_frame: Callable[[str | None], None]) -> None:
        """Pass frames both ways until the socket closes. A binary frame arrives as None."""

        async def read() -> None:
            while (message := await receive())["type"] != "websocket.disconnect":
                if message["type"] == "websocket.receive":
                    on_frame(message.get("text"))

        with suppress(OSError):
            await send({"type": "websocket.accept"})
        async with asyncio.TaskGroup() as tasks:
            writer = tasks.create_task(self._write(send))
            self._reader = tasks.create_task(read())
            self._reader.add_done_callback(lambda _: writer.cancel())

    async def _write(self, send: Send) -> None:
        # uvicorn raises OSError once the peer is gone, and RuntimeError once it has begun to close the socket itself.
        with suppress(OSError, RuntimeError):
            while await self._ready.wait():
                self._ready.clear()
                while self._outbox:
                    message = self._outbox.popleft()
                    self._backlog -= len(message.get("text", ""))
                    await send(message)
