"""A real Bridge daemon, enrolled, in a home of its own."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from bridge import enrolling
from bridge.daemon.runners import clear_up
from bridge.errors import BridgeError
from bridge.state import daemon, folders
from bridge.state.home import Home
from bridge.state.journal import Journal
from broker_emulator.testing.crewx import CrewX
from broker_emulator.testing.waiting import poll
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import mask_tokens

T = TypeVar("T")

TIMEOUT = 30.0
_LOG_LINES = 15


class Bridge:
    """Each method blocks until it is done. It inherits no variable, and its `PATH` is an empty folder, so it finds
    no real harness and no service manager.
    """

    process: subprocess.Popen[bytes] | None = None

    def __init__(
        self, crewx: CrewX, root: Path, *, url: str | None = None, explain: Callable[[], list[str]] = list
    ) -> None:
        """`root` is an empty folder. `url` is another way to the server, such as a proxy."""
        self.crewx = crewx
        self.folder = root.resolve() / "project"
        self.env = {"PATH": str(root / "bin"), "HOME": str(root / "home"), "CREWX_BRIDGE_ALLOW_ROOT": "1"}
        """What the daemon and `run` get. A change takes effect when the daemon is next started."""
        self.home = Home.locate(self.env)
        self._log = root / "daemon.log"
        self._explain = explain
        self.folder.mkdir()
        with ThreadPoolExecutor(1) as apart:  # the test may have an event loop of its own
            enrollment = enrolling.enroll(self.home, url or crewx.url, crewx.enrollment_code(), "test-machine")
            self.machine_id = apart.submit(asyncio.run, enrollment).result().machine_id
        self.folder_id = folders.approve(self.home, self.folder, None).id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def log(self) -> str:
        """All that its daemons have printed."""
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    @property
    def crashed(self) -> bool:
        """The daemon has ended, and not through `stop` or `kill`."""
        process = self.process
        return process is not None and process.poll() is not None and process is self.process

    def recent_logs(self) -> list[str]:
        """The last lines of the daemon's log, and of its latest runs'."""
        lines = []
        for path in [self._log, *sorted(self.home.path.glob("logs/*.log"), key=os.path.getmtime)[-3:]]:
            if path.exists():
                tail = mask_tokens(path.read_text(errors="replace")).splitlines()[-_LOG_LINES:]
                lines += [f"{path.name} ends with:", *(f"  {line[:240]}" for line in tail)]
        return lines

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run a `crewx-bridge` command."""
        command = [sys.executable, "-P", "-m", "bridge", *arguments]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=TIMEOUT * 2, check=False)

    def start(self, *, wait: bool = True, command: Sequence[str] = ("-m", "bridge", "serve")) -> None:
        """Start the daemon, and wait until it has sent a heartbeat. `command` is Python's arguments."""
        if self.process is not None and self.process.poll() is None:
            raise RuntimeError("The daemon is already running")
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", *command],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if wait:
            self.wait_until(self.is_connected, "the daemon to connect")

    def is_connected(self) -> bool:
        state = daemon.published(self.home)
        return self.process is not None and (state.pid, state.connection) == (self.process.pid, "connected")

    def stop(self, number: signal.Signals = signal.SIGINT) -> int | None:
        """Gives its exit status. SIGINT stops its agents for good; after SIGTERM the next daemon resumes them."""
        process, self.process = self.process, None
        if process is None:
            return None
        process.send_signal(number)
        try:
            return process.wait(TIMEOUT)
        finally:
            process.kill()
            process.wait()

    def kill(self) -> None:
        """As a crash would. Its runners live on."""
        self.stop(signal.SIGKILL)

    def restart(self) -> None:
        self.stop(signal.SIGTERM)
        self.start()

    def create_agent(self, name: str = "agent", **fields: object) -> str:
        """Gives its id. By default it is the scripted agent, at `standard`, in `folder`."""
        usual = {
            "machine_id": self.machine_id,
            "folder_id": self.folder_id,
            "adapter": "scripted",
            "permission": "standard",
        }
        return str(self.crewx.call("POST", "/agents", {"name": name, **usual, **fields})["id"])

    def start_agent(self, agent_id: str | None = None, *, wait: bool = True) -> Json:
        """Start an agent, or a new one. Gives it once it is running or has failed, with the start's `command_id`."""
        __tracebackhide__ = True
        return self._order(agent_id or self.create_agent(f"agent-{os.urandom(3).hex()}"), "start", wait)

    def stop_agent(self, agent_id: str, *, wait: bool = True) -> Json:
        __tracebackhide__ = True
        return self._order(agent_id, "stop", wait)

    def ask(self, agent_id: str, text: str, *, timeout: float = TIMEOUT) -> str:
        """Send a message, and give the answer, or the error that stands for one."""
        __tracebackhide__ = True
        id = self.crewx.call("POST", f"/agents/{agent_id}/messages", {"text": text})["id"]

        def answers() -> list[str]:
            return [each["text"] for each in self.crewx.messages(agent_id) if each["in_reply_to"] == id]

        return "".join(self.wait_until(answers, f"an answer to {text[:50]!r}", timeout=timeout))

    def wait_for_command(self, command_id: str, *, timeout: float = TIMEOUT) -> Json:
        """Gives it once it has succeeded, failed or been cancelled."""
        __tracebackhide__ = True

        def finished() -> Json | None:
            command = self.crewx.command(command_id)
            return command if command["state"] in ("succeeded", "failed", "cancelled") else None

        return self.wait_until(finished, f"{command_id} to finish", timeout=timeout)

    def wait_until(
        self, condition: Callable[[], T | None], what: str = "a condition", *, timeout: float = TIMEOUT
    ) -> T:
        """Fails with the logs, and at once if the daemon has ended by itself."""
        __tracebackhide__ = True

        def met() -> T | None:
            process, crashed = self.process, self.crashed
            # The condition may itself start another daemon.
            if not (result := condition()) and process is not None and crashed and process is self.process:
                raise self._gave_up(f"The daemon exited with status {process.returncode}, while waiting for {what}.")
            return result

        if not (result := poll(met, timeout)):
            raise self._gave_up(f"Waited {timeout:g} s for {what}.")
        return result

    def close(self) -> None:
        """Stop the daemon, and any runner that a killed one has left."""
        with suppress(subprocess.TimeoutExpired):
            self.stop()
        with suppress(BridgeError), Journal(self.home) as journal, ThreadPoolExecutor(1) as apart:
            for entry in journal.open():
                if entry.has_runner and entry.nonce:
                    apart.submit(asyncio.run, clear_up(entry.nonce)).result()

    def _order(self, agent_id: str, verb: str, wait: bool) -> Json:
        __tracebackhide__ = True
        ids: Json = self.crewx.call("POST", f"/agents/{agent_id}/{verb}")
        if wait and ids["command_id"]:
            self.wait_for_command(ids["command_id"])
        return self.crewx.agent(agent_id) | ids

    def _gave_up(self, problem: str) -> AssertionError:
        return AssertionError(mask_tokens("\n".join([problem, *self.recent_logs(), *self._explain()])))
