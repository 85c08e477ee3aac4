"""What a test can do to a workspace, as against in it. The fixtures and the commands share this."""

import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Literal

from broker_emulator.core.errors import SeedError
from broker_emulator.testing.control import Control
from broker_emulator.testing.journal import Journal
from relay_sdk.fleet.errors import BrokerError, ConfigurationError
from relay_sdk.wire.codec import Json

File = str | os.PathLike[str]


class Faults:
    """A workspace's faults."""

    def __init__(self, control: Control, workspace_id: str) -> None:
        self._control = control
        self._path = f"/{workspace_id}/faults"
        self._expected: dict[str, Json] = {}

    def add(self, effect: str, *, optional: bool = False, **fields: object) -> str:
        """Gives its id: `add("drop_response", method="PUT", path="*/outcome", times=1)`.

        A test fails if the fault never fires, unless it is `optional`.
        """
        added = self._control.call("POST", self._path, {"effect": effect, **fields})
        if not optional:
            self._expected[added["id"]] = {"effect": effect, **fields}
        return str(added["id"])

    def unfired(self) -> list[Json]:
        """Those added here that were to fire and have not, removed ones included."""
        if self._expected:
            self.list()
        return [*self._expected.values()]

    def list(self) -> list[Json]:
        faults: list[Json] = self._control.call("GET", self._path)["faults"]
        for fault in faults:
            if fault["hits"]:
                self._expected.pop(fault["id"], None)
        return faults

    def hits(self, id: str) -> int:
        return int({fault["id"]: fault["hits"] for fault in self.list()}[id])

    def remove(self, id: str) -> None:
        self.unfired()
        self._control.call("DELETE", f"{self._path}/{id}")

    def clear(self) -> None:
        self.unfired()
        self._control.call("DELETE", self._path)


class Clock:
    """A workspace's clock."""

    def __init__(self, control: Control, workspace_id: str) -> None:
        self._control = control
        self._path = f"/{workspace_id}"

    def now(self) -> str:
        return str(self._control.call("GET", self._path)["now"])

    def advance(self, seconds: float | timedelta) -> None:
        """Everything that falls due has happened when this returns. Connected nodes stay online."""
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        self._control.call("POST", f"{self._path}/clock", {"advance_seconds": seconds})


class Lab:
    def __init__(self, control: Control, id: str) -> None:
        self.id = id
        self.url = control.url
        self.faults = Faults(control, id)
        self.clock = Clock(control, id)
        self.journal = Journal(control, id)
        self._control = control

    def describe(self) -> Json:
        """Its name, profiles, time and timers."""
        return dict(self._control.call("GET", f"/{self.id}"))

    def set_timers(self, **seconds: float) -> None:
        """Change how long things last in this workspace: `set_timers(node_expiry=1)`."""
        self._control.call("PATCH", f"/{self.id}", {"timers": seconds})

    def set_profile(self, crewx: str | None = None, *, relay: str | None = None) -> None:
        """Switch a server's generation, with clients connected. A new Relay profile closes the sockets."""
        self._control.call("PATCH", f"/{self.id}", {"crewx_profile": crewx, "relay_profile": relay})

    def simulate_node(
        self,
        name: str,
        harnesses: Sequence[str] = ("claude",),
        *,
        outcome: Literal["ready", "fail", "never"] = "ready",
        delay_ms: int = 0,
        error: str | None = None,
        max_agents: int = 0,
        repos: Sequence[str] = (),
    ) -> None:
        """Add spawn capacity with no process behind it. Each spawn has that outcome, after that much workspace time."""
        node = {"name": name, "harnesses": harnesses, "outcome": outcome, "delay_ms": delay_ms, "repos": repos}
        node |= {"max_agents": max_agents} | ({} if error is None else {"error": error})
        self._control.call("POST", f"/{self.id}/simulated-nodes", node)

    def seed(self, file: File, name: str | None = None) -> None:
        """Add what a seed file holds: its only workspace, or the one of that `name`. Raises SeedError."""
        from broker_emulator.control import seed_files

        seed = seed_files.read_one(Path(file), name)
        try:
            self._control.call("PUT", f"/{self.id}/seed", seed.model_dump(exclude_unset=True))
        except BrokerError as error:
            raise SeedError(Path(file), str(error)) from None

    def reset(self) -> None:
        """Go back to how it began, seed included. Its key still works, and its clients are disconnected."""
        self.faults.unfired()
        self._control.call("POST", f"/{self.id}/reset")

    def save_snapshot(self, file: File) -> None:
        import tempfile

        content, path = self._control.transfer("GET", f"/{self.id}/snapshot"), Path(file)
        try:
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # so that a failure spares an earlier one
                (whole := Path(folder, "snapshot")).write_bytes(content)
                whole.replace(path)
        except OSError as error:
            raise ConfigurationError(f"Cannot write {path}: {error.strerror}") from None

    def load_snapshot(self, file: File) -> None:
        """In place of what the workspace holds. No trigger fires."""
        self.faults.unfired()
        try:
            self._control.transfer("PUT", f"/{self.id}/snapshot", Path(file).read_bytes())
        except OSError as error:
            raise ConfigurationError(f"Cannot read {file}: {error.strerror}") from None
        except BrokerError as error:
            error.args = (f"{file}: {error}",)
            raise
