"""python -m benchmarks [PART ...]. Exits 1 if a goal is missed."""

import argparse
import inspect
import os
import platform
import sqlite3

import uvloop

from benchmarks import bridges, capacity, compose, dashboard, growth, interfaces, messaging, round_trip, stores, workers

PARTS = {
    "round-trip": lambda: round_trip.run(options.rounds, options.seconds),
    "stores": lambda: stores.run(options.rounds, options.seconds),
    "messaging": messaging.run,
    "workers": workers.run,
    "bridge": bridges.run,
    "interfaces": interfaces.run,
    "growth": growth.run,
    "dashboard": dashboard.run,
    "capacity": capacity.run,
    "compose": compose.run,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all but compose, which needs Docker"
)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--seconds", type=float, default=3, help="the length of each measurement of the round trip")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"no such part: {min(unknown)}")

print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, ", end="")
print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}\n")
started = (PARTS[part]() for part in options.parts or [part for part in PARTS if part != "compose"])
met = [uvloop.run(each) if inspect.iscoroutine(each) else each for each in started]
raise SystemExit(0 if all(met) else 1)
