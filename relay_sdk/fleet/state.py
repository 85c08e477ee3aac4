"""What the SDK remembers about one workspace on one broker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from relay_sdk.fleet import discovery
from relay_sdk.fleet.errors import ConfigurationError
from relay_sdk.fleet.home import Record, file_for, make_folder

_LOCK_SECONDS = 60


class Credential(Record):
    id: str
    token: str


class OwnedTrigger(Record):
    identity: str
    id: str | None = None
    """None from just before it is created until the answer has come."""


class State(Record):
    version: int = 1
    nodes: dict[str, Credential] = {}  # noqa: RUF012
    """By node name."""
    triggers: dict[str, list[OwnedTrigger]] = {}  # noqa: RUF012
    """By `<node name>/<provider name>`."""
    caller: Credential | None = None


class StateFile:
    def __init__(self, home: Path, url: str, workspace_id: str) -> None:
        self.path = file_for(home / "workspaces", discovery.canonical(url), workspace_id)

    def read(self) -> State:
        return State.load(self.path) or State()

    def write(self, state: State) -> None:
        state.save(self.path)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[State]:
        """Keeps other processes out, so that two which start together do not both enroll or both create a trigger."""
        import filelock

        make_folder(self.path.parent)
        lock = filelock.AsyncFileLock(self.path.with_suffix(".lock"), mode=0o600, run_in_executor=False)
        try:
            await lock.acquire(timeout=_LOCK_SECONDS, poll_interval=0.01)
        except OSError as error:
            raise ConfigurationError(f"Cannot lock {self.path}: {error}") from None
        try:
            yield self.read()
        finally:
            await lock.release()
