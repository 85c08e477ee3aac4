"""A launchd agent."""

import os
import plistlib
import re
import time
from pathlib import Path

from bridge.errors import BridgeError
from bridge.service.manager import STOP_SECONDS, Manager, Program, ask, require

LABEL = "relaylab.crewx-bridge"


class Launchd(Manager):
    name = "launchd"

    def __init__(self) -> None:
        self.file = Path.home() / "Library/LaunchAgents" / f"{LABEL}.plist"
        self._log = Path.home() / "Library/Logs/crewx-bridge.log"
        self.logs = f"tail {self._log}"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{LABEL}"

    def render(self, program: Program) -> bytes:
        return plistlib.dumps(
            {
                "Label": LABEL,
                "ProgramArguments": list(program.argv),
                "EnvironmentVariables": program.env,
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ExitTimeOut": STOP_SECONDS,
                "StandardOutPath": str(self._log),
                "StandardErrorPath": str(self._log),
            }
        )

    def absence(self) -> str | None:
        if ask("launchctl", "print", self._domain).returncode == 0:
            return None
        return "launchd has no desktop session for you, as over ssh alone. Log in on the desktop."

    def pid(self) -> int | None:
        found = re.search(r"^\s*pid = (\d+)", ask("launchctl", "print", self._target).stdout, re.MULTILINE)
        return int(found[1]) if found else None

    def enable(self) -> None:
        self._log.parent.mkdir(parents=True, exist_ok=True)
        require(ask("launchctl", "enable", self._target))

    def disable(self) -> None:
        self.file.unlink(missing_ok=True)

    def start(self) -> None:
        loaded = self._is_loaded()
        require(
            ask("launchctl", *(("kickstart", self._target) if loaded else ("bootstrap", self._domain, str(self.file))))
        )

    def stop(self) -> None:
        """Unloading is also how launchd comes to read a changed file. It can return before it has finished."""
        ask("launchctl", "bootout", self._target)
        deadline = time.monotonic() + STOP_SECONDS + 5
        while self._is_loaded():
            if time.monotonic() > deadline:
                raise BridgeError(f"launchd has not unloaded {self._target}")
            time.sleep(0.1)

    def _is_loaded(self) -> bool:
        return ask("launchctl", "print", self._target).returncode == 0
