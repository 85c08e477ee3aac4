"""Installing, starting and stopping the service. It has started only when the server has had its heartbeat."""

import os
import sys
import time

from bridge.errors import BridgeError
from bridge.service.launchd import Launchd
from bridge.service.manager import Manager, Program
from bridge.service.systemd import Systemd
from bridge.state import config, daemon
from bridge.state.home import Home, explained, replacing
from relay_sdk.wire.version import VERSION

HEARTBEAT_SECONDS = 60.0
FOREGROUND = "Or run the daemon in the foreground: `crewx-bridge serve`."
_FOREIGN = "A daemon that is not the service's is running, as process {}. Stop it first."


class NoManager(BridgeError):
    pass


def own_manager() -> Manager:
    usual = "launchd" if sys.platform == "darwin" else "systemd"
    return Launchd() if os.environ.get("CREWX_BRIDGE_SERVICE_MANAGER", usual) == "launchd" else Systemd()


class Service:
    def __init__(self, home: Home, seconds: float = HEARTBEAT_SECONDS) -> None:
        self.manager = own_manager()
        self._home = home
        self._seconds = seconds

    @property
    def installed(self) -> bool:
        return self.manager.file.exists()

    def problem(self) -> str | None:
        """What keeps it from being this installation's, and well. With the command that mends it."""
        if not self.installed:
            return "The service is not installed. Run `crewx-bridge service install`."
        if absence := self.manager.absence():
            return f"{absence} {FOREGROUND}"
        pid, running = self.manager.pid(), daemon.running(self._home)
        if running is not None and running.pid not in (0, pid):
            return _FOREIGN.format(running.pid)
        if pid is None:
            return "The service is stopped. Run `crewx-bridge service start`."
        if running is None or not running.pid:
            return "The service is starting, or keeps its state in another place. Run `crewx-bridge service install`."
        return running.mismatch() or running.problem

    def install(self) -> bool:
        """Says whether anything had to change. If so, it is restarted, and its agents come back."""
        wanted, file = self.manager.render(Program.of_this_installation()), self.manager.file
        machine_id = config.read(self._home).enrolled().machine_id
        self._require_manager()
        running = daemon.running(self._home)
        if (
            self.installed
            and file.read_bytes() == wanted
            and not self.problem()
            and running
            and running.machine_id == machine_id
        ):
            self.manager.enable()
            self._await_heartbeat()
            return False
        self._refuse_another_daemon()
        with explained("create", file.parent):
            file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as new:
            new.write_bytes(wanted)
            new.chmod(0o644)
        self.manager.enable()
        self.restart()
        return True

    def uninstall(self) -> None:
        """The enrollment stays. The agents stop for good."""
        if self.manager.absence():
            self.manager.file.unlink(missing_ok=True)
            return
        self.stop(resume=False)
        self.manager.disable()

    def start(self) -> None:
        self._require_installed()
        self._refuse_another_daemon()
        self.manager.start()
        self._await_heartbeat()

    def stop(self, *, resume: bool = True) -> None:
        self._require_installed()
        if not resume and not self._another_daemon():
            daemon.forbid_resuming(self._home)
        self.manager.stop()

    def restart(self, *, resume: bool = True) -> None:
        self._refuse_another_daemon()
        self.stop(resume=resume)
        self.start()

    def _require_manager(self) -> None:
        if absence := self.manager.absence():
            raise NoManager(f"{absence} {FOREGROUND}")

    def _require_installed(self) -> None:
        self._require_manager()
        if not self.installed:
            raise BridgeError(str(self.problem()))

    def _another_daemon(self) -> int | None:
        running = daemon.running(self._home)
        return running.pid if running and running.pid not in (0, self.manager.pid()) else None

    def _refuse_another_daemon(self) -> None:
        if pid := self._another_daemon():
            raise BridgeError(_FOREIGN.format(pid))

    def _await_heartbeat(self) -> None:
        """The daemon says `connected` only once the server has answered a heartbeat of its own."""
        deadline, started_at = time.monotonic() + self._seconds, time.monotonic()
        while True:
            pid, state = self.manager.pid(), daemon.published(self._home)
            if state.pid == pid and state.connection == "connected":
                if state.version != VERSION:
                    raise BridgeError(str(state.mismatch()))
                return
            died = pid is None and time.monotonic() - started_at > 2
            if died or time.monotonic() > deadline or (state.pid == pid and state.connection == "unauthorized"):
                problem = "The daemon has exited." if died else state.problem if state.pid == pid else None
                cause = problem or f"It has not reported in {self._seconds:g} s."
                raise BridgeError(
                    f"The server has had no heartbeat from the service. {cause} See `{self.manager.logs}`."
                )
            time.sleep(0.1)
