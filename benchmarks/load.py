"""Closed-loop load, and the figures taken from it."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import aiohttp
from pydantic_core import from_json, to_json

CONCURRENCY = 32


def percentile(seconds: list[float], share: float) -> float:
    """In milliseconds."""
    return sorted(seconds)[min(int(len(seconds) * share), len(seconds) - 1)] * 1000


def p50(seconds: list[float]) -> float:
    return statistics.median(seconds) * 1000


def median_ms(call, count: int) -> float:
    durations = []
    for _ in range(count):
        started = time.perf_counter()
        call()
        durations.append(time.perf_counter() - started)
    return p50(durations)


async def on_tasks(call: Callable[[int], Awaitable], concurrency: int, seconds: float) -> list[float]:
    """Each call's duration."""
    numbers, durations, end = itertools.count(), [], time.perf_counter() + seconds

    async def loop() -> None:
        while (started := time.perf_counter()) < end:
            await call(next(numbers))
            durations.append(time.perf_counter() - started)

    await asyncio.gather(*(loop() for _ in range(concurrency)))
    return durations


async def on_threads(pool: ThreadPoolExecutor, call: Callable[[int], object], concurrency: int, seconds: float):
    numbers, durations, end = itertools.count(), [], time.perf_counter() + seconds

    def loop() -> None:
        while (started := time.perf_counter()) < end:
            call(next(numbers))
            durations.append(time.perf_counter() - started)

    await asyncio.gather(*(asyncio.wrap_future(pool.submit(loop)) for _ in range(concurrency)))
    return durations


@asynccontextmanager
async def api(url: str):
    """A function that calls the Relay API and returns the envelope's data."""
    async with aiohttp.ClientSession(url) as session:

        async def call(method: str, path: str, token: str, body: object = None):
            headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
            async with session.request(method, path, headers=headers, data=body and to_json(body)) as response:
                answer = from_json(await response.read() or b'{"ok": true}')
            if not answer["ok"]:
                raise SystemExit(f"{method} {path}: {answer['error']}")
            return answer.get("data")

        yield call


def print_table(headings: list[str], rows: list[list]) -> None:
    """As Markdown, ready for the docs."""
    for row in [headings, ["---"] * len(headings), *rows]:
        print("|", " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)


def goals(*checks: tuple[str, bool]) -> bool:
    """Print whether each is met, and give whether all are."""
    for goal, met in checks:
        print(f"Goal, {goal}: {'met' if met else 'MISSED'}")
    print(flush=True)
    return all(met for _, met in checks)
