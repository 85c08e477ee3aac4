"""Knowing a runner again, when its process id may have been given to another."""

import os
import sys
from pathlib import Path

import psutil

from bridge.state.home import Stored


class Identity(Stored):
    pid: int
    started: str


def _started(pid: int) -> str:
    if sys.platform != "linux":
        return repr(psutil.Process(pid).create_time())
    # Not psutil's time, which moves when the clock is set.
    ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {ticks}"


def identify(pid: int) -> Identity:
    return Identity(pid=pid, started=_started(pid))


def is_runner(identity: Identity | None, run_id: str | None, nonce: str | None) -> bool:
    """Any doubt means no, and then the process is sent no signal."""
    if identity is None:
        return False
    try:
        process = psutil.Process(identity.pid)
        return (
            _started(identity.pid) == identity.started
            and process.uids().effective == os.geteuid()
            and os.getpgid(identity.pid) == identity.pid
            and {run_id, nonce} <= set(process.cmdline())
        )
    except (OSError, IndexError, psutil.Error):
        return False
