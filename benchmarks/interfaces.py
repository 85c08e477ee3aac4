"""What the commands and the fixtures cost."""

import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from benchmarks import load, processes
from benchmarks.echo_node import node
from broker_emulator.testing import Emulator

_TIMED_FIXTURE = """
import time
def test_it(request):
    started = time.perf_counter()
    request.getfixturevalue("relay_workspace")
    print("seconds", time.perf_counter() - started)
"""
_TIMED_PLUGIN = """
import time, pytest
started = time.perf_counter()
import broker_emulator.testing.plugin
print("seconds", time.perf_counter() - started)
"""
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_IMPORTS = "Importing fastapi, sqlmodel and uvicorn alone"


def _first_answer() -> float:
    started = time.perf_counter()
    with processes.lab() as lab, _DIRECT.open(f"{lab.url}/health"):
        return time.perf_counter() - started


def _printed_ms(*arguments: str) -> float:
    """For a program that times a part of itself."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(_TIMED_FIXTURE)
        runs = (subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True) for _ in range(5))
        return load.p50([float(re.search(rb"seconds (\S+)", each.stdout)[1]) for each in runs])


def _commands() -> list[tuple[str, float, float | None]]:
    with processes.lab() as lab, lab.node(), tempfile.TemporaryDirectory() as folder:

        def python(*arguments: str, count: int = 7) -> float:
            command = [sys.executable, *arguments]
            return load.median_ms(lambda: subprocess.run(command, env=lab.env, check=True, capture_output=True), count)

        imports, relay = python("-c", "import fastapi, sqlmodel, uvicorn"), ("-m", "relay_sdk.cli")
        rows = [
            (_IMPORTS, imports, None),
            (
                "`broker-emulator serve`, until its first answer",
                load.p50([_first_answer() for _ in range(7)]),
                1.8 * imports,
            ),
            ("`agent-relay --help`", python(*relay, "--help"), None),
            ("`agent-relay fleet nodes`", python(*relay, "fleet", "nodes"), 500),
            ("`agent-relay fleet invoke`", python(*relay, "fleet", "invoke", "echo", '{"n": 1, "text": ""}'), None),
            ("`crewx-bridge --help`", python("-m", "bridge", "--help"), None),
            ("`broker-emulator clock advance`", python("-m", "broker_emulator", "clock", "advance", "1"), None),
            ("`broker-emulator compat`", python("-m", "broker_emulator", "compat", count=1), 60_000),
        ]
        control = lab.control()
        token = control.request("POST", "/v1/agents", lab.api_key, {"name": "writer"})["data"]["token"]
        for n in range(10_000):
            control.request("POST", "/v1/channels/general/messages", token, {"text": f"Message {n} of many"})
        for verb in ("save", "load"):
            snapshot = python("-m", "broker_emulator", "snapshot", verb, f"{folder}/snapshot.json", count=3)
            rows.append((f"`broker-emulator snapshot {verb}`, 10,000 messages", snapshot, None))
        return rows


def _fixtures() -> list[tuple[str, float, float | None]]:
    with Emulator() as emulator:

        def fresh_workspace() -> None:
            with emulator.workspace(relay_profile="compatible", crewx_profile="current") as workspace:
                workspace.review()

        def whole_test() -> None:
            with emulator.workspace(relay_profile="compatible", crewx_profile="current") as workspace:
                workspace.serve(node)
                if workspace.invoke("echo", {"n": 1, "text": ""}).status != "completed":
                    raise SystemExit("The invocation failed")
                workspace.review()

        rows = [
            ("A fresh `relay_workspace`, made, reviewed and removed", load.median_ms(fresh_workspace, 100), 5),
            ("A test that serves a node and invokes it", load.median_ms(whole_test, 50), 30),
        ]
    return [
        *rows,
        ("The first `relay_workspace` of a run", _printed_ms("-m", "pytest", "-s"), 1500),
        ("Our plugin, in a run that does not use it", _printed_ms("-c", _TIMED_PLUGIN), 20),
    ]


def run() -> bool:
    rows = _commands() + _fixtures()
    print("Commands and fixtures\n")
    shown = [[name, f"{ms:,.{1 if ms < 50 else 0}f}", f"{goal:,.0f}" if goal else ""] for name, ms, goal in rows]
    load.print_table(["Median", "ms", "Goal"], shown)
    return load.goals(("each within its goal", all(ms <= goal for _, ms, goal in rows if goal)))
