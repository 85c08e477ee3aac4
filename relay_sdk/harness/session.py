"""A conversation with one harness, whichever way it is driven."""

import asyncio
import importlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import pydantic_core

from relay_sdk.harness.catalog import Harness
from relay_sdk.harness.child import MAX_LINE_BYTES, describe_exit
from relay_sdk.harness.environment import command_of, environment_for
from relay_sdk.harness.errors import HarnessError
from relay_sdk.harness.launch import LEVELS, Launch
from relay_sdk.harness.redaction import Redactor
from relay_sdk.harness.run_log import RunLog

_ONE_WORD = re.compile(r"\w[\w.:/@+=?\[\]-]{0,199}")
"""These reach argv, where they must not read as a flag."""
_HALF_A_PAIR = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
"""JavaScript writes one for an emoji that has been cut, and it is not valid Unicode."""
_KEPT_NOISE = 2000


def check_launch(launch: Launch) -> None:
    """Raises what can be known to be wrong without starting anything."""
    harness = launch.harness
    if launch.level not in LEVELS:
        raise HarnessError("invalid_setting", f"A permission level is one of {', '.join(LEVELS)}, not {launch.level!r}")
    name = harness.id if harness.driver == "native" else None
    if (name, launch.level) == ("pi", "standard"):
        remedy = "Use read_only, or full_access in a container or an account of its own."
        raise HarnessError("permission_unenforceable", f"Pi cannot be kept inside a folder, as `standard` is. {remedy}")
    if name == "pi" and launch.mcp_servers:
        raise HarnessError("invalid_setting", "Pi takes no MCP servers")
    if launch.settings.deny and name != "claude":
        raise HarnessError("permission_unenforceable", f"{harness.title} cannot enforce deny rules; only claude can")
    for what, value in (("model", launch.model), ("conversation id", launch.conversation_id)):
        if value is not None and not _ONE_WORD.fullmatch(value):
            raise HarnessError("invalid_setting", f"{value[:100]!r} is not a {what}, which is one word")


def check_machine(launch: Launch) -> None:
    """Raises if the harness or its folder is not there."""
    command_of(launch.harness, environment_for(launch.harness, launch.env))
    if not os.path.isdir(launch.folder):  # noqa: PTH112 (Path's can raise, with the path)
        raise HarnessError("start_failed", "The agent's folder does not exist")


def load_driver(harness: Harness) -> "type[Session]":
    """Importing the ACP library takes about a second, so call this in a thread."""
    module = f"native.{harness.id}" if harness.driver == "native" else "acp.driver"
    driver: type[Session] = importlib.import_module(f"relay_sdk.harness.{module}").Driver
    return driver


class Session(ABC):
    """`start`, then one `turn` at a time, then `close`. Every failure is a HarnessError.

    `scratch` is an owner-only folder outside the agent's, which the caller makes and removes.
    """

    proven_by_start: ClassVar[bool]
    """Whether `start` shows that the harness works. If not, only the first output of a turn does."""
    takes_mcp: ClassVar[bool] = True
    streams: ClassVar[bool] = True
    """Whether its output comes during a turn, and not only at the end."""

    def __init__(self, launch: Launch, scratch: Path, log: RunLog) -> None:
        from relay_sdk.harness.family import Family  # psutil is needed only from here on

        check_launch(launch)
        check_machine(launch)
        self.launch = launch
        self.conversation_id = launch.conversation_id
        self.lost: asyncio.Future[HarnessError] = asyncio.get_running_loop().create_future()
        """Set when the conversation cannot go on."""
        self._scratch = scratch
        self._log = log
        self._title = launch.harness.title
        env = environment_for(launch.harness, {**launch.env, **self._own_variables()})
        self._command = command_of(launch.harness, env)
        self.redactor = Redactor.for_launch(launch, env, scratch)
        self._family = Family(launch.folder, env, launch.mark)
        self._last_noise = ""
        self._instructed = False
        """Where instructions go in a prompt: whether a turn of this session has taken them."""

    async def start(self) -> None:
        try:
            async with asyncio.timeout(self.launch.start_seconds):
                await self._start()
        except TimeoutError:
            advice = "Run it by hand: it may be waiting for a sign-in or a first-run question."
            problem = f"{self._title} had not started after {self.launch.start_seconds:g} s. {advice}"
            raise HarnessError("start_timeout", problem + self._last_words()) from None

    async def turn(self, text: str, *, header: str, on_output: Callable[[], object] = lambda: None) -> str:
        """The answer to `text`. `header` says where that came from; `on_output` is called as the model produces."""
        self._last_noise = ""
        try:
            async with asyncio.timeout(self.launch.turn_seconds):
                answer = await self._turn(header, text, on_output)
        except TimeoutError:
            await self._interrupt()
            problem = f"{self._title} had not finished its turn after {self.launch.turn_seconds:g} s, and was stopped"
            raise HarnessError("turn_timeout", problem) from None
        self._instructed = True
        return self.redactor.answer(answer)

    async def close(self) -> list[int]:
        """Stop the harness and all that it started. Returns the ids of any processes that could not be stopped."""
        return await self._family.stop()

    @abstractmethod
    async def _start(self) -> None: ...

    @abstractmethod
    async def _turn(self, header: str, text: str, on_output: Callable[[], object]) -> str: ...

    @abstractmethod
    async def _interrupt(self) -> None:
        """End the turn that has been abandoned."""

    def _own_variables(self) -> dict[str, str]:
        return {}

    def _parse(self, line: bytes) -> dict[str, Any] | None:
        """A line of standard output as a JSON object. Anything else is noise."""
        text = _HALF_A_PAIR.sub(lambda found: found[1] or "\ufffd", line.decode(errors="replace"))
        try:
            if isinstance(value := pydantic_core.from_json(text), dict):
                return value
        except ValueError:
            pass
        self._noise(text)
        return None

    def _noise(self, text: str) -> None:
        if text := self.redactor.noise(text).strip():
            self._log.write(text)
            kept = f"{self._last_noise}\n{text}"
            # A path that lost its start could not be recognised, so the word at the cut goes too.
            self._last_noise = kept if len(kept) <= _KEPT_NOISE else re.sub(r"^\S*", "", kept[-_KEPT_NOISE:])

    def _last_words(self) -> str:
        return f" It last printed: {self._last_noise.strip()}" if self._last_noise.strip() else ""

    def _ended_early(self, status: int | None, when: str) -> HarnessError:
        if status is None:
            size = f"more than {MAX_LINE_BYTES // 2**20} MiB"
            return HarnessError("output_too_large", f"{self._title} printed {size} at once, and was stopped")
        return HarnessError("harness_exited", f"{self._title} {describe_exit(status)} {when}.{self._last_words()}")
