"""Starts a run's processes, and stops them with all that they started."""

import asyncio
import os
import secrets
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from relay_sdk.harness.child import Child

GRACE_SECONDS = 3
MARK = "RELAYLAB_RUN"
_KEPT_LINES = 200


class Family:
    """The processes of one run.

    Harnesses run their tools in new sessions, and a tool may leave a daemon behind, so a process group does not hold
    them. A member is a child, a process in a child's group, one that inherited the run's mark in its environment, or
    a descendant of any of those.
    """

    def __init__(self, folder: Path, env: Mapping[str, str], mark: str | None = None) -> None:
        """Given another process's `mark`, it can stop what that one has left behind."""
        self._folder = folder
        self._mark = mark or secrets.token_hex(12)
        self._env = {**env, MARK: self._mark}
        self._children: list[Child] = []
        self._since = 0 if mark else psutil.Process().create_time()

    def start(self, argv: Sequence[str], on_line: Callable[[bytes], None], on_noise: Callable[[str], None]) -> Child:
        self._forget([child for child in self._children if child.ended.done() and not child.running])
        self._children.append(Child(argv, self._folder, self._env, on_line, on_noise))
        return self._children[-1]

    async def output_of(self, argv: Sequence[str]) -> tuple[int | None, str]:
        """Run a command to its end. Gives the exit status, and the last lines of both streams."""
        lines: deque[str] = deque(maxlen=_KEPT_LINES)
        child = self.start(argv, lambda line: lines.append(line.decode(errors="replace")), lines.append)
        child.write(b"", last=True)
        return await asyncio.shield(child.ended), "\n".join(lines)

    async def stop(self, grace: float = GRACE_SECONDS) -> list[int]:
        """Ask, wait, then force. Returns the ids of any processes that outlived even that."""
        members: set[psutil.Process] = set()
        for number, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, 2), (signal.SIGKILL, 2)):
            leaders = {child.process.pid for child in self._children if child.running}
            # Looked for afresh each time: a process may start another as it goes.
            members = set(filter(_is_alive, members | await asyncio.to_thread(self._members, leaders)))
            if not members:
                break
            for member in members:
                with suppress(psutil.Error):
                    member.send_signal(number)  # psutil first checks that the id has not been reused
            deadline, pause = time.monotonic() + seconds, 0.001
            while any(map(_is_alive, members)) and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(pause := min(pause * 2, 0.05))
        if self._children:
            await asyncio.wait([child.ended for child in self._children], timeout=1)
        self._forget(list(self._children))
        return [member.pid for member in members if _is_alive(member)]

    def _forget(self, children: list[Child]) -> None:
        for child in children:
            child.close()
            self._children.remove(child)

    def _members(self, leaders: set[int]) -> set[psutil.Process]:
        found: list[psutil.Process] = []
        by_parent: dict[int, list[psutil.Process]] = {}
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.create_time() >= self._since and pid != os.getpid():
                    by_parent.setdefault(process.ppid(), []).append(process)
                    if (group := os.getpgid(pid)) in leaders or (
                        group and _environment(process).get(MARK) == self._mark
                    ):
                        found.append(process)
        for process in found:
            found += by_parent.pop(process.pid, [])
        return set(found)


def _environment(process: psutil.Process) -> dict[str, str]:
    """In the middle of an exec it reads as empty, and so does the command line."""
    for _ in range(200):
        if env := process.environ():
            return env
        if all(process.cmdline() and not process.environ() for _ in range(8)):  # it was started with none
            break
        time.sleep(0.001)
    return {}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
