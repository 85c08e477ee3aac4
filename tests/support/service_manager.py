"""Stands in for systemctl, loginctl and launchctl, by its second argument. It really starts and stops the service,
from the generated file and with nothing of the caller's environment. Its first argument is a folder for its state,
in which the file `no-manager` or `linger` changes its answers."""

import json
import os
import plistlib
import re
import signal
import subprocess
import sys
import time
from pathlib import Path


def words(line):
    """As systemd reads a line of double-quoted words."""
    quoted = re.findall(r'"((?:[^"\\]|\\.)*)"', line)
    assert " ".join(f'"{word}"' for word in quoted) == line
    assert all("%" not in word.replace("%%", "") for word in quoted)
    return [re.sub(r"\\(.)", r"\1", word).replace("%%", "%") for word in quoted]


def read_service(file):
    """Its argv and its variables."""
    if file.suffix == ".plist":
        job = plistlib.loads(file.read_bytes())
        return job["ProgramArguments"], job["EnvironmentVariables"]
    (command,) = re.findall(r"(?m)^ExecStart=(.*)", file.read_text())
    assert "$" not in command.replace("$$", "")
    variables = [
        word.split("=", 1) for line in re.findall(r"(?m)^Environment=(.*)", file.read_text()) for word in words(line)
    ]
    return [word.replace("$$", "$") for word in words(command)], dict(variables)


def pid():
    try:
        number = int((STATE / "pid").read_text())
        return 0 if Path(f"/proc/{number}/stat").read_text().rpartition(")")[2].split()[0] == "Z" else number
    except OSError:
        return 0


def load(file):
    (STATE / "loaded").write_text(json.dumps(read_service(Path(file))))


def start():
    if not pid():
        argv, env = json.loads((STATE / "loaded").read_text())
        with (STATE / "log").open("a") as log:
            daemon = subprocess.Popen(
                argv, env=env, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        (STATE / "pid").write_text(str(daemon.pid))


def stop():
    if pid():
        os.kill(pid(), signal.SIGTERM)
    while pid():
        time.sleep(0.01)


def systemctl(user, verb, *rest):
    assert user == "--user"
    unit = Path.home() / ".config/systemd/user/crewx-bridge.service"
    if (STATE / "no-manager").exists():
        sys.exit("Failed to connect to bus: No medium found")
    if verb == "show":
        print(f"MainPID={pid()}")
    elif verb == "daemon-reload":
        load(unit) if unit.exists() else (STATE / "loaded").unlink(missing_ok=True)
    elif verb in ("enable", "disable"):
        (STATE / "enabled").touch() if verb == "enable" else (STATE / "enabled").unlink()
    else:
        assert rest == (unit.name,)
        {"start": start, "stop": stop}[verb]()


def launchctl(verb, target, *rest):
    loaded = (STATE / "loaded").exists()
    if (STATE / "no-manager").exists():
        sys.exit("125: Domain does not support specified action")
    if verb == "enable":
        (STATE / "enabled").touch()
    elif verb == "bootstrap":
        if loaded:
            sys.exit("Bootstrap failed: 5")
        load(*rest)
        start()
    elif target.count("/") == 2 and not loaded:
        sys.exit("Could not find service")
    elif verb == "print":
        print(f"\tpid = {pid()}" if pid() else "\tstate = not running")
    elif verb == "bootout":
        stop()
        (STATE / "loaded").unlink()
    else:
        assert verb == "kickstart"
        start()


def loginctl(verb, *_):
    assert verb == "show-user"
    print(f"Linger={'yes' if (STATE / 'linger').exists() else 'no'}")


if __name__ == "__main__":
    STATE = Path(sys.argv[1])
    with (STATE / "calls").open("a") as calls:
        print(*sys.argv[2:], file=calls)
    {"systemctl": systemctl, "launchctl": launchctl, "loginctl": loginctl}[sys.argv[2]](*sys.argv[3:])
