"""Each worker's private folder. It is locked while in use, so that what a killed node left can be told apart."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from relay_sdk.fleet.home import make_folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def folder(home: Path) -> Iterator[Path]:
    """Not in the temporary folder, where a sandboxed agent may write."""
    make_folder(home / "workers")
    path = Path(tempfile.mkdtemp(prefix="new-", dir=(home / "workers").absolute()))
    with _locked(path):
        path = path.rename(path.with_name(path.name.replace("new-", "run-", 1)))
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def sweep(home: Path) -> None:
    for path in home.glob("workers/run-*"):
        with suppress(OSError), _locked(path):
            shutil.rmtree(path)
