"""One process of a harness, read in bounded memory."""

import asyncio
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from relay_sdk.harness.errors import HarnessError

MAX_LINE_BYTES = 16 * 1024 * 1024
_NOISE_LINE_BYTES = 64 * 1024
_DRAIN_SECONDS = 0.5


class Child:
    """Not the event loop's own subprocess. asyncio's does not end while something that it started holds its pipes,
    and uvloop's forks, which is slow and unsafe beside threads."""

    def __init__(
        self,
        argv: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        on_line: Callable[[bytes], None],
        on_noise: Callable[[str], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int | None] = self._loop.create_future()
        """Its exit status, once its output has been read. None, as soon as it has printed too long a line."""
        self._on_line = on_line
        self._on_noise = on_noise
        self._line = bytearray()
        self._noise: bytes | None = b""
        self._unwritten = bytearray()
        self._input_ends = False
        pipe = subprocess.PIPE
        try:
            self.process = subprocess.Popen(
                argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=env, start_new_session=True
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise HarnessError("start_failed", f"{Path(argv[0]).name} could not be started: {cause}") from None
        stdin, stdout, stderr = self.process.stdin, self.process.stdout, self.process.stderr
        assert stdin and stdout and stderr  # noqa: PT018
        self._stdin, self._outputs = stdin, {stdout: self._read_lines, stderr: self._read_noise}
        os.set_blocking(stdin.fileno(), False)
        for output in self._outputs:
            self._loop.add_reader(output.fileno(), self._readable, output)
        threading.Thread(target=self._wait, name="harness", daemon=True).start()

    @property
    def running(self) -> bool:
        return self.process.returncode is None

    def write(self, data: bytes, *, last: bool = False) -> None:
        if not self._stdin.closed:
            self._unwritten += data
            self._input_ends = last
            self._loop.add_writer(self._stdin.fileno(), self._writable)

    def close(self) -> None:
        for pipe in (self._stdin, *self._outputs):
            self._close(pipe)

    def _close(self, pipe: IO[bytes]) -> None:
        if not pipe.closed:
            (self._loop.remove_writer if pipe is self._stdin else self._loop.remove_reader)(pipe.fileno())
            pipe.close()

    def _writable(self) -> None:
        try:
            del self._unwritten[: self._stdin.write(self._unwritten) or 0]
        except BrokenPipeError:
            self._unwritten.clear()
        if not self._unwritten and self._input_ends:
            self._close(self._stdin)
        elif not self._unwritten:
            self._loop.remove_writer(self._stdin.fileno())

    def _readable(self, output: IO[bytes]) -> None:
        if data := output.read(256 * 1024):
            self._outputs[output](data)
        elif data is not None:
            self._close(output)
            self._finish_when_read()

    def _read_lines(self, data: bytes) -> None:
        for at, part in enumerate(data.split(b"\n")):
            if self.ended.done():
                return
            if at:
                line, self._line = bytes(self._line), bytearray()
                self._on_line(line)
            self._line += part
            if len(self._line) > MAX_LINE_BYTES:
                self._line.clear()
                self.ended.set_result(None)

    def _read_noise(self, data: bytes) -> None:
        """Only whole lines are passed on, so that a secret is never seen in two parts. Too long a one is dropped."""
        if self._noise is None:
            _, newline, data = data.partition(b"\n")
            if not newline:
                return
        lines, _, self._noise = ((self._noise or b"") + data).rpartition(b"\n")
        if lines:
            self._on_noise(lines.decode(errors="replace"))
        if len(self._noise) > _NOISE_LINE_BYTES:
            self._noise = None
            self._on_noise("[a long line was left out]")

    def _wait(self) -> None:
        self.process.wait()
        with suppress(RuntimeError):  # the loop has been closed
            self._loop.call_soon_threadsafe(self._exited)

    def _exited(self) -> None:
        self._finish_when_read()
        if not self.ended.done():
            self._loop.call_later(_DRAIN_SECONDS, self._finish)

    def _finish_when_read(self) -> None:
        if not self.running and all(output.closed for output in self._outputs):
            self._finish()

    def _finish(self) -> None:
        if not self.ended.done():
            self._read_lines(b"\n" if self._line else b"")
            self._read_noise(b"\n")
            self.ended.set_result(self.process.returncode)


def describe_exit(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
