"""A runner's traffic with the server: messages in, and events out through the outbox."""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncIterator
from typing import Literal

from bridge.client import Backoff, Client, Reply
from bridge.protocol import Event, Events, Inbox, Message
from bridge.state.outbox import Outbox
from relay_sdk.harness import RunLog

_PART_CHARACTERS = 200_000
_HOLD_MS = 25_000


class RunInactive(Exception):
    """The server has ended this run."""


class Mail:
    def __init__(self, client: Client, outbox: Outbox, log: RunLog) -> None:
        self.outbox = outbox
        self._client = client
        self._log = log
        self._added = asyncio.Event()
        self._sent = asyncio.Event()
        self._arrived: asyncio.Queue[Message] = asyncio.Queue()
        self._seen = 0
        self._last_problem = ""

    def post(self, kind: Literal["message", "error", "lifecycle"], text: str, in_reply_to: str | None = None) -> None:
        """Once this returns, the event is on disk."""
        parts = [text[at : at + _PART_CHARACTERS] for at in range(0, len(text) or 1, _PART_CHARACTERS)]
        self.outbox.add([Event(id=uuid.uuid4().hex, kind=kind, text=part, in_reply_to=in_reply_to) for part in parts])
        self._added.set()

    def give_up_on(self, message_id: str, why: str) -> None:
        """Its id comes from the message's, so that it is shown once however often it is said."""
        id = f"unanswered-{hashlib.sha256(message_id.encode()).hexdigest()[:32]}"
        self.outbox.add([Event(id=id, kind="error", text=f"{why} It has not been run again.", in_reply_to=message_id)])
        self._added.set()

    async def call(self, method: str, path: str, body: object = None, *, wait_ms: int = 0, **query: int) -> Reply:
        reply = await self._client.call(method, f"/api/agent/{path}", body, query=query, wait_ms=wait_ms)
        if reply.code == "run_inactive":
            raise RunInactive
        if reply.data is None and str(reply) != self._last_problem:
            self._log.write(f"{method} {path}: {reply}")
        self._last_problem = "" if reply.data is not None else str(reply)
        return reply

    async def flush(self) -> None:
        """One event at a time, so that a rejection is known to be that event's."""
        backoff = Backoff()
        while event := self.outbox.oldest():
            reply = await self.call("POST", "events", Events(events=[event]))
            acknowledged = (reply.data or {}).get("acknowledged")
            if isinstance(acknowledged, list) and event.id in acknowledged:
                self.outbox.remove(event)
                backoff.reset()
            elif reply.status == 413 or (reply.code is not None and reply.status in (400, 403, 409, 422)):
                self.outbox.set_aside(event, str(reply))
                if event.kind == "message" and event.in_reply_to:
                    self.give_up_on(event.in_reply_to, "The server rejected the answer, which is kept on the machine.")
            else:
                await asyncio.sleep(backoff.next(reply=reply))
            self._sent.set()

    async def keep_sending(self) -> None:
        while True:
            self._added.clear()
            await self.flush()
            await self._added.wait()

    async def fetch(self, wait_ms: int = 0) -> None:
        """Asks until the server has answered."""
        backoff = Backoff()
        while True:
            reply = await self.call("GET", "inbox", after=self._seen, wait_ms=wait_ms)
            if (inbox := reply.read(Inbox)) is not None:
                break
            await asyncio.sleep(backoff.next(reply=reply))
        for message in inbox.messages:
            if message.seq > self._seen:
                self._seen = message.seq
                self._arrived.put_nowait(message)

    async def keep_fetching(self) -> None:
        """Also during a turn, which is how the end of the run is noticed."""
        while True:
            seen = self._seen
            if self._arrived.qsize() < 20:
                await self.fetch(_HOLD_MS)
            if seen == self._seen:
                await asyncio.sleep(0.1)

    async def messages(self) -> AsyncIterator[Message]:
        """Those that the agent has not been given before. A full outbox pauses them."""
        while True:
            message = await self._arrived.get()
            while self.outbox.is_full():
                self._sent.clear()
                await self._sent.wait()
            if self.outbox.take(message.id):
                yield message
            else:
                self.give_up_on(message.id, "The turn for this message was interrupted.")
