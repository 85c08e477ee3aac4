"""An open WebSocket, as effects reach it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from starlette.types import Message, Receive, Send

from broker_emulator.core import budget

MAX_BACKLOG_BYTES = 64 * 1024 * 1024
"""A peer that falls this far behind is disconnected, so that it holds up nobody and memory stays bounded."""

BINARY = "(a binary frame)"
"""What arrives in place of one."""


class Backlogs:
    """What waits on all sockets together. Past the limit, the one that is furthest behind is cut off."""

    def __init__(self) -> None:
        self.total = 0
        self.sockets: set[Socket] = set()

    def enforce(self) -> None:
        if self.total > budget.MOST_WAITING_BYTES:
            for socket in self.sockets:
                socket.count_unwritten()
            while self.total > budget.MOST_WAITING_BYTES:
                max(self.sockets, key=lambda socket: socket.backlog).cut_off()


class Socket:
    def __init__(
        self, workspace_id: str, epoch: int, names: tuple[str, ...], transport: asyncio.Transport, backlogs: Backlogs
    ) -> None:
        """`names` are those that a fault may know the peer by. The journal uses the first."""
        self.workspace_id = workspace_id
        self.epoch = epoch
        self.names = names
        self.peer = names[0]
        self._transport = transport
        self._outbox: deque[Message] = deque()
        self.backlog = 0
        self._unwritten = 0
        self._backlogs = backlogs
        backlogs.sockets.add(self)
        self._over = False
        self._ready = asyncio.Event()
        self._frozen = False

    def has_room_for(self, size: int) -> bool:
        """Count what waits on this socket. Past a limit, it is cut off."""
        self._count(size)
        if self.backlog > MAX_BACKLOG_BYTES:
            self.cut_off()
        self._backlogs.enforce()
        return not self._over

    def count_unwritten(self) -> None:
        """What the peer has not let the transport write."""
        before, self._unwritten = self._unwritten, self._transport.get_write_buffer_size()
        self._count(self._unwritten - before)

    def cut_off(self) -> None:
        self.abort()
        self.release()

    def release(self) -> None:
        """It is done with, so nothing waits on it."""
        self._count(-self.backlog)
        self._backlogs.sockets.discard(self)
        self._outbox.clear()
        self._over = True

    def _count(self, size: int) -> None:
        if not self._over:
            self.backlog += size
            self._backlogs.total += size

    def send(self, text: str) -> None:
        if self.has_room_for(len(text)):
            self._outbox.append({"type": "websocket.send", "text": text})
            self._ready.set()

    def close(self, code: int, reason: str) -> None:
        """After the frames that are queued."""
        if self._frozen:
            self.abort()
        self._outbox.append({"type": "websocket.close", "code": code, "reason": reason})
        self._ready.set()

    def abort(self) -> None:
        self._transport.abort()

    def freeze(self) -> None:
        """As a dead link: not even a ping or a close is answered."""
        self._frozen = True
        if not self._transport.is_closing():
            self._transport.pause_reading()

    async def serve(self, receive: Receive, send: Send, on_frame: Callable[[str], None]) -> None:
        """Pass frames both ways until the socket closes."""
        with suppress(OSError):
            await send({"type": "websocket.accept"})
        writer = asyncio.create_task(self._write(send))
        try:
            while (message := await receive())["type"] != "websocket.disconnect":
                if self._frozen:  # uvicorn resumes reading whenever its queue is empty
                    self.freeze()
                elif message["type"] == "websocket.receive":
                    on_frame(BINARY if (text := message.get("text")) is None else text)
        finally:
            writer.cancel()

    async def _write(self, send: Send) -> None:
        # uvicorn raises OSError once the peer is gone, and RuntimeError once it has begun to close the socket itself.
        with suppress(OSError, RuntimeError):
            while await self._ready.wait():
                self._ready.clear()
                while self._outbox:
                    message = self._outbox.popleft()
                    await send(message)
                    self._count(-len(message.get("text", "")))
                self.count_unwritten()
