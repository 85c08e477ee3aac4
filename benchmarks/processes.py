"""The processes under measurement."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from broker_emulator.testing.control import Control
from relay_sdk.fleet import FleetError, discovery
from relay_sdk.fleet.errors import is_passing

T = TypeVar("T")
ROOT = Path(__file__).parent.parent


@contextmanager
def running(*command, **options) -> Iterator[subprocess.Popen]:
    with subprocess.Popen([*map(str, command)], cwd=ROOT, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def family(process: subprocess.Popen) -> list[psutil.Process]:
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def rss_mib(processes: list[psutil.Process]) -> float:
    return sum(process.memory_info().rss for process in processes) / 2**20


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60, pause: float = 0.02) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting for {what}")
        time.sleep(pause)


def patiently(request: Callable[[], T]) -> T:
    """Repeat a request for as long as its failure may pass, up to two minutes."""
    deadline = time.monotonic() + 120
    while True:
        try:
            return request()
        except FleetError as error:
            if not is_passing(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


@dataclass
class Lab:
    """An emulator with its default settings: a SQLite file, and the journal on."""

    server: subprocess.Popen
    home: Path
    env: dict[str, str]
    url: str
    api_key: str
    admin_token: str
    workspace_id: str

    def control(self) -> Control:
        return Control(self.url, self.admin_token)

    @contextmanager
    def node(self, config: str = "echo_node.py") -> Iterator[subprocess.Popen]:
        cli = (sys.executable, "-m", "relay_sdk.cli", "node")
        with running(*cli, "up", "--config", f"benchmarks/{config}", env=self.env, stderr=subprocess.DEVNULL) as node:
            subprocess.run(
                [*cli, "status", "--wait-for", "30"], cwd=ROOT, env=self.env, check=True, capture_output=True
            )
            yield node


@contextmanager
def lab(db: str | None = None, home: Path | None = None) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as scratch:
        home = home or Path(scratch)
        env = {"PATH": os.environ["PATH"], "RELAYLAB_HOME": str(home)}
        serve = (sys.executable, "-m", "broker_emulator", "serve", "--port", "0", *(("--db", db) if db else ()))
        with running(*serve, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            if not server.stdout.readline():
                raise SystemExit("The emulator did not start")
            found = discovery.every(home)[0]
            env["RELAY_BASE_URL"] = found.url
            yield Lab(server, home, env, found.url, found.api_key, found.admin_token, found.workspace_id)
