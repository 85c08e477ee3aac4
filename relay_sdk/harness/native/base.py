"""What the native drivers share: a version probe, and then a process for each turn."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from relay_sdk.harness.errors import HarnessError, signed_out
from relay_sdk.harness.probes import PROBE_SECONDS
from relay_sdk.harness.session import Session

_SIGNED_OUT = re.compile(r"\b401\b|not logged in|no api key|authentication (failed|source)", re.IGNORECASE)
"""None of the four gives a code for this in every case."""
_FORGOTTEN = re.compile(r"no (conversation|rollout) found", re.IGNORECASE)


@dataclass
class Turn:
    """What a turn's output has shown so far."""

    on_output: Callable[[], object]
    finished: bool = False
    answer: str = ""
    error: str | None = None
    conversation_id: str | None = None
    document: bytearray = field(default_factory=bytearray)
    """For a harness whose output is not a line for each event."""


class NativeSession(Session):
    proven_by_start = False
    takes_instructions: ClassVar[bool] = True
    """Whether it can be given standing text out of argv. If not, that text leads the first prompt."""

    @abstractmethod
    def _arguments(self, prompt: str) -> list[str]:
        """The prompt also goes to standard input. It must not be among these."""

    @abstractmethod
    def _read(self, turn: Turn, event: dict[str, Any]) -> None: ...

    def _read_line(self, turn: Turn, line: bytes) -> None:
        if event := self._parse(line):
            try:
                self._read(turn, event)
            except (LookupError, TypeError, AttributeError):  # a shape from another version
                self._noise(f"An event was not understood: {event.get('type')}")

    def _conclude(self, turn: Turn) -> None:
        """The process has ended."""

    async def _start(self) -> None:
        try:
            status, text = await asyncio.wait_for(self._family.output_of([*self._command, "--version"]), PROBE_SECONDS)
        except TimeoutError:
            problem = f"{self._title} had not printed its version after {PROBE_SECONDS} s. Run it by hand to see why."
            raise HarnessError("start_timeout", problem) from None
        self._noise(text)
        if status != 0:
            raise self._ended_early(status, "when asked for its version")

    async def _turn(self, header: str, text: str, on_output: Callable[[], object]) -> str:
        leads = not self.takes_instructions and not self._instructed
        prompt = "\n\n".join(filter(None, [self.launch.instructions if leads else "", header, text]))
        turn = Turn(on_output)
        argv = [*self._command, *self._arguments(prompt)]
        child = self._family.start(argv, lambda line: self._read_line(turn, line), self._noise)
        child.write(prompt.encode(), last=True)
        try:
            status = await asyncio.shield(child.ended)
        finally:
            asked_for, self.conversation_id = self.conversation_id, turn.conversation_id or self.conversation_id
        if status is None:
            await self._interrupt()
            raise self._ended_early(None, "")
        self._conclude(turn)
        if turn.error is not None or status != 0 or not turn.finished:
            raise self._failure(turn, status)
        if asked_for not in (None, self.conversation_id):  # codex does this, without a word, for an unknown id
            self._instructed = False
            raise HarnessError("conversation_lost", f"{self._title} began a new conversation in place of {asked_for}")
        return turn.answer

    def _failure(self, turn: Turn, status: int) -> HarnessError:
        if _SIGNED_OUT.search(said := turn.error or self._last_noise.strip()):
            return signed_out(self._title, said)
        if self.conversation_id is not None and _FORGOTTEN.search(said):
            self.conversation_id, self._instructed = None, False
            return HarnessError(
                "conversation_lost", f"{self._title} has lost the conversation. The next turn starts anew."
            )
        if turn.error is not None:
            return HarnessError("turn_failed", f"{self._title} failed: {turn.error}")
        return self._ended_early(status, "before it had finished its turn")

    async def _interrupt(self) -> None:
        await self._family.stop()
