"""python -m benchmarks [round-trip] [messaging] [workers] [bridge] [interfaces]. Exits 1 if a goal is missed."""

import argparse
import os
import platform
import sqlite3

import uvloop

from benchmarks import bridges, interfaces, messaging, round_trip, workers

PARTS = ("round-trip", "messaging", "workers", "bridge", "interfaces")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--seconds", type=float, default=3, help="the length of each measurement of the round trip")
options = parser.parse_args()
parts = options.parts or PARTS
if unknown := set(parts) - set(PARTS):
    parser.error(f"no such part: {min(unknown)}")

print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, ", end="")
print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}\n")
met = []
if "round-trip" in parts:
    met.append(uvloop.run(round_trip.run(options.rounds, options.seconds)))
if "messaging" in parts:
    met.append(uvloop.run(messaging.run()))
if "workers" in parts:
    met.append(uvloop.run(workers.run()))
if "bridge" in parts:
    met.append(bridges.run())
if "interfaces" in parts:
    interfaces.run()
raise SystemExit(0 if all(met) else 1)
