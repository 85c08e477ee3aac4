"""`broker-emulator`, as a child process."""

import re
import signal
import socket

import httpx
import psutil
import pytest

from broker_emulator.settings import Settings
from support import eventually


def key_of(shell):
    return shell.json("broker-emulator", "env")["RELAY_WORKSPACE_KEY"]


def test_serve_prints_one_line_keeps_its_keys_and_stops_cleanly(shell):
    emulator = shell.serve()
    key = key_of(shell)
    listening = [
        each.laddr.ip for each in psutil.Process(emulator.process.pid).net_connections() if each.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    assert emulator.end(signal.SIGTERM) == 0
    assert emulator.stdout == f"Relay Lab emulator ready at {emulator.url}\n"
    assert re.fullmatch(rf"Dashboard: {emulator.url}/\?token=em_admin_\w+\n", emulator.stderr)
    assert "No emulator of yours is running" in shell.run("broker-emulator", "env", status=3).stderr
    assert [path for path in shell.home.rglob("*") if path.stat().st_mode & 0o077] == []

    emulator = shell.serve()
    assert key_of(shell) == key
    script = 'eval "$(broker-emulator env)" && echo $RELAYCAST_BASE_URL $RELAY_WORKSPACE_KEY'
    assert shell.run("sh", "-c", script).stdout.split() == [emulator.url, key]


def test_a_lost_discovery_file_gets_new_keys_to_the_same_data(shell):
    emulator = shell.serve()
    old = key_of(shell)
    shell.run("agent-relay", "fleet", "post", "general", "kept")
    emulator.end(signal.SIGINT)
    (file,) = shell.home.glob("emulators/*.json")
    file.unlink()
    url = f"{shell.serve().url}/v1/channels/general/messages"
    answers = [
        httpx.get(url, headers={"authorization": f"Bearer {key}"}, trust_env=False) for key in (old, key_of(shell))
    ]
    assert (answers[0].status_code, answers[1].json()["data"][0]["text"]) == (401, "kept")


def test_each_emulator_has_its_own_keys_and_one_in_memory_leaves_none(shell):
    first, second = shell.serve("--db", "data/first.db"), shell.serve("--db", ":memory:")
    keys = {
        each.url: shell.json("broker-emulator", "env", "--url", each.url)["RELAY_WORKSPACE_KEY"]
        for each in (first, second)
    }
    assert len(set(keys.values())) == 2
    shell.run("agent-relay", "fleet", "nodes", "--url", first.url.replace("127.0.0.1", "localhost"))
    second.end(signal.SIGTERM)
    assert len(list(shell.home.glob("emulators/*.json"))) == 1
    assert key_of(shell) == keys[first.url]


def test_settings_come_from_variables_too(shell):
    shell.env |= {
        "BROKER_EMULATOR_ADMIN_TOKEN": "mine",
        "BROKER_EMULATOR_ALLOW_HOSTS": "relay, other",
        "BROKER_EMULATOR_DB": ":memory:",
    }
    headers = {"authorization": "Bearer mine", "host": "relay:8787"}
    assert httpx.post(f"{shell.serve().url}/_emulator/workspaces", headers=headers, trust_env=False).status_code == 201
    assert not list(shell.home.glob("*.db"))


def test_every_setting_but_the_token_has_its_flag(shell):
    usage = shell.run("broker-emulator", "serve", "--help").stdout
    assert [name for name in Settings.model_fields if f"--{name.replace('_', '-').removesuffix('s')}" not in usage] == [
        "admin_token"
    ]


def test_a_taken_port_is_named_and_nothing_is_touched(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for command in ("serve", "demo"):
            assert (
                f"Port {port} on 127.0.0.1 is in use"
                in shell.run("broker-emulator", command, "--port", port, status=1).stderr
            )
    assert list(shell.home.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--port", "70000"], "port: "),
        (["--port", "0", "--db", "mysql://user:hush@db/relay"], "or postgresql:// URL"),
        (["--port", "0", "--db", "postgresql://user:hush@/relay?host=/nowhere"], "Cannot open the PostgreSQL database"),
        (["--port", "0", "--db", "postgresql://user:hush%@/relay"], "is not a PostgreSQL URL"),
        (["--port", "0", "--db", "postgresql://user:a/hush@localhost/relay"], "Percent-encode"),
        (["--port", "0", "--db", "/dev/null/emulator.db"], "Cannot open the database"),
    ],
)
def test_a_bad_setting_is_named(shell, flags, cause):
    error = shell.run("broker-emulator", "serve", *flags, status=1).stderr
    assert cause in error
    assert "hush" not in error


def test_the_demo_checks_itself_and_leaves_nothing(shell):
    output = shell.run("broker-emulator", "demo", "--check").stdout
    assert 'Posted   "ship unit" to #deploys' in output
    assert 'Result   {"ok": true, "suite": "unit"}' in output
    assert not shell.home.exists()


def test_the_commands_that_the_demo_suggests_work(shell):
    demo = shell.start("broker-emulator", "demo", "--port", "0")
    script = demo.prints(r"(?s)try:\n\n(.*?)\n\n")
    output = shell.run("sh", "-ec", script).stdout
    assert all(text in output for text in ("demo-builder  online", '"suite": "smoke"'))
    eventually(lambda: shell.run("broker-emulator", "journal", "--kind", "trigger").stdout.count("Fired") == 2)
    demo.prints('Action "run:test" completed', 2)
    assert (demo.end(signal.SIGINT), demo.stderr) == (0, "")
