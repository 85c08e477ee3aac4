"""What the broker's two WebSocket routes share: the token check before the upgrade, and the socket's lifetime."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar

from starlette.types import Receive, Scope, Send

from broker_emulator.core import budget, faults
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import bearer, error_envelope, respond
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.serving import query_of
from broker_emulator.core.sockets import Socket
from broker_emulator.core.tx import Tx
from broker_emulator.relay.auth import Caller, authenticate


class Connection(ABC):
    """One socket. A subclass says what opening it, each frame, and closing it do."""

    who: ClassVar[str]
    scope: ClassVar[str | None] = None

    id: str
    socket: Socket

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    @abstractmethod
    def opened(self, tx: Tx, caller: Caller) -> None: ...

    @abstractmethod
    def received(self, text: str) -> None:
        """Called for each frame, in order."""

    @abstractmethod
    def closed(self, tx: Tx) -> None: ...

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = query_of(scope).get("token") or bearer(scope["header_map"])

        def admit(tx: Tx) -> None:
            caller = authenticate(tx, token, self.who, self.scope)
            if len(self.runtime.sockets) >= budget.MOST_SOCKETS:
                raise Refusal(
                    503, "too_many_sockets", f"The emulator has {budget.MOST_SOCKETS:,} open, which is its limit"
                )
            self.id = tx.new_id()
            self.opened(tx, caller)
            self.socket = Socket(
                tx.workspace_id, tx.workspace.epoch, caller.names, scope["transport"], self.runtime.backlog
            )
            self._gates = self.runtime.attach(self.id, self.socket, lambda _, text: self.received(text))
            self._gates.watched = faults.on_frames(tx)
            tx.note("socket", path=scope["path"], peer=self.socket.peer, note="opened")

        def leave(tx: Tx) -> None:
            tx.expect(self.socket.epoch)
            self.closed(tx)
            tx.note("socket", path=scope["path"], peer=self.socket.peer, note="closed")

        try:
            await self.runtime.store.run(admit)
        except Refusal as refusal:
            self.runtime.detach(getattr(self, "id", ""))
            if refusal.status < 500:  # the official broker enrolls again on a 401, and on nothing else
                refusal = Refusal(401, "invalid_token" if token else "unauthorized", refusal.message)
            await respond(scope, send, refusal.status, error_envelope(refusal))
            return
        try:
            await self.socket.serve(receive, send, partial(self._gates.put, "in", None))
            await self._gates.close()
        finally:
            self.runtime.detach(self.id)
            with suppress(Refusal):  # the workspace may be gone
                await asyncio.shield(self.runtime.store.run(leave, self.socket.workspace_id))


class Upgraded:
    """An ASGI application that makes a connection for each socket."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._connect().serve(scope, receive, send)
