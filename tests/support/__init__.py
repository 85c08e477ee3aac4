"""What the tests share."""

import os
import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parent.parent.parent


def need(present, what):
    """Skip for want of something, or fail where everything should have been installed."""
    if not present:
        if os.environ.get("RELAYLAB_TESTS_STRICT"):
            pytest.fail(f"Needs {what}")
        pytest.skip(f"needs {what}")
    return present


def eventually(condition, timeout=60):
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.01)
    return result


@contextmanager
def reserved_port():
    """For a server that is stopped and started again. Meanwhile it refuses connections, and is given to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":  # only there can a server listen on a port that is held so
            holder.close()
        yield port


def subset(value, **expected):
    """Compare only the named keys."""
    __tracebackhide__ = True
    assert {key: value.get(key, "<absent>") for key in expected} == expected


def processes_in(folder):
    """The command lines of the live processes that work in a folder."""
    return [
        each.info["cmdline"]
        for each in psutil.process_iter(["cwd", "cmdline"])
        if each.info["cwd"] and Path(each.info["cwd"]).is_relative_to(folder) and each.pid != os.getpid()
    ]


def children(pid, word):
    """A process's children with that in their command line. Others may be ending meanwhile."""
    everything = psutil.process_iter(["ppid", "cmdline"])
    return [each for each in everything if each.info["ppid"] == pid and word in " ".join(each.info["cmdline"] or [])]
