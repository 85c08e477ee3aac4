"""An emulator for tests: in this process, or already running."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from broker_emulator.testing.background import BackgroundLoop
from broker_emulator.testing.control import Control, locate
from broker_emulator.testing.workspace import RelayWorkspace


class Emulator:
    """Serves on loopback from a thread. It reads no settings from the environment and leaves no files.

    Use it in a `with` block, or call `start` and `stop`. Either may be called twice.
    """

    url: str
    admin_token: str

    def __init__(self, *, port: int = 0, db: str | Path = ":memory:") -> None:
        self._port = port
        self._db = str(db)
        self._running: ExitStack | None = None

    def _launch(self, stack: ExitStack) -> tuple[str, str]:
        """Start the server, leave its stopping to `stack`, and give its URL and admin token."""
        from broker_emulator.server import Server

        loop, server = BackgroundLoop("relay emulator"), Server(port=self._port, db=self._db)
        stack.callback(loop.close)
        loop.run(server.__aenter__())
        stack.callback(lambda: loop.run(server.__aexit__()))
        loop.run(server.start())
        return server.url, server.admin_token

    def start(self) -> Self:
        if self._running is None:
            with ExitStack() as stack:
                self.url, self.admin_token = self._launch(stack)
                self._control = Control(self.url, self.admin_token)
                stack.callback(self._control.close)
                self._homes = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="relaylab-")))
                # Apart from the server's, so that a blocking handler cannot stall that.
                self._clients = BackgroundLoop("relay nodes")
                stack.callback(self._clients.close)
                self._open: list[RelayWorkspace] = []
                stack.callback(self._close_workspaces)
                self._running = stack.pop_all()
        return self

    def stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def workspace(
        self, name: str = "test", *, relay_profile: str | None = None, crewx_profile: str | None = None
    ) -> RelayWorkspace:
        """A new workspace. It lasts until it is closed, or the emulator stops."""
        if self._running is None:
            raise RuntimeError("The emulator is not running. Use `with Emulator() as emulator:`, or call start().")
        created = self._control.call(
            "POST", "", {"name": name, "relay_profile": relay_profile, "crewx_profile": crewx_profile}
        )
        home = self._homes / created["id"]
        workspace = RelayWorkspace(self._control, self._clients, created, home)
        self._open = [each for each in self._open if not each.closed] + [workspace]
        return workspace

    def _close_workspaces(self) -> None:
        with ExitStack() as stack:
            for workspace in self._open:
                stack.callback(workspace.close)


class AttachedEmulator(Emulator):
    """One that is already running. Its workspaces are made and deleted there, and it is left running."""

    def __init__(self, url: str, admin_token: str | None = None) -> None:
        """The token is by default BROKER_EMULATOR_ADMIN_TOKEN, or the one that `serve` left on this machine."""
        super().__init__()
        self._address = (url, admin_token)

    def _launch(self, stack: ExitStack) -> tuple[str, str]:
        return locate(*self._address)
