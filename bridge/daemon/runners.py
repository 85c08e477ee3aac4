"""A runner's process, whether this daemon started it or an earlier one did."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bridge.state import processes
from bridge.state.journal import Entry
from bridge.state.processes import Identity
from bridge.state.runs import Brief
from relay_sdk.harness.family import GRACE_SECONDS, MARK, Family

_STOP_SECONDS = GRACE_SECONDS + 5
"""Time for a runner to stop its own harness, and to send its last events."""


class RunnerProcess:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def exit_code(self) -> int | None:
        return self._child.returncode if self._child else None

    async def spawn(self, run_id: str, nonce: str, brief: Brief, record: Callable[[Identity], object]) -> None:
        """The runner gets its brief only after `record` has returned. With none, it exits. Raises OSError."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("CREWX_")} | {MARK: nonce}
        reading, writing = os.pipe()
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            try:
                self._child = subprocess.Popen(  # noqa: ASYNC220
                    [sys.executable, "-P", "-m", "bridge.runner", run_id, nonce, str(reading)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=env,
                    pass_fds=[reading],
                    start_new_session=True,
                )
            finally:
                os.close(reading)
            record(processes.identify(self._child.pid))
            left = brief.model_dump_json().encode() + b"\n"
            with suppress(BrokenPipeError):
                while left:  # long instructions can fill the pipe, and then a signal cuts the write short
                    left = left[await asyncio.to_thread(pipe.write, left) :]

    def is_alive(self, entry: Entry) -> bool:
        if self._child is not None:
            return self._child.poll() is None
        return entry.runner_lives()

    async def stop(self, entry: Entry) -> None:
        for number, seconds in ((signal.SIGTERM, _STOP_SECONDS), (signal.SIGKILL, 2)):
            pid = self._child.pid if self._child else entry.process and entry.process.pid
            if pid and self.is_alive(entry):
                with suppress(ProcessLookupError):
                    os.killpg(pid, number)
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        while self.is_alive(entry):  # noqa: ASYNC110
                            await asyncio.sleep(0.01)


async def clear_up(nonce: str) -> list[int]:
    """Stop whatever carries the run's mark. Gives the ids of any that could not be stopped."""
    return await Family(Path(), {}, nonce).stop()
