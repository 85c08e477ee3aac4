"""`agent-relay`, as a child process."""

import json
import signal
import sys
from contextlib import closing

import psutil
import pytest

from support import eventually
from support.computer import Terminal

CONFIG = '''
import pathlib, re, time
from pydantic import BaseModel
from relay_sdk.fleet import define_node, on_message

class RunTest(BaseModel):
    suite: str

def run_test(input: RunTest):
    """Runs the café's tests."""
    return {"suite": input.suite, "version": "one"}

def block():
    pathlib.Path("started").touch()
    while not pathlib.Path("release").exists():
        time.sleep(0.01)
    return "finished"

node = define_node(
    name="builder",
    capabilities={"run:test": run_test, "block": block, "fail": lambda: 1 / 0},
    triggers=[on_message("run:test", channel="#deploys", match=re.compile(r"ship (?P<suite>\\w+)"))],
    repo_paths={"acme/api": "/srv/private/api"},
)
'''
NODE, FLEET = ("agent-relay", "node"), ("agent-relay", "fleet")


@pytest.fixture
def config(shell, relay_workspace):
    shell.env |= relay_workspace.env
    path = shell.project / "agent-relay.py"
    path.write_text(CONFIG, encoding="utf-8")
    return path


def up(shell, *flags):
    node = shell.start(*NODE, "up", *flags)
    shell.run(*NODE, "status", "--wait-for", 30)
    return node


def test_a_node_is_found_served_inspected_called_and_stopped(shell, config, relay_workspace):
    (shell.project / "src").mkdir()
    assert shell.run(*NODE, "status", status=3).stdout == shell.run(*NODE, "down").stdout == "Not running\n"
    node = up(shell)
    assert "already being served" in shell.run(*NODE, "up", status=1).stderr
    (status,) = shell.json(*NODE, "status", cwd=shell.project / "src")["nodes"]
    assert (status["node"], status["pid"], status["status"]) == ("builder", node.process.pid, "connected")

    heading, row = shell.run(*FLEET, "nodes").stdout.splitlines()
    assert heading.split()[:3] == ["NAME", "STATUS", "CAPABILITIES"]
    assert row.split()[:6] == ["builder", "online", "run:test,", "block,", "fail", "acme/api"]
    assert shell.json(*FLEET, "nodes", "--capability", "block")["nodes"][0]["repo_keys"] == ["acme/api"]
    assert "ship (?<suite>\\w+)" in shell.run(*FLEET, "triggers").stdout
    assert shell.json(*FLEET, "status")["healthy"]
    assert json.loads(shell.run(*FLEET, "invoke", "run:test", '{"suite": "e2e"}').stdout)["suite"] == "e2e"
    assert shell.json(*FLEET, "post", "#deploys", "ship unit")["channel_name"] == "deploys"
    assert {relay_workspace.wait_for_invocation("run:test").output["suite"] for _ in "ab"} == {"e2e", "unit"}

    assert shell.run(*NODE, "down").stdout == "Stopped builder\n"
    assert (node.process.wait(10), node.stdout) == (0, "")
    assert "[INFO]" not in node.stderr
    assert "--all lists them" in shell.run(*FLEET, "nodes").stderr
    assert shell.json(*FLEET, "nodes", "--all")["nodes"][0]["status"] == "offline"


def test_exit_codes_tell_the_outcomes_apart(shell, config):
    node = up(shell, "--grace", 0)
    assert "ZeroDivisionError" in shell.run(*FLEET, "invoke", "fail", status=1).stderr
    assert shell.json(*FLEET, "invoke", "run:test", status=1)["error"].startswith("invalid_input: suite")
    assert "Live nodes offer block, fail, run:test" in shell.run(*FLEET, "invoke", "run", status=1).stderr
    assert "--create makes it" in shell.run(*FLEET, "post", "nowhere", "x", status=1).stderr
    assert "unauthorized" in shell.run(*FLEET, "nodes", "--wk", "rk_live_0", status=1).stderr
    for text in ("{suite: unit}", "[1]", "@missing.json"):
        shell.run(*FLEET, "invoke", "run:test", text, status=2)
    assert shell.json(*FLEET, "invoke", "block", "--timeout", 0.1, status=4)["status"] == "dispatched"
    node.prints(r'\[WARN\] \[fleet\] Action "fail" failed .*error="ZeroDivisionError: .*"\n  File ".*agent-relay.py"')


def test_with_no_emulator_the_advice_is_to_start_one(shell, port):
    emulator = shell.serve("--db", ":memory:", port=port)
    emulator.end(signal.SIGTERM)
    assert "Is `broker-emulator serve` running?" in shell.run(*FLEET, "nodes", status=3).stderr


def test_a_node_started_first_finds_the_emulator_and_follows_it_through_a_restart(shell, port):
    emulator = shell.serve("--db", ":memory:", port=port)
    emulator.end(signal.SIGTERM)
    (shell.project / "agent-relay.py").write_text(CONFIG, encoding="utf-8")
    node = shell.start(*NODE, "up")
    node.prints("Cannot reach the broker")
    assert shell.json(*NODE, "status", status=3)["nodes"][0]["status"] == "starting"
    for _ in "ab":
        emulator = shell.serve("--db", ":memory:", port=port)
        eventually(lambda: shell.json(*FLEET, "triggers")["triggers"])
        assert shell.json(*FLEET, "invoke", "run:test", "-", input='{"suite": "a"}')["status"] == "completed"
        emulator.end(signal.SIGTERM)


def test_status_shows_a_dead_provider_beside_a_live_one_and_it_can_be_removed(shell, config, api):
    enrolled = api.node("shared")
    enrolled.provider("spawn:claude", provider="broker")
    shell.env["RELAY_NODE_TOKEN"] = enrolled.token
    up(shell).end(signal.SIGKILL)
    assert shell.run(*NODE, "status", status=3).stdout == "Not running\n"
    rows = [line.split()[:5] for line in shell.run(*FLEET, "status", status=3).stdout.splitlines()]
    assert rows[1:3] == [
        ["shared", "spawn:claude", "broker", "ok", "online"],
        ["shared", "run:test", "builder", "down", "online"],
    ]
    shell.run(*FLEET, "remove-provider", "shared", "builder")
    shell.run(*FLEET, "status", "shared")


def test_other_peoples_text_is_shown_as_text(shell, config, api):
    api.node("[bold]x\x1b[2J").provider("run")
    assert "[bold]x\\x1b[2J" in shell.run(*FLEET, "nodes").stdout


def test_a_table_is_aligned_by_width_and_folds_only_in_a_terminal_too_narrow_for_it(shell, config, api):
    api.node("構築").provider("run")
    api.node("other").provider(*(f"action-{n}" for n in range(10)))
    headings, wide, other = shell.run(*FLEET, "nodes").stdout.splitlines()
    assert (headings[:13], wide[:11], other[:13]) == ("NAME   STATUS", "構築   online", "other  online")
    with closing(Terminal([*FLEET, "nodes"], env=shell.env | {"COLUMNS": "80"})) as terminal:
        terminal.shows("action-9")
        assert 70 < max(map(len, terminal.shown.splitlines())) <= 80 < len(other)


def test_the_log_flags(shell, config, relay_workspace):
    node = up(shell, "--log-level", "DEBUG")
    node.prints(
        r"(?m)^\d{4}-.*Z \[DEBUG\] \[fleet\] "
        'Capability "block" registered node=builder capability=block kind=action$'
    )
    assert node.end(signal.SIGINT) == 0

    node = up(shell, "--log-file", "logs/node.log", "--log-json")
    invocation = relay_workspace.invoke("fail")
    node.end(signal.SIGTERM)
    text = (shell.project / "logs/node.log").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    assert [(line["level"], line["event"]) for line in lines] == [
        ("INFO", "node.registered"),
        ("INFO", "action.invoked"),
        ("WARN", "action.failed"),
    ]
    assert {"ts", "component", "msg", "node", "ms", "error", "traceback"} <= lines[2].keys()
    assert (lines[2]["invocationId"], node.stdout, node.stderr) == (invocation.invocation_id, "", "")
    assert "--log-level is one of" in shell.run(*NODE, "up", "--log-level", "loud", status=2).stderr
    assert "Cannot write the log file" in shell.run(*NODE, "up", "--log-file", "logs", status=2).stderr


@pytest.mark.parametrize("way", ["node up", "--reload", "serve_node"])
def test_sigterm_drains_a_blocking_handler_while_heartbeats_go_on(shell, config, relay_workspace, way):
    if way == "serve_node":
        serve = "f.serve_node(node, options=f.ServeOptions(heartbeat_seconds=0.3))"
        start = f"import asyncio, relay_sdk.fleet as f\nasyncio.run({serve})"
        config.write_text(f"{CONFIG}\n{start}", encoding="utf-8")
        node = shell.start(sys.executable, config)
        eventually(relay_workspace.triggers)
    else:
        node = up(shell, *([way] if way == "--reload" else []))
    relay_workspace.invoke("block", wait=False)
    eventually((shell.project / "started").exists)
    node.process.terminate()

    def draining():
        return [
            '"handlers_live":false' in entry["body"]
            for entry in relay_workspace.journal.entries(frame="node.heartbeat")
        ]

    eventually(lambda: sum(draining()) >= (3 if way == "serve_node" else 1))
    assert "handler_unavailable" in shell.run(*FLEET, "invoke", "fail", status=1).stderr
    (shell.project / "release").touch()
    assert node.process.wait(20) == (-signal.SIGTERM if way == "serve_node" else 0)
    assert relay_workspace.wait_for_invocation("block").output == "finished"


def test_a_stuck_handler_is_reported_failed_and_the_process_exits(shell, config, relay_workspace):
    node = up(shell, "--grace", 0.1)
    relay_workspace.invoke("block", wait=False)
    eventually((shell.project / "started").exists)
    assert node.end(signal.SIGTERM) == 0
    assert relay_workspace.wait_for_invocation("block").error_code == "node_stopped"


@pytest.mark.parametrize("flags", [[], ["--reload"]])
@pytest.mark.parametrize("impatience", ["--force", "Ctrl-C twice"])
def test_a_drain_can_be_cut_short_and_leaves_no_process(shell, config, relay_workspace, flags, impatience):
    node = up(shell, *flags)
    family = [parent := psutil.Process(node.process.pid), *parent.children(recursive=True)]
    relay_workspace.invoke("block", wait=False)
    eventually((shell.project / "started").exists)
    if impatience == "--force":
        assert "--force kills it" in shell.run(*NODE, "down", "--timeout", 0.1, status=4).stderr
        shell.run(*NODE, "down", "--timeout", 0.1, "--force")
    else:
        node.process.send_signal(signal.SIGINT)
        eventually(lambda: not relay_workspace.nodes()[0].handlers_live)
        assert node.end(signal.SIGINT) == 130
    node.process.wait(10)
    eventually(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family), 10)


def test_reload_follows_edits_and_survives_a_broken_one(shell, config, relay_workspace):
    helper = shell.project / "helper.py"
    helper.write_text('VERSION = "one"')
    config.write_text("import helper" + CONFIG.replace('"one"', "helper.VERSION"), encoding="utf-8")
    node = up(shell, "--reload")

    def version():
        relay_workspace.post("#deploys", "ship unit")
        return relay_workspace.wait_for_invocation("run:test").output["version"]

    helper.write_text('VERSION = "two"')
    eventually(lambda: version() == "two")  # each message posted through the restart is answered
    helper.write_text("VERSION = (")
    node.prints(r"helper.py:1: SyntaxError.*\nStill serving")
    assert version() == "two"
    helper.write_text('VERSION = "six"')
    eventually(lambda: version() == "six")
    assert len(relay_workspace.triggers()) == 1
    assert node.end(signal.SIGINT) == 0
    assert "Traceback" not in node.stderr
    assert relay_workspace.nodes()[0].providers == []


def test_check_shows_the_definition_of_a_file_saved_on_windows(shell, config):
    clean = shell.json(*NODE, "check")
    assert clean["capabilities"][0]["description"] == "Runs the café's tests."
    assert clean["triggers"] == [
        {"action": "run:test", "channel": "deploys", "pattern": "ship (?<suite>\\w+)", "mention": False}
    ]
    config.write_text(f"print('noise'){CONFIG}", encoding="utf-8-sig", newline="\r\n")
    assert shell.json(*NODE, "check") == clean
    config.write_text(CONFIG.replace("?P<suite>", ""), encoding="utf-8")
    report = shell.run(sys.executable, "-m", "relay_sdk.cli", "node", "check")
    assert "cannot supply 'suite'" in report.stderr
    assert "private" not in report.stdout + str(clean)


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (None, [], "There is no config file at"),
        (b"x = 1\nnode = (", ["--reload"], "agent-relay.py:2: SyntaxError"),
        (b"\nimport not_installed", [], "agent-relay.py:2: ModuleNotFoundError: No module named 'not_installed'"),
        (b"raise SystemExit(0)", [], "SystemExit"),
        (CONFIG.encode("utf-16"), [], "Save it as UTF-8"),
        (CONFIG.replace("node = ", "fleet = ").encode(), [], "It has a definition named 'fleet'"),
        (CONFIG.replace("#deploys", "#De ploys").encode(), [], "agent-relay.py:19: The trigger for 'run:test'"),
        (CONFIG.encode(), ["my node.py"], "is given as --config 'my node.py'"),
    ],
    ids=["missing", "syntax", "import", "exit", "utf-16", "misnamed", "definition", "bare file"],
)
def test_a_broken_config_is_named_and_nothing_starts(shell, config, relay_workspace, source, flags, cause):
    config.write_bytes(source) if source else config.unlink()
    assert cause in shell.run(*NODE, "up", *flags, status=2).stderr
    assert relay_workspace.journal.entries() == []


def test_a_stopping_node_says_what_it_waits_for_and_the_result_can_be_read_later(shell):
    (shell.project / "agent-relay.py").write_text(
        "import os, time\n"
        "from relay_sdk.fleet import define_node\n"
        "def audit():\n"
        "    open('begun', 'w').close()\n"
        "    while not os.path.exists('gate'): time.sleep(0.01)\n"
        "    return 'done'\n"
        "node = define_node(name='n', capabilities={'audit': audit})\n"
    )
    shell.serve()
    node = shell.start("agent-relay", "node", "up")
    node.prints("Serving")
    id = shell.run("agent-relay", "fleet", "invoke", "audit", "--no-wait").stdout.split()[0]
    eventually((shell.project / "begun").exists)
    node.process.terminate()
    node.prints(r"Waiting up to 30 s \(--grace\) for audit")
    assert shell.json("agent-relay", "node", "status", status=3)["nodes"][0]["status"] == "finishing"
    (shell.project / "gate").touch()
    assert shell.run("agent-relay", "fleet", "result", "audit", id).stdout == '"done"\n'
