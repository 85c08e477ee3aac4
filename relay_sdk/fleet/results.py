"""A node's results, from the handler's return until no broker can ask for them again."""

import asyncio
import itertools
from collections import OrderedDict

from relay_sdk.wire.codec import encode
from relay_sdk.wire.names import HANDLER_UNAVAILABLE

KEPT_RESULTS = 10_000
KEPT_CHARACTERS = 32 * 1024 * 1024
_SENT_AGAIN = 256


class Results:
    """The hosted protocol does not acknowledge a result. So sent ones are kept: the latest go out again after a
    reconnect, and any of them answers an invocation that is delivered again. An unsent one is never dropped."""

    def __init__(self) -> None:
        self._unsent: OrderedDict[str, str] = OrderedDict()
        self._sent: OrderedDict[str, str] = OrderedDict()
        self._sent_characters = 0
        self._handed_back: set[str] = set()
        self._waiting = asyncio.Event()
        self.flushed = asyncio.Event()
        self.flushed.set()

    def add(self, invocation_id: str, **outcome: object) -> None:
        """Raises ValueError if the outcome cannot go in a frame."""
        frame = encode({"v": 1, "type": "action.result", "invocation_id": invocation_id, **outcome})
        self._queue(invocation_id, frame.decode())

    def hand_back(self, invocation_id: str) -> None:
        """Have the broker place the invocation elsewhere. This is not a result, so it is not kept."""
        self._handed_back.add(invocation_id)
        self.add(invocation_id, error=HANDLER_UNAVAILABLE)

    def repeat(self, invocation_id: str) -> bool:
        """Send the invocation's result again. False if there is none."""
        if (frame := self._sent.pop(invocation_id, None)) is not None:
            self._sent_characters -= len(frame)
            self._queue(invocation_id, frame)
        return invocation_id in self._unsent

    def repeat_latest(self) -> None:
        for invocation_id in list(itertools.islice(reversed(self._sent), _SENT_AGAIN))[::-1]:
            self.repeat(invocation_id)

    async def next(self) -> tuple[str, str]:
        """The oldest unsent result. It stays so until `mark_sent`."""
        while not self._unsent:
            self._waiting.clear()
            await self._waiting.wait()
        return next(iter(self._unsent.items()))

    def mark_sent(self, invocation_id: str) -> None:
        frame = self._unsent.pop(invocation_id)
        if invocation_id in self._handed_back:
            self._handed_back.remove(invocation_id)
        else:
            self._sent[invocation_id] = frame
            self._sent_characters += len(frame)
        while len(self._sent) > KEPT_RESULTS or self._sent_characters > KEPT_CHARACTERS:
            self._sent_characters -= len(self._sent.popitem(last=False)[1])
        if not self._unsent:
            self.flushed.set()

    def _queue(self, invocation_id: str, frame: str) -> None:
        self._unsent[invocation_id] = frame
        self.flushed.clear()
        self._waiting.set()
