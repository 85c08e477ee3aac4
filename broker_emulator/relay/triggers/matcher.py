"""Runs patterns in a child process, which is started when first needed and again after an overrun."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from relay_sdk.wire.codec import dumps

SEARCH_SECONDS = 0.25
"""The CPU time that one pattern may take on one message."""

_CAUSED_BY_A_PATTERN = {-signal.SIGPROF, -signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT}


class Overrun(Exception):
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern


class Matcher:
    def __init__(self) -> None:
        self._running: ExitStack | None = None

    async def search(self, text: str, patterns: list[str]) -> set[str]:
        """The patterns that are found in the text. Raises Overrun for the first that takes too long."""
        if not patterns:
            return set()
        if self._running is None:
            await self._start()
        answer = b""
        with suppress(ConnectionError):
            self._writer.write(dumps([text, patterns]) + b"\n")
            answer = await self._reader.readline()
        if answer:
            return {patterns[position] for position in json.loads(answer)}
        status = self._process.wait()
        position = int.from_bytes(os.pread(self._progress.fileno(), 4, 0), sys.byteorder)
        self.close()
        if status in _CAUSED_BY_A_PATTERN:
            raise Overrun(patterns[position])
        raise ChildProcessError(f"the process that matches triggers ended with status {status}")

    def close(self) -> None:
        if self._running is not None:
            self._running.close()
            self._running = None

    async def _start(self) -> None:
        with ExitStack() as stack:
            self._progress = stack.enter_context(tempfile.TemporaryFile())
            self._progress.truncate(4)
            ours, theirs = map(stack.enter_context, socket.socketpair())
            shared = [theirs.fileno(), self._progress.fileno()]
            script = Path(__file__).with_name("match_process.py")
            command = [sys.executable, "-P", str(script), *map(str, [*shared, SEARCH_SECONDS])]
            # Not through the loop: uvloop forks, which is slow here and unsafe beside a test's threads.
            self._process = subprocess.Popen(  # noqa: ASYNC220
                command, pass_fds=shared, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True
            )
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            theirs.close()
            self._reader, self._writer = await asyncio.open_connection(sock=ours.dup(), limit=2**24)
            stack.callback(self._writer.transport.abort)
            self._running = stack.pop_all()
