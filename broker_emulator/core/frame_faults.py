"""Passes a socket's frames by the workspace's faults. Each direction keeps its order, as on a real connection."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase

from broker_emulator.core import faults
from broker_emulator.core.errors import Refusal
from broker_emulator.core.faults import Direction, Fault
from broker_emulator.core.journal import TEXT_LIMIT
from broker_emulator.core.sockets import Socket
from broker_emulator.core.store import Store
from broker_emulator.core.tx import Tx
from broker_emulator.core.waiters import Waiter, Waiters
from relay_sdk.wire import codec, frames
from relay_sdk.wire.codec import Json

Forward = Callable[[str | None, str], None]
"""Takes a frame's type, if that is known, and its text."""


class Gates:
    """While the workspace has no fault on frames, each goes straight through."""

    def __init__(self, store: Store, waiters: Waiters, socket: Socket, forward: dict[Direction, Forward]) -> None:
        self.watched: list[str] = []
        self._store = store
        self._waiters = waiters
        self._socket = socket
        self._forward = forward
        self._queues: dict[Direction, deque[str]] = {"in": deque(), "out": deque()}
        self._workers: dict[Direction, asyncio.Task[None]] = {}
        self._unanswered: list[Json] = []
        """The frames whose answers are to be dropped."""
        self.cut = False
        """Nothing passes any more."""

    def put(self, direction: Direction, type: str | None, text: str) -> None:
        if not (self.watched or self._workers or self.cut):
            self._forward[direction](type, text)
        elif not self.cut and self._socket.has_room_for(len(text)):
            self._queues[direction].append(text)
            if direction not in self._workers:
                self._workers[direction] = asyncio.create_task(self._work(direction))

    async def close(self) -> None:
        """What the peer sent before it left still counts, unless a fault has cut it off."""
        try:
            if "in" in self._workers and not self.cut:
                await asyncio.wait([self._workers["in"]])
        finally:
            self.cut = True
            for worker in self._workers.values():
                worker.cancel()

    async def _work(self, direction: Direction) -> None:
        queue = self._queues[direction]
        try:
            while queue and not self.cut:
                self._socket.has_room_for(-len(queue[0]))
                await self._pass(direction, queue.popleft())
        except Refusal:
            self._disconnect()
        finally:
            del self._workers[direction]

    async def _pass(self, direction: Direction, text: str) -> None:
        frame = _parse(text)
        type = str(frame.get("type"))
        if asked := next((each for each in self._unanswered if _answers(frame, each)), None):
            self._unanswered.remove(asked)
            return
        if not any(fnmatchcase(type, glob) for glob in self.watched):
            self._forward[direction](type, text)
            return
        fault, held = await self._store.run(lambda tx: self._hit(tx, direction, type, text), self._socket.workspace_id)
        effect = fault and fault.effect
        if effect == "freeze":
            self.cut = True
            self._socket.freeze()
        if held is not None:
            await held
        if effect in ("disconnect", "freeze"):
            self._disconnect()
        elif fault is not None and effect == "error":
            refusal = fault.refusal()
            error = frames.error(str(frame.get("id", "fault")), refusal.code, refusal.message)
            self._forward["out"]("error", codec.dumps(error).decode())
        elif effect != "drop_request" and not self.cut:
            if effect == "drop_response":
                self._unanswered = [*self._unanswered[-1000:], frame]
            for _ in range(2 if effect == "duplicate" else 1):
                self._forward[direction](type, text)

    def _hit(self, tx: Tx, direction: Direction, type: str, text: str) -> tuple[Fault | None, Waiter | None]:
        socket = self._socket
        tx.expect(socket.epoch)
        if (hit := faults.hit_frame(tx, type, direction, socket.names)) is None:
            return None, None
        about = {"direction": direction, "peer": socket.peer, "frame": type[:TEXT_LIMIT], "body": text[:TEXT_LIMIT]}
        tx.note("fault", fault=hit.fault.effect, **about)
        seconds = hit.fault.hold_seconds
        return hit.fault, None if seconds is None else self._waiters.add(tx.workspace_id, hit.key, seconds)

    def _disconnect(self) -> None:
        self.cut = True
        self._socket.abort()


def _parse(text: str) -> Json:
    with suppress(ValueError):
        if isinstance(frame := codec.loads(text.encode()), dict):
            return frame
    return {}


def _answers(answer: Json, asked: Json) -> bool:
    match asked.get("type"), answer.get("type"):
        case "action.invoke", "action.result":
            return answer.get("invocation_id") == asked.get("invocation_id")
        case "deliver", "delivery.ack":
            return answer.get("agent") == asked.get("agent")
        case "ping", "pong":
            return True
        case str(type), "reply" | "error" if type in frames.CLIENT_FRAMES:
            return answer.get("id") == asked.get("id")
    return False
