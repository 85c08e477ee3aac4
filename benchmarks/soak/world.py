"""The processes of one soak."""

import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from benchmarks import processes
from broker_emulator.testing import Bridge
from broker_emulator.testing.control import Control
from broker_emulator.testing.crewx import CrewX
from broker_emulator.testing.journal import describe
from broker_emulator.testing.lab import Lab
from relay_sdk.harness import HARNESSES
from tests.support.postgres import Cluster

API_KEY, ADMIN_TOKEN, USER_TOKEN, AGENT_TOKEN = (
    "rk_live_soak-key",
    "soak-admin",
    "crwu_soak-user",
    "at_live_soak-caller",
)

_SEED = {
    "name": "soak",
    "api_key": API_KEY,
    "timers": {"command_lease": 3, "bridge_heartbeat": 2},
    "agents": [{"name": "caller", "token": AGENT_TOKEN}],
    "users": [{"name": "ops", "role": "admin", "token": USER_TOKEN}],
}


class Program:
    def __init__(self, name: str, folder: Path, arguments: list, env: dict[str, str]) -> None:
        self.name, self.log = name, folder / f"{name}.log"
        self._command, self._env = [sys.executable, "-m", *map(str, arguments)], env
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=processes.ROOT, env=self._env, stdout=log, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(60)


class World:
    """One emulator on SQLite, or two replicas on PostgreSQL. Three nodes and two Bridges are spread over them."""

    def __init__(self, store: str, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.handler_starts, self.agent_starts = folder / "handler-starts", folder / "agent-starts"
        self.agent_starts.touch()
        self.cluster = stack.enter_context(Cluster(durable=True)) if store == "postgres" else None
        (folder / "seed.json").write_text(json.dumps({"workspaces": [_SEED]}))
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "RELAYLAB_HOME": str(folder / "home")}
        self.emulators, self.urls = [], []
        for number in range(2 if self.cluster else 1):
            with socket.create_server(("127.0.0.1", 0)) as probe:  # it must come back on the same port
                port = probe.getsockname()[1]
            db = self.cluster.url() if self.cluster else folder / "emulator.db"
            serve = ["broker_emulator", "serve", "--port", port, "--db", db, "--seed", folder / "seed.json"]
            own = {"BROKER_EMULATOR_ADMIN_TOKEN": ADMIN_TOKEN}
            self.emulators.append(Program(f"emulator-{number}", folder, serve, env | own))
            stack.callback(self.emulators[-1].stop)
            self.urls.append(f"http://127.0.0.1:{port}")
        self.controls = [stack.enter_context(closing(Control(url, ADMIN_TOKEN))) for url in self.urls]
        self.wait_for_emulators()
        self.lab = Lab(self.controls[0], self.controls[0].call("GET")["workspaces"][0]["id"])

        self.nodes = []
        for number in range(3):
            name, url = f"node-{number}", self.urls[number % len(self.urls)]
            own = {"RELAY_BASE_URL": url, "RELAY_WORKSPACE_KEY": API_KEY, "SOAK_NAME": name}
            own |= {"SOAK_STARTS": str(self.handler_starts), "RELAYLAB_HOME": str(folder / name)}
            up = ["relay_sdk.cli", "node", "up", "--config", "benchmarks/soak/node.py", "--log-level", "warn"]
            self.nodes.append(Program(name, folder, up, env | own))
            stack.callback(self.nodes[-1].stop)
        self.bridges = [stack.enter_context(self._bridge(number)) for number in range(2)]
        for bridge in self.bridges:
            bridge.start()
        self.wait_for_nodes()

    def _bridge(self, number: int) -> Bridge:
        """Its `gemini` is the scripted agent, which first writes its model, the agent's name, to the ledger's file."""
        (root := self.folder / f"machine-{number}").mkdir()
        bridge = Bridge(CrewX(self.controls[number % len(self.controls)], "soak", USER_TOKEN), root)
        (program := Path(bridge.env["PATH"], "gemini")).parent.mkdir()
        record = f'echo "$@" >> {shlex.quote(str(self.agent_starts))}'
        program.write_text(f"#!/bin/sh\n{record}\nexec {shlex.join(HARNESSES['scripted'].command)}\n")
        program.chmod(0o755)
        return bridge

    def wait_for_emulators(self) -> None:
        for control in self.controls:
            processes.patiently(lambda control=control: control.request("GET", "/health", ADMIN_TOKEN))

    def wait_for_nodes(self) -> None:
        def online() -> bool:
            roster = processes.patiently(lambda: self.controls[0].request("GET", "/v1/nodes", API_KEY))["data"]
            return sum(node["handlers_live"] for node in roster) == len(self.nodes)

        processes.wait_until(online, "the nodes")

    def save_journal(self) -> None:
        (self.folder / "journal.txt").write_text(
            "\n".join(map(describe, processes.patiently(self.lab.journal.entries)))
        )

    def descriptors(self) -> dict[str, int]:
        running = {each.name: each.process for each in [*self.emulators, *self.nodes]}
        running |= {f"daemon-{number}": bridge.process for number, bridge in enumerate(self.bridges)}
        return {name: psutil.Process(process.pid).num_fds() for name, process in running.items()}


def left_behind(folder: Path) -> list[str]:
    """The processes whose home is in the folder."""
    everything = psutil.process_iter(["environ", "cmdline"])
    own = (each for each in everything if (each.info["environ"] or {}).get("HOME", "").startswith(str(folder)))
    return [" ".join(each.info["cmdline"]) for each in own]
