"""One running emulator: its store, and everything that effects act on."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from broker_emulator.core.database import Database
from broker_emulator.core.effects import Alarm, Close, Effect, Evict, Note, Nudge, Send, Wake, Watch
from broker_emulator.core.errors import Refusal
from broker_emulator.core.frame_faults import Forward, Gates
from broker_emulator.core.journal import TEXT_LIMIT, Journal
from broker_emulator.core.sockets import Backlogs, Socket
from broker_emulator.core.store import Store
from broker_emulator.core.tx import Tx
from broker_emulator.core.waiters import Waiters
from relay_sdk.wire.codec import Json, dumps


class Runtime:
    """`sweep` is the operation that applies whatever is due in a workspace and asks for the next alarm."""

    def __init__(self, database: Database, sweep: Callable[[Tx], None]) -> None:
        self.store = Store(database, self.release)
        self.waiters = Waiters()
        self.journal = Journal(self.store, self.waiters)
        self.sockets: dict[str, tuple[Socket, Gates]] = {}
        self.backlog = Backlogs()
        self.nudges: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._sweep = sweep
        self._alarms: dict[str, tuple[float, asyncio.TimerHandle]] = {}

    def attach(self, connection_id: str, socket: Socket, received: Forward) -> Gates:
        """Effects reach the socket until `detach`."""

        def send(type: str | None, text: str) -> None:
            socket.send(text)
            self.record_frame(socket, "out", type, text)

        gates = Gates(self.store, self.waiters, socket, {"in": received, "out": send})
        self.sockets[connection_id] = (socket, gates)
        return gates

    def detach(self, connection_id: str) -> None:
        if attached := self.sockets.pop(connection_id, None):
            attached[0].release()

    def send(self, connection_id: str, frame: Json) -> None:
        if attached := self.sockets.get(connection_id):
            attached[1].put("out", frame["type"], dumps(frame).decode())

    def record_frame(self, socket: Socket, direction: str, kind: str | None, text: str) -> None:
        entry = {"kind": "frame", "direction": direction, "peer": socket.peer, "frame": kind, "body": text[:TEXT_LIMIT]}
        self.journal.add(socket.workspace_id, entry)

    def let_go(self) -> None:
        """Of every socket and held request."""
        self.waiters.wake_all()
        for socket, gates in self.sockets.values():
            gates.cut = True
            socket.abort()

    def close(self) -> None:
        for _, timer in self._alarms.values():
            timer.cancel()
        self.store.commit()
        self.journal.flush()
        self.store.commit()

    def release(self, workspace_id: str, effects: list[Effect]) -> None:
        for effect in effects:
            match effect:
                case Send(connection_id, frame):
                    self.send(connection_id, frame)
                case Wake(key, answer):
                    self.waiters.wake(workspace_id, key, answer)
                case Note(entry):
                    self.journal.add(workspace_id, entry)
                case Alarm(at):
                    self._set_alarm(workspace_id, at)
                case Nudge(worker):
                    self.nudges[worker].set()
                case Close(connection_id, code, reason):
                    if attached := self.sockets.get(connection_id):
                        attached[0].close(code, reason)
                case Watch(frames):
                    for _, gates in self._sockets_of(workspace_id):
                        gates.watched = frames
                case Evict(code, reason):
                    self._clear_alarm(workspace_id)
                    self.journal.forget_unsaved(workspace_id)
                    self.waiters.wake_all(workspace_id)
                    for socket, gates in self._sockets_of(workspace_id):
                        gates.cut = True
                        socket.close(code, reason)

    def _sockets_of(self, workspace_id: str) -> list[tuple[Socket, Gates]]:
        return [attached for attached in self.sockets.values() if attached[0].workspace_id == workspace_id]

    def _set_alarm(self, workspace_id: str, at: float) -> None:
        if workspace_id not in self._alarms or at < self._alarms[workspace_id][0]:
            self._clear_alarm(workspace_id)
            timer = asyncio.get_running_loop().call_later(max(at - time.time(), 0) + 0.002, self._ring, workspace_id)
            self._alarms[workspace_id] = (at, timer)

    def _clear_alarm(self, workspace_id: str) -> None:
        if alarm := self._alarms.pop(workspace_id, None):
            alarm[1].cancel()

    def _ring(self, workspace_id: str) -> None:
        del self._alarms[workspace_id]
        self.store.submit(self._sweep, workspace_id, partial(self._swept, workspace_id))

    def _swept(self, workspace_id: str, _: None, refusal: Refusal | None) -> None:
        if refusal is not None and refusal.status == 500:  # it set no next alarm, so try again
            self._set_alarm(workspace_id, time.time() + 5)
