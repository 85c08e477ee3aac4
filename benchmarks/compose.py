"""How long the compose workspace takes to become healthy, from a built image."""

import os
import secrets
import statistics
import subprocess
import time

from benchmarks import load
from benchmarks.processes import ROOT

GOAL_SECONDS = 15
ROUNDS = 5


def run() -> bool:
    command = ["docker", "compose", "--project-name", f"relaylab-bench-{secrets.token_hex(4)}"]

    def compose(*arguments: str) -> float:
        started, env = time.monotonic(), os.environ | {"RELAYLAB_PORT": "0"}
        done = subprocess.run([*command, *arguments], cwd=ROOT, env=env, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return time.monotonic() - started

    times: dict[str, list[float]] = {"with no volumes": [], "with its data kept": []}
    for _ in range(ROUNDS):
        try:
            for taken in times.values():
                taken.append(compose("up", "--no-build", "--wait"))
                if taken[-1] > GOAL_SECONDS:
                    print(f"{taken[-1]:.1f} s, at a load of {os.getloadavg()[0]:.1f}:", flush=True)
                    subprocess.run([*command, "logs", "--timestamps"], cwd=ROOT)
                compose("down")
        finally:
            compose("down", "--volumes")
    for name, taken in times.items():
        print(f"`up --wait` {name}: median {statistics.median(taken):.1f} s, slowest {max(taken):.1f} s of {ROUNDS}")
    return load.goals((f"healthy within {GOAL_SECONDS} s", max(map(max, times.values())) <= GOAL_SECONDS))
