"""The commands and the fixture's methods, on a workspace of some size and on one ten times that."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import load, processes
from benchmarks.echo_node import echo
from bridge.state.home import Home
from bridge.state.journal import Entry, Journal, Report
from broker_emulator.testing import Emulator
from broker_emulator.testing.lab import Lab
from relay_sdk.fleet import define_node, on_message

SIZES = (100, 1000)
ROUNDS = 3
GOAL_FACTOR = 15
"""Ten times the job may take ten times as long, and timings vary."""

_CONFIG = """
from benchmarks.echo_node import echo
from relay_sdk.fleet import define_node, on_message
names = [f"act:{{n}}" for n in range({count})]
triggers = [on_message(name, match=name, input=dict(n=1, text="")) for name in names]
node = define_node(name="big", capabilities=dict.fromkeys(names, echo), triggers=triggers)
"""


def _write_seed(path: Path, size: int) -> Path:
    names = [f"name-{n}" for n in range(size)]
    seed = {
        "name": "grown",
        "agents": [{"name": name} for name in names],
        "channels": [{"name": name, "members": [name]} for name in names],
        "triggers": [{"action": "echo", "channel": name, "pattern": name} for name in names],
    }
    path.write_text(json.dumps({"workspaces": [seed]}))
    return path


def _write_project(folder: Path, size: int) -> None:
    (folder / "agent-relay.py").write_text(_CONFIG.format(count=size // 10))
    (folder / "input.json").write_text(json.dumps({"n": 1, "text": "x" * size * 500}))
    (personas := folder / ".agentworkforce/workforce/personas").mkdir(parents=True)
    for n in range(size):
        persona = {"id": f"p{n}", "intent": "review", "description": "Reviews", "harness": "scripted"}
        persona |= {"model": "small", "systemPrompt": "Review.", "harnessSettings": {}}
        (personas / f"p{n}.json").write_text(json.dumps(persona))
    with Journal(Home.locate({"HOME": str(folder)})) as journal:
        for n in range(size):
            outcome = Report(body={"status": "succeeded"}, state="delivered")
            ids = {"machine_id": "m", "id": f"cmd_{n}", "run_id": f"run_{n}", "lease_id": "l"}
            journal.save(Entry(type="start_agent", at=time.time(), outcome=outcome, **ids))


def _commands(size: int, folder: Path) -> dict[str, float]:
    _write_project(folder, size)
    with processes.lab() as lab, lab.node():
        env = lab.env | {"HOME": str(folder), "PYTHONPATH": str(processes.ROOT), "CREWX_BRIDGE_ALLOW_ROOT": "1"}
        modules = {"agent-relay": "relay_sdk.cli", "broker-emulator": "broker_emulator", "crewx-bridge": "bridge"}

        def timed(line: str) -> tuple[str, float]:
            program, *arguments = line.split()
            command = [sys.executable, "-m", modules[program], *arguments]
            options = {"cwd": folder, "env": env, "check": True, "capture_output": True}
            return f"`{line}`", load.median_ms(lambda: subprocess.run(command, **options), 1)

        _write_seed(folder / "seed.json", size)
        figures = [timed("broker-emulator seed seed.json")]
        workspace = Lab(lab.control(), lab.workspace_id)
        for n in range(size):
            workspace.simulate_node(f"node-{n}")
        lines = [f"agent-relay fleet {what}" for what in ("nodes", "status", "triggers", "invoke echo @input.json")]
        lines += ["agent-relay fleet post name-0 hello", "agent-relay fleet agents", "agent-relay node check"]
        lines += ["agent-relay persona list", "broker-emulator journal", "crewx-bridge runs --all"]
        return dict(figures + [timed(line) for line in lines])


def _fixture(size: int, folder: Path) -> dict[str, float]:
    figures = {}

    def timed(name: str, work: Callable[[], object]) -> None:
        figures[name] = load.median_ms(work, 1)

    names = [f"act:{n}" for n in range(size // 10)]
    triggers = [on_message(name, match=f"{name}!", input={"n": 1, "text": ""}) for name in names]
    node = define_node(name="big", capabilities=dict.fromkeys(names, echo), triggers=triggers)
    with Emulator() as emulator:
        with emulator.workspace() as warm:
            warm.seed(_write_seed(folder / "seed.json", 1))
            warm.serve(node)
            warm.post("general", "act:0!")
            warm.wait_for_invocation()
        workspace, each = emulator.workspace(), range(size)
        timed("`seed`", lambda: workspace.seed(_write_seed(folder / "seed.json", size)))
        timed("`serve`", lambda: workspace.serve(node))
        timed("`invoke`, N times", lambda: [workspace.invoke("act:1", {"n": n, "text": ""}) for n in each])
        timed(
            "`post` and `wait_for_invocation`, N times",
            lambda: [(workspace.post("quiet", f"{names[n // 10]}!"), workspace.wait_for_invocation()) for n in each],
        )
        timed("`simulate_node`, N times", lambda: [workspace.simulate_node(f"node-{n}") for n in each])
        timed("`spawn` on any of those, 20 times", lambda: [workspace.spawn("claude", name=f"w{n}") for n in range(20)])
        timed("`clock.advance`", lambda: workspace.clock.advance(86_400))
        timed("`journal.entries`", workspace.journal.entries)
        timed("`save_snapshot`", lambda: workspace.save_snapshot(folder / "snapshot.json"))
        timed("The end of the test", lambda: (workspace.review(), workspace.close()))
    return figures


def _measure(size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return _commands(size, Path(folder)) | _fixture(size, Path(folder))


def run() -> bool:
    rounds = [[_measure(size) for size in SIZES] for _ in range(ROUNDS)]
    small, large = (
        {name: statistics.median(each[name] for each in column) for name in column[0]}
        for column in zip(*rounds, strict=True)
    )
    print("Ten times the size\n")
    load.print_table(
        ["ms", *(f"N = {size:,}" for size in SIZES)],
        [[name, f"{small[name]:,.0f}", f"{large[name]:,.0f}"] for name in small],
    )
    return load.goals(
        ("no cost grows faster than its job", all(large[name] <= GOAL_FACTOR * small[name] for name in small))
    )
