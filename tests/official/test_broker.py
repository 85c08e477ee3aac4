"""The official Rust broker, from each of three `agent-relay-sdk` wheels, against the emulator."""

import asyncio
import shutil
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from broker_emulator.testing import Emulator
from broker_emulator.testing.control import Control
from broker_emulator.testing.journal import Journal, describe
from broker_emulator.testing.variables import client_variables
from relay_sdk.fleet import Connection, SpawnFailed, SpawnUnconfirmed, Workspace, define_node, spawn, start_serve_node
from support import ROOT, eventually, need, pages, subset
from support.api import Api

pytestmark = pytest.mark.official

HERE = Path(__file__).parent
# Any other version that has been installed is tested too: make test-official BROKERS=12.2.0
VERSIONS = {"14.0.0", "11.8.2", "10.6.7"} | {each.name.partition("-")[2] for each in ROOT.glob(".clients/broker-*")}


class Lab:
    """An emulator on a file, which can be restarted, and a broker in a home and a folder of its own."""

    def __init__(self, shell, version):
        self.shell = shell
        self.verifies = tuple(map(int, version.split("."))) >= (11, 8, 2)
        self.environment = ROOT / ".clients" / f"broker-{version}"
        binary = next(self.environment.glob("lib/*/site-packages/agent_relay/bin/agent-relay-broker"), None)
        self.binary = shutil.copy(need(binary, "the official brokers, from `make clients`"), shell.project.parent)
        self.heard_file = shell.project / "heard.txt"
        self._db = shell.project.parent / "emulator.db"
        self.emulator = Emulator(db=self._db).start()
        anonymous = Api(self.emulator.url, None)
        created = anonymous.post("/v1/workspaces", {"name": "lab"})
        self.api = anonymous.with_token(created["api_key"], id=created["workspace_id"])
        self.alice = self.api.agent("alice")
        shell.env |= client_variables(self.api.url, self.api.token)
        shell.env |= {"TMPDIR": str(shell.project.parent), "DO_NOT_TRACK": "1", "RELAY_INJECT_RATE_MS": "0"}
        shell.env |= {"RELAY_BROKER_API_KEY": "br_test", "AGENT_RELAY_NODE_HARNESSES": "stub"}
        shell.env |= {"AGENT_RELAY_BROKER_LOG": "stderr", "RUST_LOG": "info"}

    def start_broker(self):
        self.broker = self.shell.start(self.binary, "init", "--name", "node1", "--channels", "general", "--persist")
        self.broker_api = self.api.with_token(None)
        self.broker_api.url = self.broker.prints(r"API listening on (http://[\d.:]+)\s")
        self.wait_for_node()

    def wait_for_node(self):
        def online():
            assert self.broker.process.poll() is None, self.broker.stderr
            return self.api.get("/v1/nodes", name="node1", status="online", capability="spawn:stub")

        return eventually(online)[0]

    def restart_emulator(self, meanwhile=lambda lab: None):
        """`meanwhile` has the same data on another port, where the broker does not look."""
        port = int(self.api.url.rpartition(":")[2])
        self.emulator.stop()
        with Emulator(db=self._db) as elsewhere:
            meanwhile(elsewhere)
        self.emulator = Emulator(db=self._db, port=port).start()

    def spawn(self, name, *arguments, **input):
        stub = [str(HERE / "stub_agent.py"), str(self.heard_file)]
        verify = {"verify_ready": self.verifies}
        config = {"runtime": "pty", "command": sys.executable, "args": list(arguments) or stub, "metadata": verify}
        return self.finished(
            self.alice.invoke("spawn", {"name": name, "cli": "stub", "harness_config": config, **verify, **input})
        )

    def finished(self, ack, seconds=15):
        """The limit is under the 25 s that a broker spends retrying a clean-up that it dislikes."""
        return self.api.get(
            f"/v1/actions/{ack['action_name']}/invocations/{ack['invocation_id']}", wait_ms=seconds * 1000
        )

    def heard(self):
        return self.heard_file.read_text() if self.heard_file.exists() else ""

    def until_acknowledged(self, name, text):
        eventually(lambda: text in self.heard(), 40)
        eventually(lambda: not self.api.get(f"/v1/agents/{name}")["pending_deliveries"], 40)

    def stubs(self):
        alive = []
        for each in psutil.Process(self.broker.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):  # it has ended since it was listed
                if each.status() != psutil.STATUS_ZOMBIE:
                    alive.append(each)
        return alive

    def close(self):
        for program in self.shell.started:
            if program.process.poll() is None:
                program.end(signal.SIGTERM)
            print(program.stderr[-6000:])
        with closing(Control(self.emulator.url, self.emulator.admin_token)) as control:
            print(*map(describe, Journal(control, self.api.id).entries()), sep="\n")
        self.api.stack.close()
        self.emulator.stop()


@pytest.fixture(params=sorted(VERSIONS))
def lab(request, shell):
    lab = Lab(shell, request.param)
    yield lab
    lab.close()


def errors(wire):
    return [frame for frame in wire.sent if '"type":"error"' in frame]


def test_it_enrolls_spawns_delivers_releases_and_shuts_down(lab, wire):
    lab.start_broker()
    assert lab.api.get("/v1/agents/node1")["type"] == "human"
    spawned = lab.spawn("w1", task="say hi")
    subset(spawned, status="completed", error=None)
    assert spawned["output"].get("ready", False) is lab.verifies
    assert [binding["agent_name"] for binding in lab.api.get("/v1/nodes/node1/agents")] == ["w1"]
    eventually(lambda: "say hi" in lab.heard(), 40)

    lab.alice.say("to the channel")
    lab.alice.post("/v1/dm", {"to": "w1", "text": "in private"})
    lab.until_acknowledged("w1", "in private")
    channel, dm = lab.heard().splitlines()[-2:]
    assert "from alice in #general" in channel
    assert (channel.endswith(": to the channel"), dm.endswith(": in private")) == (True, True)

    assert (
        lab.finished(lab.api.post("/v1/agents/release", {"name": "w1", "delete_agent": True}))["status"] == "completed"
    )
    assert lab.api.refusal("GET", "/v1/agents/w1") == (404, "agent_not_found")
    eventually(lambda: not lab.stubs())
    assert lab.spawn("w2")["status"] == "completed"  # 10.6.7 itself drops a second spawn of one name as a duplicate
    assert lab.broker.end(signal.SIGTERM) == 0
    eventually(lambda: not lab.api.get("/v1/nodes/node1")["live"])
    assert lab.api.get("/v1/agents/w2")["status"] == "offline"
    assert errors(wire) == []
    assert "missing field" not in lab.broker.stderr


def test_a_spawn_that_cannot_work_fails_promptly_and_frees_its_slot(lab):
    lab.shell.env["AGENT_RELAY_NODE_MAX_AGENTS"] = "1"
    lab.start_broker()
    failed = lab.finished(lab.alice.invoke("spawn", {"name": "w0", "capability": "stub"}))
    subset(failed, status="failed", error="spawn_missing_cli")
    if lab.verifies:
        failed = lab.spawn("w1", "-c", "raise SystemExit(3)")
        assert (failed["status"], failed["error"][:6]) == ("failed", "spawn_")
    eventually(lambda: lab.api.get("/v1/nodes/node1")["active_agents"] == 0)
    assert lab.spawn("w2")["status"] == "completed"


def test_its_agent_survives_an_emulator_restart_and_misses_nothing(lab, wire):
    lab.start_broker()
    lab.spawn("w1")
    lab.alice.say("before")
    lab.until_acknowledged("w1", "before")

    def post_while_it_is_away(emulator):
        alice, admin = lab.alice.with_token(lab.alice.token), lab.api.with_token(emulator.admin_token)
        alice.url = admin.url = emulator.url
        alice.say("expired unseen")
        admin.post(f"/_emulator/workspaces/{lab.api.id}/clock", {"advance_seconds": 3601})
        alice.say("meanwhile")

    lab.restart_emulator(post_while_it_is_away)
    lab.wait_for_node()
    lab.alice.say("after")
    lab.until_acknowledged("w1", "after")
    assert [line.rpartition(": ")[2] for line in lab.heard().splitlines()] == ["before", "meanwhile", "after"]
    assert lab.api.get("/v1/agents/w1")["status"] == "online"
    assert errors(wire) == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_it_restarts_under_the_same_name(lab, ending):
    lab.start_broker()
    before = lab.wait_for_node()["id"], lab.api.get("/v1/agents/node1")["id"]
    lab.broker.end(ending)
    eventually(lambda: not lab.api.get("/v1/nodes/node1")["live"])
    lab.start_broker()
    assert (lab.wait_for_node()["id"], lab.api.get("/v1/agents/node1")["id"]) == before
    assert lab.spawn("w1")["status"] == "completed"


def test_it_enrolls_again_when_its_node_is_deleted(lab):
    lab.start_broker()
    lab.api.delete("/v1/nodes/node1?force=true")
    lab.wait_for_node()
    assert lab.spawn("w1")["status"] == "completed"


async def test_our_node_attaches_beside_it(lab, tmp_path):
    lab.start_broker()
    session = lab.broker_api.request("GET", "/api/session", headers={"x-api-key": "br_test"}).json()
    connection = Connection(lab.api.url, lab.api.token, session["node_token"], home=tmp_path)
    node = define_node(name="tools", capabilities={"who": lambda ctx: ctx.node.name})
    async with start_serve_node(node, connection), Workspace(connection) as workspace:
        assert (await workspace.invoke("who")).output == "node1"
        assert lab.spawn("w1")["status"] == "completed"
    assert lab.wait_for_node()["handlers_live"]


async def test_spawns_go_to_it_unless_it_would_drop_a_restriction(lab, tmp_path, fakes):
    stub = tmp_path / "its-bin/qwen"
    stub.parent.mkdir()
    stub.write_text(f"#!/bin/sh\nexec {sys.executable} {HERE / 'stub_agent.py'} {lab.heard_file}\n")
    stub.chmod(0o755)
    lab.shell.env |= {"AGENT_RELAY_NODE_HARNESSES": "stub,qwen", "PATH": f"{stub.parent}:{lab.shell.env['PATH']}"}
    lab.start_broker()
    session = lab.broker_api.request("GET", "/api/session", headers={"x-api-key": "br_test"}).json()
    connection = Connection(lab.api.url, lab.api.token, session["node_token"], home=tmp_path)
    node, warnings = define_node(name="tools", capabilities={"spawn:qwen": spawn("qwen")}), []

    async def spawned(name):
        """An older broker gives no proof, and then neither do we."""
        if lab.verifies:
            assert (await workspace.spawn("qwen", name=name, task=f"for {name}")).permission is None
        else:
            with pytest.raises(SpawnUnconfirmed, match="no proof that its worker is ready"):
                await workspace.spawn("qwen", name=name, task=f"for {name}")
        await asyncio.to_thread(eventually, lambda: f"for {name}" in lab.heard(), 40)

    async with Workspace(connection) as workspace:
        await spawned("direct")
        with pytest.raises(SpawnFailed, match="would ignore permission"):
            await workspace.spawn("qwen", name="x", permission="read_only")
        async with start_serve_node(node, connection, warn=warnings.append):
            await spawned("delegated")
            assert (fakes(), "".join(warnings).count("with no sandbox")) == ([], 1)
            assert (await workspace.spawn("qwen", name="ours", permission="read_only")).permission == "read_only"
            assert len(fakes()) == 1
            for name in ("delegated", "ours"):
                await workspace.release(name)
            assert [agent.name for agent in await workspace.agents() if agent.node] == ["direct"]


def test_it_accepts_our_mcp_server_for_its_workers(lab):
    stub = lab.shell.project / "claude"
    stub.write_text(f"#!/bin/sh\nexec {sys.executable} {HERE / 'stub_agent.py'} {lab.heard_file}\n")
    stub.chmod(0o755)
    lab.shell.env |= {"AGENT_RELAY_NODE_HARNESSES": "stub,claude", "PATH": f"{stub.parent}:{lab.shell.env['PATH']}"}
    lab.start_broker()
    subset(lab.finished(lab.alice.invoke("spawn", {"name": "w1", "cli": "claude"})), status="completed", error=None)


def test_the_commands_in_the_docs_start_it(lab):
    shell = lab.shell
    shell.env = {name: value for name, value in shell.env.items() if name not in client_variables("", "")}
    shell.env["PATH"] += f":{Path(lab.binary).parent}"
    shell.serve()
    (script,) = pages.blocks("docs/official-clients.md", "sh")
    shell.start("sh", "-ec", script.replace("agent-relay-broker", "exec agent-relay-broker"))
    eventually(lambda: shell.json("agent-relay", "fleet", "nodes", "--name", "node1")["nodes"])


def test_its_python_driver_spawns_messages_and_releases(lab):
    lab.shell.run(lab.environment / "bin/python", HERE / "drive_broker.py", lab.heard_file)
    assert "from the driver" in lab.heard()
    assert [agent["name"] for agent in lab.api.get("/v1/agents", status="online") if agent["name"] == "driven"] == []
