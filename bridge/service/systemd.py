"""A systemd user unit."""

import os
import pwd
import re
import shutil
from pathlib import Path

from bridge.errors import CONFIGURATION_ERROR
from bridge.service.manager import STOP_SECONDS, Manager, Program, ask, require

UNIT = "crewx-bridge.service"
_SYSTEMCTL = ("systemctl", "--user")

# mixed: SIGTERM goes to the daemon alone, which stops its runners in good order. What is left then gets SIGKILL.
_TEMPLATE = """\
[Unit]
Description=CrewX Bridge
StartLimitIntervalSec=0

[Service]
Type=simple
ExecStart={command}
{environment}
KillMode=mixed
TimeoutStopSec={stop_seconds}
Restart=on-failure
RestartSec=5
RestartPreventExitStatus={configuration_error}

[Install]
WantedBy=default.target
"""


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


class Systemd(Manager):
    name = "systemd"
    logs = f"journalctl --user -u {UNIT}"

    def __init__(self) -> None:
        # Not under XDG_CONFIG_HOME: the manager need not share this shell's.
        self.file = Path.home() / ".config/systemd/user" / UNIT

    def render(self, program: Program) -> bytes:
        argv = program.argv
        if re.search(r"""["'\\$*?\[]""", argv[0]):  # systemd takes these in an argument, but not in the program's path
            argv = ("/bin/sh", "-c", 'exec "$0" "$@"', *argv)
        return _TEMPLATE.format(
            command=" ".join(_quoted(word).replace("$", "$$") for word in argv),
            environment="\n".join(f"Environment={_quoted(f'{name}={value}')}" for name, value in program.env.items()),
            stop_seconds=STOP_SECONDS,
            configuration_error=CONFIGURATION_ERROR,
        ).encode()

    def absence(self) -> str | None:
        if shutil.which("systemctl") is None:
            return "There is no systemd here, as in most containers."
        if (done := ask(*_SYSTEMCTL, "show", UNIT, "-p", "MainPID")).returncode == 0:
            return None
        said = done.stderr.strip().partition("\n")[0]
        if not Path("/run/systemd/system").is_dir():
            return f"systemd is not running here, as in most containers ({said})."
        return f"This shell has no systemd user manager, as after `su` ({said}). Log in as this user, say by ssh."

    def pid(self) -> int | None:
        found = re.search(r"^MainPID=(\d+)", ask(*_SYSTEMCTL, "show", UNIT, "-p", "MainPID").stdout, re.MULTILINE)
        return int(found[1]) or None if found else None

    def enable(self) -> None:
        require(ask(*_SYSTEMCTL, "daemon-reload"))
        require(ask(*_SYSTEMCTL, "enable", str(self.file)))

    def disable(self) -> None:
        ask(*_SYSTEMCTL, "disable", UNIT)
        self.file.unlink(missing_ok=True)
        require(ask(*_SYSTEMCTL, "daemon-reload"))

    def start(self) -> None:
        require(ask(*_SYSTEMCTL, "start", UNIT))

    def stop(self) -> None:
        if (done := ask(*_SYSTEMCTL, "stop", UNIT)).returncode != 0 and self.pid():
            require(done)

    def advice(self) -> str | None:
        try:
            user = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            user = str(os.geteuid())
        told = ask("loginctl", "show-user", user, "-p", "Linger")  # it fails for a user with no session
        if "Linger=yes" in told.stdout or (told.returncode and Path("/var/lib/systemd/linger", user).exists()):
            return None
        return (
            f"Lingering is off, so the service stops when you log out. To turn it on: `loginctl enable-linger {user}`"
        )
