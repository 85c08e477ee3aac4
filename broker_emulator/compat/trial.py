"""One cell's set-up: a workspace of its own, and a client's command in a scratch home."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from broker_emulator.testing import Emulator, RelayWorkspace
from broker_emulator.testing.waiting import poll
from relay_sdk.wire.names import mask_tokens

T = TypeVar("T")

_OUTPUT_LINES = 10
_AMBIENT = ("XDG_", "CREWX_", "DBUS_")


class Broken(Exception):
    """The client lost work, repeated it, or stopped answering."""


@dataclass(frozen=True)
class Column:
    service: str
    before: str
    after: str
    title: str


@dataclass
class Trial:
    workspace: RelayWorkspace
    column: Column
    folder: Path
    patience: float
    interrupted: threading.Event
    process: subprocess.Popen[bytes] | None = None

    @property
    def ledger(self) -> Path:
        """It has a line for each time that a piece of work was begun."""
        return self.folder / "ledger"

    def begun(self) -> list[str]:
        return self.ledger.read_text(errors="replace").split()

    def start(self, command: str, env: dict[str, str]) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_AMBIENT)}
        with (self.folder / "output").open("wb") as output:
            self.process = subprocess.Popen(
                command,
                shell=True,
                env=inherited | self.workspace.env | {"HOME": str(self.folder)} | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def switch(self) -> None:
        """To the column's second generation, if it has one."""
        self.workspace.set_profile(**{self.column.service: self.column.after})

    def wait(self, condition: Callable[[], T | None], problem: str) -> T:
        def met() -> T | None:
            if self.interrupted.is_set():
                raise Broken("it was interrupted")
            status = self.process and self.process.poll()
            if not (result := condition()) and status is not None:
                raise Broken(f"it exited with status {status}")
            return result

        if not (result := poll(met, self.patience)):
            raise Broken(problem)
        return result

    def output(self) -> list[str]:
        return mask_tokens((self.folder / "output").read_text(errors="replace")).splitlines()[-_OUTPUT_LINES:]

    def stop(self) -> None:
        """The command and all that it started, which may be in sessions of their own."""
        if self.process is not None:
            with suppress(psutil.Error):
                for child in psutil.Process(self.process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@contextmanager
def trial(emulator: Emulator, column: Column, patience: float, interrupted: threading.Event) -> Iterator[Trial]:
    with (
        tempfile.TemporaryDirectory(prefix="compat-", ignore_cleanup_errors=True) as folder,
        emulator.workspace("compat", **{f"{column.service}_profile": column.before}) as workspace,
    ):
        made = Trial(workspace, column, Path(folder).resolve(), patience, interrupted)
        made.ledger.touch()
        try:
            yield made
        finally:
            made.stop()
