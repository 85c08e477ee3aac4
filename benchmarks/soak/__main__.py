"""python -m benchmarks.soak. Exits 1 if the ledger finds anything, and then keeps the logs."""

import argparse
import asyncio
import json
import random
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import uvloop

from benchmarks import load, processes
from benchmarks.soak import clients
from benchmarks.soak.chaos import Chaos
from benchmarks.soak.ledger import Ledger
from benchmarks.soak.world import World, left_behind

_CALM_SHARE = 0.2
"""This much of the work comes after the last kill, so that a leak has processes to show in."""
_SPARE_DESCRIPTORS = 8


async def _work(world: World, ledger: Ledger, chaos: Chaos, options: argparse.Namespace) -> dict[str, int]:
    """Gives the descriptors that each process had, at work, before the calm part."""
    stop, stop_agents = asyncio.Event(), threading.Event()

    async def reach(calls: float) -> None:
        while ledger.calls < calls:
            await asyncio.sleep(0.02)
            if dead := [each.name for each in [*world.emulators, *world.nodes] if each.process.poll() is not None]:
                raise SystemExit(f"{dead[0]} has ended by itself")

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(clients.call_until(stop, world, ledger, random.Random(options.seed + 1)))
        for number, bridge in enumerate(world.bridges):
            tasks.create_task(asyncio.to_thread(clients.run_agents_until, stop_agents, bridge, ledger, f"m{number}"))
        try:
            step = options.invocations * (1 - _CALM_SHARE) / max(options.kills, 1)
            for kill in range(1, options.kills + 1):
                await asyncio.to_thread(chaos.change_faults)
                await reach(max(kill * step, ledger.calls + step / 4))
                await asyncio.to_thread(chaos.kill_one)
            await asyncio.to_thread(world.wait_for_emulators)
            await asyncio.to_thread(world.wait_for_nodes)
            for bridge in world.bridges:
                await asyncio.to_thread(bridge.wait_until, bridge.is_connected, "the daemon")
            before, calm = world.descriptors(), options.invocations * _CALM_SHARE
            for _ in range(10):
                await asyncio.to_thread(chaos.change_faults)
                await reach(ledger.calls + calm / 10)
            await reach(options.invocations)
            await asyncio.to_thread(chaos.clear_faults)
            return before
        finally:
            stop.set()
            stop_agents.set()


def _settle(world: World) -> dict[str, list[dict]]:
    """Gives all that is stored, once nothing is open, or after two minutes."""
    control, path, deadline = world.controls[0], f"/{world.lab.id}", time.monotonic() + 120
    while True:
        if not any(
            control.call("GET", f"{path}/invocations", status=s)["invocations"] for s in ("pending", "dispatched")
        ):
            tables = json.loads(control.transfer("GET", f"{path}/snapshot"))["tables"]
            fired = sum(row["trigger_id"] is not None for row in tables["invocation"])
            if fired >= len(tables["message"]) and all(row["completed_at"] for row in tables["invocation"]):
                return tables
        if time.monotonic() > deadline:
            return json.loads(control.transfer("GET", f"{path}/snapshot"))["tables"]
        time.sleep(0.5)


def soak(store: str, options: argparse.Namespace) -> tuple[list, list[str]]:
    folder, ledger, started = Path(tempfile.mkdtemp(prefix="relaylab-soak-")), Ledger(), time.monotonic()
    print(f"{store}: working in {folder}", flush=True)
    with ExitStack() as stack:
        world = World(store, folder, stack)
        chaos = Chaos(world, random.Random(options.seed))
        stack.callback(world.save_journal)
        before = uvloop.run(_work(world, ledger, chaos, options))
        memory = max(processes.rss_mib(processes.family(each.process)) for each in world.emulators)
        tables, after = _settle(world), world.descriptors()
    starts = world.handler_starts.read_text()
    problems = list(ledger.problems(tables, starts, world.agent_starts.read_text()))
    leaks = {name: count for name, count in after.items() if count > before[name] + _SPARE_DESCRIPTORS}
    problems += [f"{name} has gone from {before[name]} descriptors to {count}" for name, count in leaks.items()]
    problems += [f"a process was left behind: {command}" for command in left_behind(folder)]
    problems += [f"{log.name} has a traceback" for log in folder.glob("**/*.log") if "Traceback" in log.read_text()]
    if not problems:
        shutil.rmtree(folder)
    kills = ", ".join(f"{count} {kind}" for kind, count in sorted(chaos.kills.items()))
    counts = [len(tables["invocation"]), len(starts.splitlines()) - len(tables["invocation"]), len(tables["run"])]
    figures = [*counts, chaos.fault_hits, round(memory), round(time.monotonic() - started), len(problems)]
    return [store, kills, *(f"{figure:,}" for figure in figures)], problems


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--store", choices=["sqlite", "postgres"], action="append", help="by default, both")
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--invocations", type=int, default=100_000)
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()
outcomes = [soak(store, arguments) for store in arguments.store or ["sqlite", "postgres"]]
headings = ["Store", "Kills", "Invocations", "Run again after a node's death", "Bridge runs", "Fault hits"]
load.print_table([*headings, "Emulator MiB", "Seconds", "Problems"], [row for row, _ in outcomes])
for row, problems in outcomes:
    for problem in problems[:20]:
        print(f"{row[0]}: {problem}")
raise SystemExit(any(problems for _, problems in outcomes))
