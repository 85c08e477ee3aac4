"""The lab from the command line."""

import shlex
import signal
import sys
from xml.etree import ElementTree

import pytest

from support import ROOT, eventually, processes_in, subset

NAIVE_NODE = """
import json, os, pathlib, sys, threading, time, urllib.request
from websockets.sync.client import connect

url, key = os.environ["RELAY_BASE_URL"], os.environ["RELAY_WORKSPACE_KEY"]
request = urllib.request.Request(url + "/v1/nodes", b'{"name": "naive"}', {"authorization": "Bearer " + key})
node = json.load(urllib.request.urlopen(request))["data"]

def work(socket, frame):
    input = frame["input"]
    with open(input["ledger"], "a") as ledger:
        print(input["id"], file=ledger)
    while not pathlib.Path(input["gate"]).exists():
        time.sleep(0.01)
    result = {"invocation_id": frame["invocation_id"], "output": {"id": input["id"]}}
    socket.send(json.dumps({"v": 1, "type": "action.result", **result}))

with connect(url.replace("http", "ws") + "/v1/node/ws?token=" + node["token"]) as socket:
    about = {"name": "naive", "node_id": node["id"], "max_agents": 0, "tags": [], "version": "1"}
    socket.send(json.dumps({"v": 1, "type": "node.register", "capabilities": [{"name": "compat:work"}], **about}))
    for frame in map(json.loads, socket):
        if frame["type"] == "action.invoke":
            threading.Thread(target=work, args=(socket, frame), daemon=True).start()
"""


def test_each_feature_has_a_command(shell):
    shell.serve("--db", ":memory:")

    def lab(*arguments, **options):
        return shell.run("broker-emulator", *arguments, **options)

    follower = shell.start("broker-emulator", "journal", "--follow", "--kind", "control")
    id = lab("fault", "add", "error", "--path", "/v1/nodes", "--status", 403, "--times", 1).stdout.strip()
    assert "(forbidden)" in shell.run("agent-relay", "fleet", "nodes", status=1).stderr
    assert lab("fault", "list").stdout.splitlines()[1].split() == [id, "error", "/v1/nodes", "1", "1"]
    subset(shell.json("broker-emulator", "journal", "--where", "status=403"), fault="error", path="/v1/nodes")
    lab("simulate", "box", "--harness", "codex")
    lab("snapshot", "save", "saved.json")
    assert "Aborted" in lab("reset", input="n\n", status=1).stderr
    lab("reset", input="y\n")
    assert lab("clock", "advance", "3650d").stdout > "2036"
    lab("snapshot", "load", "saved.json")
    assert shell.json("agent-relay", "fleet", "spawn", "codex", "--name", "w")["simulated"] is True
    assert lab("profile", "--relay", "engine-12").stdout == "Relay engine-12, CrewX current\n"
    assert "not a duration" in lab("clock", "advance", "soon", status=2).stderr
    assert "Cannot read none.json" in lab("snapshot", "load", "none.json", status=2).stderr
    follower.prints("Set relay_profile to engine-12")
    assert (follower.end(signal.SIGINT), "Traceback" in follower.stderr) == (130, False)


@pytest.mark.slow
def test_compat_passes_and_names_each_fallback(shell):
    cells = shell.json("broker-emulator", "compat", "--junit", "compat.xml")["cells"]
    found = {(cell["client"], cell["server"]): (cell["result"], cell["detail"]) for cell in cells}
    assert len(found) == len(ElementTree.parse(shell.project / "compat.xml").findall("testcase")) == 22
    both = ("fallback", "heartbeats without health; completes under the lease")
    assert [found["Relay Lab Bridge", server] for server in ("current", "previous")] == [("works", ""), both]
    assert found["Relay Lab Bridge", "rollback current to previous"] == both
    assert {found[key] for key in found if key[0] == "Previous Bridge client"} == {("works", "")}
    assert found["Relay Lab node", "engine-12"] == ("fallback", "runs once a call that is sent again")
    assert [key[1] for key in found if found[key][0] == "refused"] == ["engine-6.0", "engine-8.6"]
    assert not shell.home.exists()


@pytest.mark.slow
def test_compat_catches_clients_that_repeat_work_lose_it_or_crash(shell):
    bridge = (ROOT / "broker_emulator/compat/previous_bridge.py").read_text()
    programs = {
        "naive": NAIVE_NODE,
        "repeats": bridge.replace('command["id"] not in self.done', "True"),
        "loses": bridge.replace(
            "self.done.add", "self.post = lambda *_: {'command': None}\n                self.done.add"
        ),
    }
    flags = ["--node", 'crashes=echo "$RELAY_API_KEY"; exit 3']
    (shell.project / "other.py").write_text(NAIVE_NODE.replace("compat:work", "lend"))
    flags += ["--node", f"other={shlex.quote(sys.executable)} other.py"]
    for name, source in programs.items():
        (shell.project / f"{name}.py").write_text(source)
        flags += ["--node" if name == "naive" else "--bridge", f"{name}={shlex.quote(sys.executable)} {name}.py"]
    done = shell.run("broker-emulator", "compat", "--only", "--timeout", 5, "--junit", "out.xml", *flags, status=1)
    cases = ElementTree.parse(shell.project / "out.xml").findall("testcase")
    failures = {(c.get("classname"), c.get("name")): f.get("message") for c in cases for f in c.findall("failure")}
    assert ("naive", "compatible") not in failures
    assert failures["naive", "engine-12"] == "the-slow-call ran 2 times"
    assert failures["repeats", "current"] == "the-agent ran 2 times"
    assert failures["loses", "current"] == "it never reported the start"
    assert failures["other", "compatible"].startswith("it offers lend, and a row must offer compat:work")
    assert failures["crashes", "compatible"] == "it exited with status 3"
    assert all(text in done.stdout for text in ("BROKEN [1]", "the output of crashes ends with:\n  rk_live_***"))


@pytest.mark.slow
def test_compat_stops_its_clients_when_it_is_terminated(shell):
    compat = shell.start("broker-emulator", "compat", "--only", "--node", "silent=touch started; sleep 1000")
    eventually((shell.project / "started").exists)
    assert (compat.end(signal.SIGTERM), processes_in(shell.project)) == (130, [])


def test_a_command_never_falls_back_to_another_emulator(shell):
    shell.serve("--db", ":memory:")
    shell.env["RELAY_BASE_URL"] = "http://127.0.0.1:9"
    assert "No emulator of yours is running at" in shell.run("broker-emulator", "reset", "--yes", status=3).stderr
