"""The state folder, and the checks that keep it the owner's alone."""

import fcntl
import os
import shlex
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from bridge.errors import BridgeError, Unavailable


class Stored(BaseModel):
    """Keys from a newer release are kept."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def locate(cls, env: Mapping[str, str] = os.environ) -> "Home":
        user = Path(env.get("HOME") or Path.home())
        if sys.platform == "darwin":
            return cls(user / "Library/Application Support/CrewX Bridge")
        given = Path(env.get("XDG_CONFIG_HOME", ""))
        return cls((given if given.is_absolute() else user / ".config") / "crewx/bridge")

    def problems(self) -> list[str]:
        """Each with the command that mends it. What leads to the folder may be a symlink."""
        try:
            if problem := _problem(self.path, 0o700):
                return [problem]
            inside = sorted(self.path.iterdir()) if self.path.exists() else []
            return list(filter(None, (_problem(path, 0o700 if path.is_dir() else 0o600) for path in inside)))
        except OSError as error:
            return [f"Cannot read {self.path}: {error.strerror}"]

    def check(self) -> None:
        if problems := self.problems():
            raise BridgeError("\n".join(problems))

    def folder(self, *parts: str) -> Path:
        """The state folder or one inside it, made if need be."""
        path = self.path
        with explained("create", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            for part in (".", *parts):
                (path := path / part).mkdir(mode=0o700, exist_ok=True)
        return path

    def log_of(self, nonce: str) -> Path:
        return self.path / "logs" / f"{nonce}.log"


def _problem(path: Path, mode: int) -> str | None:
    quoted = shlex.quote(str(path))
    try:
        found = path.lstat()
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(found.st_mode):
        return f"{path} is a symlink, which is refused. Run `rm {quoted}`, and move its target there."
    if found.st_uid != os.geteuid():
        return f"{path} belongs to another user. If you trust it: `sudo chown {os.geteuid()} {quoted}`"
    if found.st_mode & 0o077:
        return f"{path} is open to other users. Mend that with `chmod {mode:o} {quoted}`"
    return None


@contextmanager
def explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"Cannot {verb} {path}: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An owner-only file to fill, which then takes the place of `path` in one step that survives a power cut."""
    with explained("write", path):
        descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
        try:
            yield Path(name)
            os.fsync(descriptor)
            Path(name).replace(path)
        finally:
            os.close(descriptor)
            Path(name).unlink(missing_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def save(path: Path, record: BaseModel) -> None:
    with replacing(path) as new:
        new.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")


class Busy(Unavailable):
    pass


@contextmanager
def locked(path: Path, seconds: float) -> Iterator[None]:
    """The kernel holds the lock, so it ends with its process. Raises Busy, or BridgeError if locks do not work here."""
    with explained("open", path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        deadline = time.monotonic() + seconds
        while not _take(descriptor, path):
            if time.monotonic() >= deadline:
                raise Busy(f"Another process holds {path}")
            time.sleep(0.01)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise BridgeError(f"Cannot lock {path}: {error.strerror}. Keep Bridge's state on a local disk.") from None
    return True
