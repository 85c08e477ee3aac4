"""Invoke, run on a worker, get the result: Relay Lab beside Celery on Redis."""

import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks import load, processes
from benchmarks.celery_app import make_app
from relay_sdk.fleet import Connection, Workspace

GOAL_RATIO = 2
GOAL_SDK_RATIO = 1
GOAL_MIB = 100


def payload(n: int, size: int) -> dict:
    return {"n": n, "text": "x" * (size - 20)}


def check(result: object, sent: dict) -> None:
    if result != sent:
        raise SystemExit(f"A wrong result: {result!r:.200}")


@asynccontextmanager
async def over_http(size: int, start=processes.lab, second: processes.Lab | None = None):
    """With `second`, the caller uses that replica."""
    with start() as lab, lab.node() as node:
        async with load.api((second or lab).url) as api:
            token = (await api("POST", "/v1/agents", lab.api_key, {"name": f"caller-{time.time_ns()}"}))["token"]

            async def call(n: int) -> None:
                sent = payload(n, size)
                answer = await api("POST", "/v1/nodes/bench/actions/echo/invoke?wait_ms=30000", token, {"input": sent})
                check(answer["output"], sent)

            yield partial(load.on_tasks, call), lab.server, node


@asynccontextmanager
async def over_sdk(size: int, start=processes.lab):
    with start() as lab, lab.node() as node:
        async with Workspace(Connection(lab.url, lab.api_key, home=lab.home)) as workspace:

            async def call(n: int) -> None:
                sent = payload(n, size)
                check((await workspace.invoke("echo", sent)).output, sent)

            yield partial(load.on_tasks, call), lab.server, node


@asynccontextmanager
async def celery(size: int):
    with socket.create_server(("127.0.0.1", 0)) as probe:  # Redis cannot pick a port itself
        port = probe.getsockname()[1]
    url = f"redis://127.0.0.1:{port}/0"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    worker = [sys.executable, "-m", "celery", "-A", "benchmarks.celery_app:app", "worker", "--concurrency", "2"]
    worker += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.running("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder, **quiet) as redis,
    ):
        processes.wait_until(lambda: psutil.Process(redis.pid).net_connections(), "Redis")
        env = {"PATH": os.environ["PATH"], "BENCH_REDIS_URL": url}
        with processes.running(*worker, env=env, **quiet) as workers, ThreadPoolExecutor(load.CONCURRENCY) as pool:
            echo = make_app(url).tasks["echo"]

            def call(n: int) -> None:
                sent = payload(n, size)
                check(echo.delay(sent).get(timeout=30), sent)

            pool.submit(call, 0).result()
            yield partial(load.on_threads, pool, call), redis, workers


CELERY, HTTP, SDK = "Celery on Redis", "Relay Lab, HTTP (aiohttp)", "Relay Lab, `Workspace.invoke`"
SYSTEMS = {HTTP: over_http, CELERY: celery, SDK: over_sdk}


class Figures(NamedTuple):
    rate: float
    p50: float
    p99: float
    cpu: float
    memory: float


async def measure(system, size: int, seconds: float) -> Figures:
    async with system(size) as (drive, server, worker):
        await drive(load.CONCURRENCY, seconds / 4)
        alone = await drive(1, seconds)
        everyone = [psutil.Process(), *processes.family(server), *processes.family(worker)]
        cpu, started = processes.cpu_seconds(everyone), time.perf_counter()
        calls = len(await drive(load.CONCURRENCY, seconds))
        elapsed, cpu = time.perf_counter() - started, processes.cpu_seconds(everyone) - cpu
        memory = processes.rss_mib(processes.family(server))
    return Figures(calls / elapsed, load.p50(alone), load.percentile(alone, 0.99), cpu / calls * 1000, memory)


async def compare(systems: dict, size: int, rounds: int, seconds: float) -> dict[str, Figures]:
    """Each round measures every system. Gives the medians."""
    samples = {name: [] for name in systems}
    for _ in range(rounds):
        for name, system in systems.items():
            samples[name].append(await measure(system, size, seconds))
    return {name: Figures(*map(statistics.median, zip(*rows, strict=True))) for name, rows in samples.items()}


async def run(rounds: int, seconds: float) -> bool:
    if not shutil.which("redis-server"):
        raise SystemExit("The comparison needs redis-server on the PATH (Debian: apt-get install redis-server)")
    met = True
    for size, repeats in ((200, rounds), (20_000, 1)):
        medians = await compare(SYSTEMS, size, repeats, seconds)
        ours, sdk, theirs = medians[HTTP], medians[SDK], medians[CELERY]
        print(f"Round trip, {size:,}-byte payload (median of {repeats})\n")
        load.print_table(
            ["System", "calls/s at 32", "against Celery", "p50 ms at 1", "p99 ms at 1", "CPU ms a call", "server MiB"],
            [
                [name, f"{rate:,.0f}", f"{rate / theirs.rate:.1f}x", p50, p99, cpu, f"{memory:.0f}"]
                for name, (rate, p50, p99, cpu, memory) in medians.items()
            ],
        )
        if size == 200:
            met = load.goals(
                (f"{GOAL_RATIO}x Celery's calls/s", ours.rate >= GOAL_RATIO * theirs.rate),
                (f"within {GOAL_MIB} MiB", ours.memory <= GOAL_MIB),
                (f"{GOAL_SDK_RATIO}x through the SDK", sdk.rate >= GOAL_SDK_RATIO * theirs.rate),
                ("a p50 below Celery's", ours.p50 < theirs.p50),
            )
    return met
