"""Agents on a real daemon: starting, answering, stopping and coming back."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from mcp import Client, StdioServerParameters

from bridge.state import folders, processes
from bridge.state.journal import Journal
from support import children, eventually, processes_in, subset

RUN_TOKEN = re.compile(rb"crwr_[0-9a-f]{32}")


@pytest.fixture
def traffic(proxy):
    """All that the machine and the server have sent each other."""
    up, down = bytearray(), bytearray()
    proxy.to_server = lambda data: up.extend(data) or data
    proxy.to_client = lambda data: down.extend(data) or data
    return up, down


def runner_of(machine, run):
    return psutil.Process(next(each for each in machine.entries() if each.run_id == run["run_id"]).process.pid)


def opened_by(process):
    """It may close some meanwhile."""
    found = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.add(str(descriptor.readlink()))
    return found


def wait_until_pi_hangs(machine):
    """It notes its start first, and only then the turn."""
    (history,) = machine.home.path.rglob("conversation.jsonl")
    machine.wait_until(lambda: len(machine.starts()) == 3 and '"hang"\n' in history.read_text())


def conversation(machine, agent_id):
    return [(each["role"], each["text"]) for each in machine.crewx.messages(agent_id)]


def resumed(machine, agent):
    def running_again():
        now = machine.crewx.agent(agent["id"])
        return now["state"] == "running" and now["run_id"] != agent["run_id"] and now

    return machine.wait_until(running_again)


@pytest.mark.parametrize("profile", ["current", "previous", "previous-structured"])
def test_the_whole_story_from_the_command_line(shell, relay_workspace, proxy, traffic, api, folder, profile):
    relay_workspace.set_profile(profile)
    relay_workspace.set_timers(claim_interval=0.02)
    shell.env["CREWX_BRIDGE_ALLOW_ROOT"], crewx = "1", relay_workspace.crewx
    machine = shell.json(
        "crewx-bridge", "enroll", "--url", proxy.url, "--code", crewx.enrollment_code(), "--name", "laptop"
    )
    approved = shell.json("crewx-bridge", "folder", "add", folder)
    daemon = shell.start("crewx-bridge", "serve")
    daemon.prints("Connected")
    about = {
        "machine_id": machine["machine_id"],
        "folder_id": approved["id"],
        "adapter": "scripted",
        "permission": "standard",
    }
    agent = crewx.call("POST", "/agents", {"name": "a", **about})["id"]
    run = crewx.call("POST", f"/agents/{agent}/start")
    crewx.call("POST", f"/agents/{agent}/messages", {"text": "hello"})
    eventually(lambda: len(crewx.messages(agent)) == 2 and crewx.agent(agent)["state"] == "running")
    subset(crewx.messages(agent)[1], role="assistant", text="echo: hello")
    subset(shell.json("crewx-bridge", "runs")["runs"][0], run_id=run["run_id"], agent="a", state="running")
    subset(shell.json("crewx-bridge", "status"), machine="laptop", online=True, health="ok", active_runs=1, problems=[])
    token = api.with_token(RUN_TOKEN.search(traffic[1])[0].decode())
    assert token.request("GET", "/api/agent/inbox").status_code == 200

    stop = crewx.call("POST", f"/agents/{agent}/stop")["command_id"]
    eventually(lambda: crewx.command(stop)["state"] == "succeeded")
    assert (token.request("GET", "/api/agent/inbox").status_code, processes_in(folder)) == (401, [])
    assert "Starting a with scripted" in shell.run("crewx-bridge", "runs", "logs", run["run_id"]).stdout
    assert (b"/complete" in traffic[0]) is (profile != "current")
    assert daemon.end(signal.SIGINT) == 0


def test_the_run_token_stays_in_the_runner_and_paths_stay_on_the_machine(machine, proxy, traffic, relay_workspace):
    machine.env["CREWX_USER_TOKEN"] = relay_workspace.user_token
    machine.start()
    agent = machine.start_agent(machine.create_agent(adapter="acp:gemini", instructions="x" * 200_000))
    token = RUN_TOKEN.search(traffic[1])[0]
    assert machine.ask(agent["id"], "where") == "I am in <folder>/src, under ~"
    runner = runner_of(machine, agent)
    (harness,) = runner.children()
    assert (os.getpgid(runner.pid), agent["run_id"] in runner.cmdline()) == (runner.pid, True)
    for process in (runner, harness, psutil.Process(machine.process.pid)):
        assert not any(token in Path(f"/proc/{process.pid}/{file}").read_bytes() for file in ("cmdline", "environ"))
    for process in (runner, harness):
        assert b"crw" not in Path(f"/proc/{process.pid}/environ").read_bytes()
    opened = [opened_by(runner), opened_by(harness)]
    assert {each for each in opened[0] if each.startswith("pipe:")} == opened[1]  # so the one-shot pipe is closed
    assert sorted(each.name for each in Path(f"/proc/{harness.pid}/fd").iterdir()) == ["0", "1", "2"]

    sent = len(traffic[0])
    said = machine.ask(agent["id"], f"spill {token.decode()}")
    assert ("status 9" in said, "[...]" in said) == (True, True)
    assert "status 9" in eventually(lambda: machine.crewx.agent(agent["id"])["diagnostic"])["message"]
    shown = "".join(
        machine.run(*command).stdout for command in (["status"], ["runs", "--all"], ["runs", "logs", agent["run_id"]])
    )
    machine.stop()
    on_disk = b"".join(path.read_bytes() for path in machine.folder.parent.rglob("*") if path.is_file())
    bodies = re.sub(rb"authorization: Bearer \S+", b"", traffic[0][sent:])
    for piece in (token[5:13], token[-8:]):
        assert not any(piece in each for each in (on_disk, bodies, shown.encode()))
    assert re.findall(rb"(?<![\w>:/])/(?!api/)\w+/\S*", traffic[0]) == []
    assert str(machine.folder.parent).encode() not in traffic[0]
    assert {path.stat().st_mode & 0o077 for path in [machine.home.path, *machine.home.path.rglob("*")]} == {0}


def test_long_instructions_arrive_whole_though_the_daemon_is_suspended_meanwhile(machine, tmp_path):
    stall = "import os, signal, sys\nif 'bridge.runner' in sys.orig_argv: os.kill(os.getpid(), signal.SIGSTOP)"
    (tmp_path / "sitecustomize.py").write_text(stall)
    machine.env["PYTHONPATH"] = str(tmp_path)
    machine.start()
    order = machine.start_agent(machine.create_agent(instructions="x" * 200_000), wait=False)
    daemon = psutil.Process(machine.process.pid)
    (runner,) = eventually(lambda: children(daemon.pid, "bridge.runner"))
    eventually(lambda: runner.status() == psutil.STATUS_STOPPED and machine.entries()[0].step == "spawned")
    daemon.suspend()
    eventually(lambda: daemon.status() == psutil.STATUS_STOPPED)
    daemon.resume()
    runner.resume()
    assert machine.wait_for_command(order["command_id"])["state"] == "succeeded"


def test_a_command_that_the_owner_has_not_allowed_starts_nothing(machine, inject):
    machine.set_policy(adapters=["pi", "acp:gemini", "codex", "scripted"])
    machine.start()
    cases = [
        ({"folder_id": "../etc"}, "folder_not_approved"),
        ({"adapter": "openclaw"}, "adapter_not_allowed"),
        ({"adapter": "sh -c id"}, "adapter_not_allowed"),
        ({"permission": "full_access"}, "permission_not_allowed"),
        ({"permission": "root"}, "permission_not_allowed"),
        ({"adapter": "pi"}, "permission_unenforceable"),
        ({"adapter": "codex"}, "runtime_missing"),
        ({"model": "--dangerously-skip-permissions"}, "unsupported_command"),
    ]
    for at, (fields, code) in enumerate(cases):
        agent = machine.start_agent(machine.create_agent(f"a{at}", **fields))
        assert (agent["state"], agent["diagnostic"]["code"]) == ("failed", code)
        assert conversation(machine, agent["id"])[0][0] == "system"
    start = {"agent": {"id": "a", "name": "a", "adapter": "scripted", "permission": "standard"}, "run_token": "t"}
    start |= {"run_id": "run_1", "folder": {"id": machine.folder_id, "identity": ""}}
    made_up = [
        ("run_shell", {"command": "id"}, "unsupported_command"),
        ("start_agent", {}, "unsupported_command"),
        ("start_agent", start | {"run_id": "--flag"}, "unsupported_command"),
        ("start_agent", start | {"folder": {"id": machine.folder_id, "identity": "other"}}, "folder_identity_changed"),
    ]
    for type, fields, code in made_up:
        assert inject(type, **fields)["outcome"]["diagnostic"]["code"] == code
    runs = machine.json("runs", "--all")["runs"]
    assert [run["diagnostic"]["code"] for run in runs] == [case[-1] for case in cases + made_up]
    assert all(run["recovery"] for run in runs)
    assert "crewx-bridge folder add PATH" in machine.run("runs", "--all").stdout
    assert [each.nonce for each in machine.entries()] == [None] * len(runs)
    assert machine.start_agent()["state"] == "running"


@pytest.mark.parametrize("swap", ["recreated", "symlink", "unsafe config"])
def test_approvals_are_read_again_for_each_launch(machine, tmp_path, swap):
    machine.start()
    agent = machine.pi()
    if swap == "unsafe config":
        (machine.home.path / "config.json").chmod(0o644)
    elif swap == "symlink":
        machine.folder.symlink_to(shutil.move(machine.folder, tmp_path / "moved"))
    else:
        machine.folder.rmdir()
        machine.folder.mkdir()
    code = "config_unsafe" if swap == "unsafe config" else "folder_identity_changed"
    assert machine.start_agent(agent)["diagnostic"]["code"] == code
    (machine.home.path / "config.json").chmod(0o600)
    assert machine.entries()[0].nonce is None
    if swap == "symlink":
        machine.folder.unlink()
        (tmp_path / "moved").rename(machine.folder)
    approved = folders.approve(machine.home, machine.folder, None)
    machine.wait_until(
        lambda: [each["identity"] for each in machine.crewx.machines()[0]["folders"]] == [approved.identity]
    )
    assert machine.start_agent(agent)["state"] == "running"


def test_five_slow_starts_never_have_more_than_two_runners(machine):
    machine.misbehave("gemini", "gate")
    machine.start()
    starts = [machine.start_agent(machine.create_agent(f"a{n}", adapter="acp:gemini"), wait=False) for n in range(5)]
    most = 0

    def states():
        nonlocal most
        most = max(most, len(children(machine.process.pid, "bridge.runner")))
        return sorted(machine.crewx.agent(each["id"])["state"] for each in starts)

    machine.wait_until(lambda: states() == ["failed"] * 3 + ["starting"] * 2 and len(machine.starts()) == 2)
    slow = [each for each in starts if machine.crewx.agent(each["id"])["state"] == "starting"]
    assert {machine.crewx.agent(each["id"])["diagnostic"]["code"] for each in starts if each not in slow} == {
        "capacity_reached"
    }
    assert machine.stop_agent(slow[0]["id"])["state"] == "stopped"
    assert machine.wait_for_command(slow[0]["command_id"])["outcome"]["diagnostic"]["code"] == "start_interrupted"
    (machine.folder / "gate").touch()
    assert (machine.start_agent(machine.pi("late"))["state"], most) == ("running", 2)


@pytest.mark.parametrize(
    ("how", "code"), [("signed-out", "runtime_unauthenticated"), ("exit-3", "runner_exited"), ("mute", "start_timeout")]
)
def test_a_failed_launch_says_why_and_gives_its_slot_back(machine, how, code):
    machine.set_policy(max_runs=1, start_seconds=0.5 if how == "mute" else 60)
    machine.misbehave("gemini", how)
    machine.start()
    assert machine.start_agent(machine.create_agent(adapter="acp:gemini"))["diagnostic"]["code"] == code
    machine.set_policy(max_runs=1)
    assert machine.start_agent(machine.pi("next"))["state"] == "running"


@pytest.mark.parametrize("end", ["stop", "killed runner", "stuck runner"])
def test_all_that_a_run_started_goes_with_it(machine, end):
    machine.start()
    agent = machine.start_agent(machine.pi())
    for text in ("daemon", "holder"):
        machine.ask(agent["id"], text)
    eventually(lambda: sorted(processes_in(machine.folder)) == [["sleep", "1000"], ["sleep", "1001"]])
    if end != "stop":
        runner_of(machine, agent).send_signal(signal.SIGKILL if end == "killed runner" else signal.SIGSTOP)
    if end == "killed runner":
        assert machine.wait_until(lambda: machine.crewx.agent(agent["id"])["diagnostic"])["code"] == "runner_exited"
    else:
        assert machine.crewx.command(machine.stop_agent(agent["id"])["command_id"])["state"] == "succeeded"
    assert processes_in(machine.folder) == []


def test_a_restart_resumes_the_conversation_and_runs_no_turn_twice(machine, relay_workspace):
    machine.start()
    agent = machine.start_agent(machine.pi())
    assert machine.ask(agent["id"], "one") == "turn 1: 3 characters"
    for text in ("hang", "three"):
        machine.crewx.call("POST", f"/agents/{agent['id']}/messages", {"text": text})
    wait_until_pi_hangs(machine)
    relay_workspace.set_profile("previous")  # which sends no scope
    machine.restart()
    resumed(machine, agent)
    machine.wait_until(lambda: len(conversation(machine, agent["id"])) == 6)
    interrupted = "The turn for this message was interrupted. It has not been run again."
    assert conversation(machine, agent["id"])[4:] == [("system", interrupted), ("assistant", "turn 3: 5 characters")]
    assert machine.stop() == 0
    assert (machine.crewx.agent(agent["id"])["state"], processes_in(machine.folder)) == ("stopped", [])


def test_a_new_daemon_adopts_a_live_runner_and_resumes_after_a_reboot(machine):
    machine.start()
    agent = machine.start_agent(machine.pi())
    machine.kill()
    assert machine.ask(agent["id"], "one") == "turn 1: 3 characters"
    machine.start()
    machine.crewx.call("POST", f"/agents/{agent['id']}/messages", {"text": "hang"})
    wait_until_pi_hangs(machine)
    assert machine.crewx.agent(agent["id"])["run_id"] == agent["run_id"]
    machine.kill()
    runner_of(machine, agent).kill()
    machine.start()
    resumed(machine, agent)
    assert machine.ask(agent["id"], "three") == "turn 3: 5 characters"
    assert sum("interrupted" in text for _, text in conversation(machine, agent["id"])) == 1


def test_a_process_that_has_taken_a_runners_id_is_never_signalled(machine):
    machine.start()
    agent = machine.start_agent(machine.pi())
    machine.kill()
    runner_of(machine, agent).kill()
    with subprocess.Popen([shutil.which("sleep"), "1000"], start_new_session=True) as bystander:
        try:
            with Journal(machine.home) as journal:
                journal.change(machine.entries()[0], process=processes.identify(bystander.pid))
            (machine.home.path / "daemon.json").write_text(json.dumps({"pid": bystander.pid}))
            machine.start()
            resumed(machine, agent)
            machine.stop()
            assert (machine.crewx.runs()[0]["reason"], bystander.poll()) == ("crashed", None)
        finally:
            bystander.kill()


def test_of_two_daemons_that_start_together_one_serves(machine, shell):
    shell.env = machine.env | {"PATH": shell.env["PATH"]}
    both = [shell.start("crewx-bridge", "serve") for _ in range(2)]
    (refused,) = eventually(lambda: [each for each in both if each.process.poll() is not None])
    (serving,) = (each for each in both if each is not refused)
    serving.prints("Connected")
    assert (refused.process.returncode, "already running" in refused.stderr) == (1, True)
    # It can be named only once it has published its id, which the other need not have lived to see.
    assert f"as process {serving.process.pid}" in shell.run("crewx-bridge", "serve", status=1).stderr


def test_a_run_that_ends_while_the_server_is_away_is_reported_by_the_next_daemon(machine, proxy, traffic, api):
    machine.start()
    agent = machine.start_agent(machine.pi())
    proxy.refusing = True
    proxy.cut()
    assert machine.stop() == 0
    machine.start(wait=False)
    assert machine.crewx.agent(agent["id"])["state"] == "running"
    proxy.refusing = False
    machine.wait_until(lambda: machine.crewx.agent(agent["id"])["state"] == "stopped")
    assert (
        api.with_token(RUN_TOKEN.search(traffic[1])[0].decode()).request("GET", "/api/agent/inbox").status_code == 401
    )


def test_an_answer_waits_in_the_outbox_for_the_next_run_and_a_rejected_one_holds_up_no_other(machine, relay_workspace):
    faults = relay_workspace.faults
    machine.start()
    agent = machine.start_agent(machine.pi())["id"]
    down = faults.add("error", path="/api/agent/events")
    machine.crewx.call("POST", f"/agents/{agent}/messages", {"text": "one"})
    machine.wait_until(lambda: faults.hits(down))
    machine.stop_agent(agent)
    faults.clear()
    faults.add("drop_response", path="/api/agent/events", times=1)
    machine.start_agent(agent)
    assert conversation(machine, agent) == [("user", "one"), ("assistant", "turn 1: 3 characters")]
    faults.add("error", path="/api/agent/events", status=422, times=1)
    assert machine.ask(agent, "two").startswith("The server rejected the answer")
    assert machine.ask(agent, "three") == "turn 3: 5 characters"


def test_a_full_outbox_pauses_the_inbox_and_drops_nothing(machine, relay_workspace):
    machine.start()
    agent = machine.start_agent(machine.pi())["id"]
    down = relay_workspace.faults.add("freeze", path="/api/agent/events")
    for _ in range(8):
        machine.crewx.call("POST", f"/agents/{agent}/messages", {"text": "big"})
    (outbox,) = machine.home.path.rglob("outbox.db")
    machine.wait_until(lambda: outbox.stat().st_size > 35 * 2**20)
    assert machine.run("runs").returncode == 0  # time for an eighth turn to begin, were it allowed
    assert len(machine.starts()) == 1 + 7
    relay_workspace.faults.remove(down)
    last = 8 + 8 * 27
    machine.wait_until(lambda: machine.crewx.call("GET", f"/agents/{agent}/messages?after={last - 1}")["messages"])
    assert sum(len(text) for role, text in conversation(machine, agent) if role == "assistant") == 8 * 5 * 2**20


def test_a_run_that_the_server_has_ended_stops_with_no_daemon(machine, relay_workspace):
    machine.start()
    agent = machine.start_agent(machine.pi())
    machine.kill()
    machine.stop_agent(agent["id"], wait=False)
    assert machine.entries()[0].runner_lives()
    relay_workspace.clock.advance(60)
    eventually(lambda: not machine.entries()[0].runner_lives())


async def test_the_capability_proxy_has_two_operations_and_a_secret(machine):
    machine.start()
    agent = machine.start_agent(machine.create_agent(adapter="openclaw"))["id"]
    machine.ask(agent, "hello")
    assert machine.starts()[-1]["config"]["agents"]["entries"]["relaylab"]["workspace"] == str(machine.folder)
    server = machine.starts()[-1]["config"]["mcp"]["servers"]["crewx"]
    async with Client(StdioServerParameters(**server)) as tools:
        assert [tool.name for tool in (await tools.list_tools()).tools] == ["post_message", "read_conversation"]
        await tools.call_tool("post_message", {"text": f"working in {machine.folder}"})
        eventually(lambda: len(conversation(machine, agent)) == 3)
        read = await tools.call_tool("read_conversation", {"limit": 1})
        assert read.structured_content == {"messages": [{"role": "assistant", "text": "working in <folder>"}]}
    async with httpx.AsyncClient(trust_env=False) as stranger:
        with pytest.raises(httpx.TransportError):
            await stranger.get(f"http://127.0.0.1:{server['args'][-1]}/messages")


def test_serve_once_takes_one_command_and_stops_its_runner(machine, relay_workspace):
    first, second = (machine.start_agent(machine.pi(name), wait=False) for name in "ab")
    assert machine.run("serve", "--once").returncode == 0
    assert [machine.crewx.command(each["command_id"])["state"] for each in (first, second)] == ["succeeded", "queued"]
    assert (machine.crewx.agent(first["id"])["state"], processes_in(machine.folder)) == ("stopped", [])
    assert len(relay_workspace.journal.entries(path="/api/bridge/heartbeat")) == 1


def test_a_probe_that_hangs_delays_nothing_and_is_ended(machine):
    machine.misbehave("openclaw", "hang")
    patch = "from relay_sdk.harness import probes; probes.probe.__kwdefaults__['seconds'] = 8"
    machine.start(command=["-c", f"{patch}; from bridge.cli import main; main()", "serve"])

    def runtimes():
        return {each["adapter"]: each for each in machine.crewx.machines()[0]["runtimes"]}

    machine.wait_until(lambda: "pi" in runtimes())
    hung = children(machine.process.pid, "--version")
    assert (runtimes()["pi"]["version"], "openclaw" in runtimes(), len(hung)) == ("0.73.1", False, 1)
    assert machine.start_agent(machine.pi())["state"] == "running"
    subset(
        machine.wait_until(lambda: runtimes().get("openclaw")),
        available=False,
        problem="`openclaw --version` had not finished after 8 s",
    )
    assert not hung[0].is_running()


def test_the_fixture(crewx_bridge):
    agent = crewx_bridge.start_agent()
    assert crewx_bridge.ask(agent["id"], "!write made.txt text") == "written"
    assert (crewx_bridge.folder / "made.txt").read_text() == "text"
    crewx_bridge.process.kill()
    with pytest.raises(AssertionError, match=r"(?s)exited with status -9.*daemon.log ends with.*The journal ends with"):
        crewx_bridge.wait_until(lambda: False)
    crewx_bridge.close()
    assert processes_in(crewx_bridge.folder) == []
