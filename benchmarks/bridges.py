"""How soon an administrator's start has a runner on an idle Bridge, and what the idle daemon costs."""

import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from benchmarks import load, processes
from broker_emulator.testing import Bridge
from broker_emulator.testing.crewx import CrewX

GOAL_MS, GOAL_MIB, GOAL_CPU_PERCENT = 100, 60, 0.5
GOAL_STATUS_MS = 500
IDLE_SECONDS = 30
SAMPLES = {"current": (15, 0.5), "previous": (7, 10)}
"""How many starts, and how long the daemon is idle before each. Polling needs that long to back off."""


def one_run(bridge: Bridge, agent: str) -> list[float]:
    """Seconds until the runner exists and until the agent is running; then of a message, and of a stop."""
    daemon, started = psutil.Process(bridge.process.pid), time.perf_counter()
    command = bridge.start_agent(agent, wait=False)["command_id"]
    while not any("bridge.runner" in (child.as_dict(["cmdline"])["cmdline"] or []) for child in daemon.children()):
        time.sleep(0.001)
    marks = [time.perf_counter()]
    if bridge.wait_for_command(command)["state"] != "succeeded":
        raise SystemExit(f"The agent did not start:\n{bridge.log}")
    marks.append(time.perf_counter())
    if bridge.ask(agent, "ping") != "echo: ping":
        raise SystemExit("The agent gave a wrong answer")
    marks.append(time.perf_counter())
    bridge.stop_agent(agent)
    return [marks[0] - started, marks[1] - started, marks[2] - marks[1], time.perf_counter() - marks[2]]


def run() -> bool:
    rows = []
    with processes.lab() as lab, closing(lab.control()) as control:
        for profile, (count, idle) in SAMPLES.items():
            created = control.call("POST", body={"crewx_profile": profile})
            crewx = CrewX(control, created["slug"], created["user_token"])
            with tempfile.TemporaryDirectory() as root, Bridge(crewx, Path(root)) as bridge:
                bridge.start()
                agent, samples = bridge.create_agent(), []
                for _ in range(count):
                    time.sleep(idle)
                    samples.append(one_run(bridge, agent))
                daemon = [psutil.Process(bridge.process.pid)]
                before = processes.cpu_seconds(daemon)
                time.sleep(IDLE_SECONDS)
                cpu = (processes.cpu_seconds(daemon) - before) / IDLE_SECONDS * 100
                medians = [load.p50(list(column)) for column in zip(*samples, strict=True)]
                status = load.median_ms(partial(bridge.run, "status"), 7)
                rows.append([profile, *medians, status, processes.rss_mib(daemon), cpu])
    print("Bridge, with the scripted agent (median ms)\n")
    headings = ["Server", "Start to runner", "Start to running", "Message and answer", "Stop", "`status`"]
    load.print_table(
        [*headings, "Idle MiB", "Idle CPU %"],
        [[row[0], *(f"{each:,.0f}" for each in row[1:-1]), row[-1]] for row in rows],
    )
    met = rows[0][1] <= GOAL_MS and all(row[-2] < GOAL_MIB and row[-1] < GOAL_CPU_PERCENT for row in rows)
    goal = f"a runner within {GOAL_MS} ms, and idle under {GOAL_MIB} MiB and {GOAL_CPU_PERCENT}% of a core"
    return load.goals(
        (goal, met), (f"`status` within {GOAL_STATUS_MS} ms", all(row[-3] <= GOAL_STATUS_MS for row in rows))
    )
