"""What a harness prints besides its protocol, in a file of bounded size."""

import os
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 256 * 1024
KEPT_LOGS = 100


class RunLog:
    """Owner-only. When it is full, the older half goes. A failed write never fails the run."""

    def __init__(self, path: Path) -> None:
        """Makes room among the folder's other logs."""
        self.path = path
        self._size = 0
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for old in sorted(path.parent.glob("*.log"), key=os.path.getmtime, reverse=True)[KEPT_LOGS - 1 :]:
                old.unlink()
            self._size = path.stat().st_size

    def write(self, text: str) -> None:
        data = (text + "\n").encode(errors="replace")
        with suppress(OSError), open(self.path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if self._size + len(data) > MAX_BYTES:
                file.seek(0)
                data = (file.read() + data)[-MAX_BYTES // 2 :]
                self._size = file.truncate(0)
            self._size += file.write(data)
