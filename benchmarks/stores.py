"""The round trip with a million invocations stored, and on PostgreSQL."""

import sqlite3
import tempfile
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from benchmarks import load, processes, round_trip
from tests.support.postgres import Cluster

STORED = 1_000_000
GOAL_SHARE = 0.8


async def _fill(home: Path) -> None:
    """Copies of a real call. Half have the scattered ids that an idempotency key gives."""
    async with round_trip.over_http(200, partial(processes.lab, home=home)) as (drive, _, _):
        await drive(1, 0.01)
    with closing(sqlite3.connect(home / "emulator.db")) as connection, connection:
        names = [row[1] for row in connection.execute("PRAGMA table_info(invocation)")]
        own = {"seq": "seq - n", "id": "'inv_' || iif(n % 2, 'idem_' || lower(hex(randomblob(32))), seq - n)"}
        connection.execute("PRAGMA cache_size = -500000")
        connection.execute(
            f"""WITH RECURSIVE numbers(n) AS (SELECT {STORED} UNION ALL SELECT n - 1 FROM numbers WHERE n > 1)
            INSERT INTO invocation SELECT {", ".join(own.get(name, name) for name in names)}
            FROM (SELECT * FROM invocation ORDER BY seq LIMIT 1) CROSS JOIN numbers"""
        )
        if connection.execute("SELECT count(*) FROM invocation").fetchone()[0] < STORED:
            raise SystemExit("The store was not filled")


async def run(rounds: int, seconds: float) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        await _fill(Path(folder))
        full, rows = partial(processes.lab, home=Path(folder)), []
        for name, system in (("HTTP (aiohttp)", round_trip.over_http), ("`Workspace.invoke`", round_trip.over_sdk)):
            figures = await round_trip.compare({0: system, 1: partial(system, start=full)}, 200, rounds, seconds)
            rows.append([name, *(f"{each.rate:,.0f}" for each in figures.values()), figures[1].rate / figures[0].rate])
    print("A large store\n")
    load.print_table(["calls/s at 32", "Empty", f"{STORED:,} stored", "Share"], rows)

    with Cluster(durable=True) as cluster:

        def one_replica(size: int):
            return round_trip.over_http(size, partial(processes.lab, cluster.database()))

        @asynccontextmanager
        async def two_replicas(size: int):
            with processes.lab(url := cluster.database()) as second:
                async with round_trip.over_http(size, partial(processes.lab, url), second) as system:
                    yield system

        systems = {"One replica": one_replica, "Caller on one, node on another": two_replicas}
        figures = await round_trip.compare(systems, 200, rounds, seconds)
    print("PostgreSQL\n")
    load.print_table(
        ["Round trip", "calls/s at 32", "p50 ms at 1", "p99 ms at 1"],
        [[name, f"{each.rate:,.0f}", each.p50, each.p99] for name, each in figures.items()],
    )
    return load.goals((f"{GOAL_SHARE}x of an empty store's calls/s", all(row[-1] >= GOAL_SHARE for row in rows)))
