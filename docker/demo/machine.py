"""The demo's Bridge: enrolls unless the server knows it already, and then becomes `crewx-bridge serve`."""

import asyncio
import os
from functools import partial
from pathlib import Path

from handover import ENROLLMENT_CODE, MACHINE, URL, wait_for

from bridge import enrolling
from bridge.client import Client
from bridge.errors import BridgeError
from bridge.state import config, folders
from bridge.state.config import Policy
from bridge.state.home import Home


def is_enrolled(home: Home) -> bool:
    """A workspace that has been reset, or that has removed this machine, no longer knows its token."""
    if (enrollment := config.read(home).enrollment) is None:
        return False
    ask = partial(Client.once, URL, enrollment.token, "GET", "/api/bridge/machine")
    return wait_for("the emulator", lambda: ask().status, ()) != 401


def enroll(home: Home) -> object:
    return asyncio.run(enrolling.enroll(home, URL, ENROLLMENT_CODE.read_text(), MACHINE, allow_http=True))


def main() -> None:
    home = Home.locate()
    (home.path / "daemon.json").unlink(missing_ok=True)  # or the health check would go by the last container's
    if not config.read(home).folders:
        config.change(home, lambda _: {"policy": Policy(adapters=["scripted"])})
        (project := Path.home() / "project").mkdir(exist_ok=True)
        folders.approve(home, project, None)
    if not is_enrolled(home):
        wait_for("a code, which `docker compose restart admin` mints", lambda: enroll(home), (BridgeError, OSError))
        print(f"Enrolled {MACHINE}")
    os.execvp("crewx-bridge", ["crewx-bridge", "serve"])


if __name__ == "__main__":
    try:
        main()
    except BridgeError as error:
        raise SystemExit(f"error: {error}") from None
