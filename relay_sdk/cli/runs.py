"""Which nodes `node up` is running on this machine.

A run holds a lock for as long as it lives. So a record whose lock is free is stale, and a process id that has been
reused is never signalled.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from relay_sdk.fleet import FleetError
from relay_sdk.fleet.home import Record, default_home, file_for, make_folder

_PROBE_SECONDS = 0.5


class Run(Record):
    pid: int
    config: Path
    project: Path
    url: str
    name_option: str | None
    node: str | None = None
    """Its name in the roster, once it has registered."""
    connected: bool = False
    finishing: bool = False
    """It is stopping or reloading, and waits for its handlers."""

    @property
    def status(self) -> str:
        if self.finishing:
            return "finishing"
        return "connected" if self.connected else "reconnecting" if self.node else "starting"

    @property
    def path(self) -> Path:
        return file_for(_folder(), str(self.config), self.url, self.name_option or "")

    def is_alive(self) -> bool:
        try:
            with _lock(self.path).acquire(timeout=0):
                return False
        except filelock.Timeout:
            return True


def _folder() -> Path:
    return default_home() / "nodes"


def _lock(record: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(record.with_suffix(".lock"), mode=0o600)


@contextmanager
def claim(config: Path, project: Path, url: str, name_option: str | None) -> Iterator[Run]:
    run = Run(pid=os.getpid(), config=config, project=project, url=url, name_option=name_option)
    make_folder(_folder())
    lock = _lock(run.path)
    try:
        lock.acquire(timeout=_PROBE_SECONDS)  # `node status` may be holding it for an instant
    except filelock.Timeout:
        holder = Run.load(run.path)
        where = f", as process {holder.pid}" if holder else ""
        raise FleetError(f"{config} is already being served{where}. `agent-relay node down` stops it.") from None
    try:
        run.save(run.path)
        yield run
    finally:
        run.path.unlink(missing_ok=True)
        lock.release()


def alive(config: Path | None, project: Path) -> list[Run]:
    """The runs of that config file, or else all those of the project."""
    runs = filter(None, map(Run.load, sorted(_folder().glob("*.json"))))
    return [
        run for run in runs if (run.config == config.resolve() if config else run.project == project) and run.is_alive()
    ]
