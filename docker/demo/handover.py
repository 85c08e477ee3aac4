"""How the demo's containers pass keys and wait for each other. Each volume is mounted only where its key is needed."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

URL = os.environ.get("RELAY_BASE_URL", "")
WORKSPACE_KEY = Path("/keys/node/workspace-key")
ENROLLMENT_CODE = Path("/keys/bridge/enrollment-code")
READY = Path("/tmp/ready")
"""What the health check of a script looks for."""
MACHINE = "demo-machine"
_PATIENCE_SECONDS = 120


def hand_over(path: Path, secret: str) -> None:
    """In one step, so that nobody reads half of it."""
    (draft := path.with_suffix(".new")).touch(0o600)
    draft.write_text(secret)
    draft.replace(path)


def wait_for(what: str, attempt: Callable[[], T | None], passing: tuple[type[Exception], ...]) -> T:
    """The first true answer. Gives up with the last of the errors that were expected to pass."""
    deadline, cause = time.monotonic() + _PATIENCE_SECONDS, ""
    while time.monotonic() < deadline:
        try:
            if answer := attempt():
                return answer
        except passing as error:
            cause = f" {error}"
        time.sleep(0.1)
    raise SystemExit(f"error: Waited {_PATIENCE_SECONDS} s for {what}.{cause}")
