import functools
import importlib.util
import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass, field

import pytest

from broker_emulator.core import logs
from broker_emulator.core.runtime import Runtime
from broker_emulator.relay.stream import events
from support import ROOT, need, reserved_port, schemas
from support.api import Api
from support.programs import Shell
from support.proxy import Proxy


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Run each emulator on a PostgreSQL that the tests start.")


@pytest.fixture(scope="session")
def cluster():
    need(importlib.util.find_spec("psycopg"), "psycopg")
    from support import postgres

    need(postgres.programs(), "a PostgreSQL server")
    with postgres.Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def new_database(request):
    """Gives the URL of an empty one, or None when the suite is on SQLite."""
    return request.getfixturevalue("cluster").database if request.config.getoption("postgres") else lambda: None


@pytest.fixture(scope="session", autouse=True)
def _store(pytestconfig, new_database):
    pytestconfig.option.relay_db = new_database() or pytestconfig.option.relay_db


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """No test sees the developer's home or Relay variables."""
    for name in list(os.environ):
        if name.startswith(
            (
                "RELAY_",
                "RELAYCAST_",
                "AGENT_RELAY_",
                "AGENT_WORKFORCE_",
                "CREWX_",
                "XDG_CONFIG_HOME",
                "BROKER_EMULATOR_",
            )
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RELAYLAB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def folder(tmp_path):
    """For a worker."""
    path = tmp_path / "checkout"
    path.mkdir()
    return path


@dataclass
class Wire:
    received: list = field(default_factory=list)
    sent: list = field(default_factory=list)
    events: list = field(default_factory=list)


_checked_shapes = set()


@pytest.fixture(autouse=True)
def wire(monkeypatch):
    """The whole text of each frame that an in-process emulator handles, and each event that it publishes.

    When the test ends, what the emulator sent is checked against the official client's schemas.
    """
    seen = Wire()
    record_frame, append = Runtime.record_frame, logs.append

    def record(self, socket, direction, kind, text):
        (seen.sent if direction == "out" else seen.received).append(text)
        record_frame(self, socket, direction, kind, text)

    def publish(tx, log, entries, size, **options):
        if log == events.LOG:
            seen.events += [events.frame_of(entry | {"seq": 1}) for entry in json.loads(entries)]
        return append(tx, log, entries, size, **options)

    monkeypatch.setattr(Runtime, "record_frame", record)
    monkeypatch.setattr(logs, "append", publish)
    yield seen
    if schemas.FOLDER.is_dir():  # test_wire_schemas.py says so when it is not
        for frame in [*map(json.loads, seen.sent), *seen.events]:
            name = "server-frames" if "v" in frame else "stream-events"
            # The stream client passes on events that it does not know.
            if (shape := schemas.shape(frame)) not in _checked_shapes and (
                "v" in frame or schemas.knows(name, frame["type"])
            ):
                assert schemas.problems(name, frame) == []
                _checked_shapes.add(shape)


@pytest.fixture
def api(relay_workspace):
    """The workspace's key."""
    owner = Api(relay_workspace.url, relay_workspace.api_key)
    with owner.stack:
        yield owner


@pytest.fixture
def alice(api):
    return api.agent("alice")


@pytest.fixture
def bob(api):
    return api.agent("bob")


@pytest.fixture
def shell(tmp_path, new_database):
    shell = Shell(tmp_path, functools.cache(new_database))
    yield shell
    shell.close()


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


@pytest.fixture
def proxy(relay_workspace):
    proxy = Proxy(relay_workspace.url)
    yield proxy
    proxy.close()


@pytest.fixture
def fakes(tmp_path, monkeypatch):
    """Puts fake harnesses on the PATH, and no real one. Calling it gives each start so far."""
    programs, log = tmp_path / "bin", tmp_path / "starts.jsonl"
    programs.mkdir()
    log.touch()
    for name in ("pi", "openclaw", "gemini", "qwen"):
        command = shlex.join([sys.executable, "-IS", str(ROOT / "tests/support/fake_harness.py")])
        (programs / name).write_text(f'#!/bin/sh\nFAKE_NAME={name} FAKE_LOG={log} exec {command} "$@"\n')
        (programs / name).chmod(0o755)
    for tool in ("sh", "sleep", "mkdir"):
        (programs / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(programs))
    return lambda: [json.loads(line) for line in log.read_text().split("\n")[:-1]]  # only whole lines
