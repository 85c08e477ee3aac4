"""The plugin's markers, options, checks and summary, in a user's own pytest run."""

import asyncio
import signal
import time

import pytest
from pydantic import BaseModel

from broker_emulator.testing import call_handler
from relay_sdk.fleet import DefinitionError, action, define_node, on_message

TESTS = """
import pytest
from relay_sdk.fleet import define_node, on_message

def test_unfired(relay_workspace):
    relay_workspace.faults.add("error", path="/v1/typo")

def test_unfired_and_removed(relay_workspace):
    relay_workspace.faults.remove(relay_workspace.faults.add("error", frame="typo"))

def test_optional(relay_workspace):
    relay_workspace.faults.add("error", optional=True)

def test_fired_and_cleared(relay_workspace):
    relay_workspace.faults.add("delay", delay_ms=0)
    relay_workspace.nodes()
    relay_workspace.faults.clear()

def test_twice(relay_workspace):
    relay_workspace.serve(define_node(name="n", capabilities={"run": lambda: 1}, triggers=[on_message("run")]))
    for _ in range(2):
        relay_workspace.post("#general", "go")
        relay_workspace.wait_for_invocation()

@pytest.mark.relay_profiles("engine-8.6", "engine-12")
@pytest.mark.crewx_profiles
def test_profiles(relay_workspace, relay_profile, crewx_profile):
    about = relay_workspace.describe()
    assert (about["relay_profile"], about["crewx_profile"]) == (relay_profile, crewx_profile)
"""


def test_a_run_under_xdist_attached_to_a_running_emulator(shell):
    (shell.project / "test_mine.py").write_text(TESTS)
    url = shell.serve("--db", ":memory:").url
    output = shell.run("pytest", "-n", 2, "--strict-markers", "--relay-url", url, status=1).stdout
    assert "2 failed, 9 passed" in output
    assert "never fired, so the test did not meet it:\n  {'effect': 'error', 'path': '/v1/typo'}" in output
    assert "FAILED test_mine.py::test_unfired_and_removed" in output
    assert "the trigger fired less than 5 s before.\n  test_mine.py::test_twice\n" in output
    assert "has no workspace 'test'" in shell.run("broker-emulator", "journal", "--workspace", "test", status=2).stderr


def test_a_wrong_profile_or_url_says_so(shell):
    (shell.project / "test_a.py").write_text(TESTS.replace("engine-8.6", "engine-9"))
    (shell.project / "test_b.py").write_text("def test_it(relay_workspace): ...")
    (shell.project / "test_c.py").write_text(
        "import pytest\n@pytest.mark.relay_profiles\ndef test_it(relay_emulator): ..."
    )
    flags = ("--continue-on-collection-errors", "--relay-url", "http://127.0.0.1:9")
    output = shell.run("pytest", *flags, status=1).stdout
    assert "relay_profiles takes any of compatible, engine-6.0" in output
    assert "relay_profiles would have no effect on test_it" in output
    assert "set BROKER_EMULATOR_ADMIN_TOKEN" in output


def test_a_wait_returns_what_has_happened_and_fails_with_logs_at_once_on_a_crash(relay_workspace, crewx_bridge):
    relay_workspace.serve(define_node(name="n", capabilities={"run": lambda: 1}))
    relay_workspace.invoke("run", {"key": relay_workspace.api_key}, wait=False)
    relay_workspace.wait_until(lambda: relay_workspace.invocations(status="completed"))
    assert relay_workspace.wait_for_invocation("run", timeout=0).output == 1
    with pytest.raises(AssertionError, match=r"(?s)Waited 0.05 s.*daemon.log ends with.*rk_live_\*\*\*") as raised:
        relay_workspace.wait_for_invocation("run", timeout=0.05)
    assert relay_workspace.api_key not in str(raised.value)
    crewx_bridge.process.send_signal(signal.SIGKILL)
    started = time.monotonic()
    with pytest.raises(AssertionError, match=r"(?s)A daemon exited with status -9.*Connected to.*The journal ends"):
        relay_workspace.wait_for_invocation("run", timeout=100)
    assert time.monotonic() - started < 50


class Job(BaseModel):
    suite: str


def run(input: Job, ctx):
    ctx.progress("started")
    ctx.send_message("#ops", f"{input.suite} for {ctx.message and ctx.message.channel_name}")
    return ctx.spawn_agent("scripted", name="helper", task=input.suite).result().name


NODE = define_node(
    name="n", capabilities={"run": run}, triggers=[on_message("run", channel="#ci", input={"suite": "x"}, match="go")]
)


async def test_one_handler_runs_with_no_server():
    call = call_handler(NODE, "run", {"suite": "unit"})
    assert (call.output, call.error, call.progress, call.spawns[0].task) == ("helper", None, ["started"], "unit")
    assert [(each.channel_name, each.text) for each in call.messages] == [("ops", "unit for None")]
    assert call_handler(NODE, message="go on").messages[0].text == "x for ci"
    assert call_handler(run, {}).error == "invalid_input: suite: Field required"
    assert call_handler(action(lambda: asyncio.sleep(100), timeout=0.01)).error.startswith("timeout:")
    with pytest.raises(AssertionError, match="No trigger of 'run' fires on 'stop'"):
        call_handler(NODE, message="stop")
    with pytest.raises(DefinitionError, match="actions: run"):
        call_handler(NODE, "walk")
