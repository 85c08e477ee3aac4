"""What a verified spawn adds to a harness's own start, and what an idle worker costs its node."""

import json
import subprocess
import time

import psutil

from benchmarks import load, processes
from relay_sdk.fleet import Connection, Workspace
from relay_sdk.harness import find_harness

GOAL_MS, GOAL_MIB = 100, 5
SAMPLES, IDLE = 30, 100


def own_start() -> float:
    """The scripted agent, driven by hand as far as a completed `session/new`."""
    requests = [("initialize", {"protocolVersion": 1}), ("session/new", {"cwd": "/", "mcpServers": []})]
    started = time.perf_counter()
    with subprocess.Popen(find_harness("scripted").command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        for id, (method, params) in enumerate(requests):
            agent.stdin.write(
                json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode() + b"\n"
            )
            agent.stdin.flush()
            if "result" not in json.loads(agent.stdout.readline()):
                raise SystemExit("The scripted agent did not start")
        return time.perf_counter() - started


async def timed(work) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def exchange(workspace: Workspace, name: str) -> None:
    await workspace.post(f"@{name}", "ping")
    while (await workspace.messages(f"@{name}", limit=1))[0].text != "echo: ping":
        pass


async def lifetimes(workspace: Workspace) -> list[float]:
    """The medians of the harness alone, a spawn, a message and its answer, and a release."""
    rows = []
    for _ in range(SAMPLES):
        steps = (
            workspace.spawn("scripted", name="w"),
            exchange(workspace, "w"),
            workspace.release("w", delete_agent=True),
        )
        rows.append([own_start(), *[await timed(step) for step in steps]])
    return [load.p50(list(column)) for column in zip(*rows, strict=True)]


async def run() -> bool:
    with processes.lab() as lab, lab.node("worker_node.py") as node:
        async with Workspace(Connection(lab.url, lab.api_key, home=lab.home)) as workspace:
            await workspace.release(await workspace.spawn("scripted", name="first"))  # which waits for the imports
            alone = await lifetimes(workspace)
            before = processes.rss_mib([psutil.Process(node.pid)])
            for n in range(IDLE):
                await workspace.spawn("scripted", name=f"idle-{n}")
                await exchange(workspace, f"idle-{n}")
            each = (processes.rss_mib([psutil.Process(node.pid)]) - before) / IDLE
            crowded = await lifetimes(workspace)
    print(f"Workers, with the scripted agent (median ms of {SAMPLES})\n")
    load.print_table(
        ["Idle workers on the node", "Harness alone", "Verified spawn", "Added", "Message and answer", "Release"],
        [[str(count), own, spawn, spawn - own, *rest] for count, (own, spawn, *rest) in ((0, alone), (IDLE, crowded))],
    )
    met = max(row[1] - row[0] for row in (alone, crowded)) <= GOAL_MS and each < GOAL_MIB
    print(f"An idle worker adds {each:.2f} MiB to the node's {before:.0f} MiB.")
    return load.goals((f"at most {GOAL_MS} ms added and under {GOAL_MIB} MiB a worker", met))
