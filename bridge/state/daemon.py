"""The daemon's lock, and what it tells the other commands of itself."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bridge.errors import BridgeError
from bridge.state.home import Busy, Home, Stored, explained, locked, save
from relay_sdk.wire.version import VERSION

RE_ENROLL = "The server refuses this machine. Enroll it again with `crewx-bridge install`, or `enroll` and a restart."
_NO_RESUMING = "no-resume"
_PROBE_SECONDS = 0.5
"""`status` takes the lock for an instant, to see whether it is free."""


class DaemonState(Stored):
    pid: int = 0
    version: str = "unknown"
    python: str = ""
    machine_id: str | None = None
    connection: str = "starting"
    """`starting`, `connected`, `unreachable`, `rejected` or `unauthorized`."""
    problem: str | None = None

    def mismatch(self) -> str | None:
        """If it is not the installation that is asking."""
        if (self.version, Path(self.python).parent) == (VERSION, Path(sys.executable).parent):
            return None
        both = f"The daemon is {self.version}, from {self.python}. This command is {VERSION}, from {sys.executable}."
        return f"{both} `crewx-bridge service install` runs this one."


def forbid_resuming(home: Home) -> None:
    """The runs that there are now are not to come back, whether this daemon stops them or the next one finds them."""
    with explained("write", marker := home.folder() / _NO_RESUMING):
        marker.touch(0o600)


def may_resume(home: Home) -> bool:
    return not (home.path / _NO_RESUMING).exists()


def allow_resuming(home: Home) -> None:
    (home.path / _NO_RESUMING).unlink(missing_ok=True)


def publish(home: Home, state: DaemonState) -> None:
    with suppress(BridgeError):  # a full disk must not stop the heartbeats
        save(home.path / "daemon.json", state)


def published(home: Home) -> DaemonState:
    with suppress(OSError, ValueError):
        return DaemonState.model_validate_json((home.path / "daemon.json").read_bytes())
    return DaemonState()


def running(home: Home) -> DaemonState | None:
    try:
        with locked(home.folder() / "daemon.lock", 0.05):
            return None
    except Busy:
        return published(home)


@contextmanager
def exclusive(home: Home) -> Iterator[None]:
    """For the daemon, and for what may be done only while there is none."""
    home.check()
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home.folder() / "daemon.lock", _PROBE_SECONDS))
        except Busy:
            owner = f", as process {pid}" if (pid := published(home).pid) else ""
            raise Busy(f"Bridge is already running for this user{owner}. Stop it first.") from None
        (home.path / "daemon.json").unlink(missing_ok=True)
        yield
