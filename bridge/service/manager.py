"""What a service manager must do for Bridge, and what the service is to run."""

import os
import subprocess
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from bridge.errors import BridgeError

STOP_SECONDS = 45
"""Longer than the daemon takes to stop its runners and report that."""

_COPIED = (
    *("HOME", "XDG_CONFIG_HOME", "LANG", "LC_ALL", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "CREWX_BRIDGE_ALLOW_ROOT"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "NO_PROXY", "no_proxy"),
    *("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"),
)


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    env: dict[str, str]

    @classmethod
    def of_this_installation(cls) -> "Program":
        """With this shell's PATH and the places of its settings, since a manager has neither. With no secret."""
        env = {name: value for name in _COPIED if (value := os.environ.get(name))}
        env = {name: value for name, value in env.items() if "@" not in value or not name.upper().endswith("_PROXY")}
        env["PATH"] = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))
        if not "".join([sys.executable, *env.values()]).isprintable():
            raise BridgeError("A path or a variable holds a character that cannot go in a service's file")
        return cls((sys.executable, "-P", "-m", "bridge", "serve"), env)


class Manager(ABC):
    """Each method raises BridgeError, with what the manager said. None runs a privileged command."""

    name: str
    file: Path
    logs: str
    """How to read the daemon's log."""

    @abstractmethod
    def render(self, program: Program) -> bytes: ...

    @abstractmethod
    def absence(self) -> str | None:
        """Why this user has no manager to talk to here, if that is so."""

    @abstractmethod
    def pid(self) -> int | None:
        """The running daemon's."""

    @abstractmethod
    def enable(self) -> None:
        """Have the manager take the file as it now is, and start it at each login."""

    @abstractmethod
    def disable(self) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Returns once the daemon has gone. It is harmless if there was none."""

    def advice(self) -> str | None:
        """What would keep the service from lasting."""
        return None


def ask(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=STOP_SECONDS + 15,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 127, "", str(getattr(error, "strerror", None) or "It did not finish"))


def require(done: subprocess.CompletedProcess[str]) -> None:
    if done.returncode != 0:
        raise BridgeError(f"`{' '.join(done.args)}` failed: {(done.stderr or done.stdout).strip()}")
