"""What the commands and the fixtures cost."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import load, processes
from benchmarks.echo_node import node
from broker_emulator.testing import Emulator


def _median_ms(call, count: int) -> str:
    durations = []
    for _ in range(count):
        started = time.perf_counter()
        call()
        durations.append(time.perf_counter() - started)
    return f"{statistics.median(durations) * 1000:,.0f}"


def _start_and_stop(env: dict[str, str]) -> float:
    started = time.perf_counter()
    command = (
        sys.executable,
        "-m",
        "broker_emulator",
        "serve",
        "--port",
        "0",
        "--db",
        f"{env['RELAYLAB_HOME']}/other.db",
    )
    with processes.running(*command, env=env, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        return time.perf_counter() - started


_TIMED_FIXTURE = """
import time
def test_it(request):
    started = time.perf_counter()
    request.getfixturevalue("relay_workspace")
    print("seconds", time.perf_counter() - started)
"""


def _pytest_costs() -> tuple[float, float]:
    """In ms: the first fixture of a run, and the import of our plugin in a run that does not use it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(_TIMED_FIXTURE)

        def seconds(*arguments: str) -> float:
            output = subprocess.check_output([sys.executable, *arguments], cwd=folder, stderr=subprocess.DEVNULL)
            return float(re.search(rb"seconds (\S+)", output)[1])

        plugin = "import time, pytest; t = time.perf_counter(); import broker_emulator.testing.plugin"
        return (
            load.p50([seconds("-m", "pytest", "-s") for _ in range(5)]),
            load.p50([seconds("-c", f"{plugin}; print('seconds', time.perf_counter() - t)") for _ in range(5)]),
        )


def run() -> None:
    rows = []
    with processes.lab() as lab, lab.node():

        def python(*arguments: str) -> str:
            return _median_ms(
                lambda: subprocess.run([sys.executable, *arguments], env=lab.env, check=True, capture_output=True), 7
            )

        rows.append(
            ["Importing fastapi, sqlmodel and uvicorn alone", python("-c", "import fastapi, sqlmodel, uvicorn")]
        )
        starts = [_start_and_stop(lab.env) for _ in range(7)]
        rows.append(["`broker-emulator serve`, until ready", f"{load.p50(starts):,.0f}"])
        for command in (["--help"], ["fleet", "nodes"], ["fleet", "invoke", "echo", '{"n": 1, "text": ""}']):
            rows.append([f"`agent-relay {' '.join(command[:2])}`", python("-m", "relay_sdk.cli", *command)])
        rows.append(["`crewx-bridge --help`", python("-m", "bridge", "--help")])

    with Emulator() as emulator:

        def whole_test() -> None:
            with emulator.workspace() as workspace:
                workspace.serve(node)
                if workspace.invoke("echo", {"n": 1, "text": ""}).status != "completed":
                    raise SystemExit("The invocation failed")

        rows.append(
            ["A fresh `relay_workspace`, made and removed", _median_ms(lambda: emulator.workspace().close(), 100)]
        )
        rows.append(["A test that serves a node and invokes it", _median_ms(whole_test, 50)])
    first, plugin = _pytest_costs()
    rows += [
        ["The first `relay_workspace` of a run", f"{first:,.0f}"],
        ["Our plugin, in a run that does not use it", f"{plugin:.0f}"],
    ]
    print("Commands and fixtures\n")
    load.print_table(["Median", "ms"], rows)
