"""What a real daemon does with each answer that a server can give."""

import asyncio
import os
import signal
from datetime import datetime

import pytest

from bridge import enrolling
from bridge.state import daemon
from support import eventually

pytestmark = pytest.mark.slow

OUTCOME = {"method": "PUT", "path": "*/outcome"}


@pytest.fixture
def faults(relay_workspace):
    return relay_workspace.faults


@pytest.fixture
def requests(relay_workspace):
    def requests(ending, **fields):
        return [each for each in relay_workspace.journal.entries(**fields) if each.get("path", "").endswith(ending)]

    return requests


def refused_start(machine, name="refused"):
    """A command that has an outcome with no process."""
    return machine.start_agent(machine.create_agent(name, adapter="unknown"), wait=False)["command_id"]


def health(machine):
    return machine.crewx.machines()[0]["health"]


def test_health_is_left_out_for_a_server_that_refuses_it_and_offered_again(machine, relay_workspace, requests):
    relay_workspace.set_timers(bridge_heartbeat=0.05)
    machine.start()
    relay_workspace.set_profile("previous")
    machine.wait_until(lambda: health(machine) is None and len(requests("heartbeat", status=422)) >= 2)
    statuses = [each["status"] for each in requests("heartbeat")]
    assert statuses[statuses.index(422) :][:22] == [422, *[200] * 20, 422]
    relay_workspace.set_profile("current")
    assert machine.wait_until(lambda: health(machine))["status"] == "ok"


def test_another_422_on_a_heartbeat_is_shown_and_has_no_fallback(machine, faults, proxy):
    sent = []
    proxy.to_server = lambda data: sent.append(data) or data
    fault = faults.add("error", path="*/heartbeat", status=422, fields={"runtimes": ["is too long"]})
    machine.start(wait=False)
    machine.wait_until(lambda: faults.hits(fault) > 1)
    status = machine.json("status")
    assert (status["daemon"]["connection"], "HTTP 422" in status["problems"][0], "HTTP 422" in machine.log) == (
        "rejected",
        True,
        True,
    )
    assert {b'"health"' in data for data in sent if b"active_run_ids" in data} == {True}


@pytest.mark.parametrize("refusal", [{"status": 405, "body": ""}, {"status": 501, "code": "endpoint_unsupported"}])
def test_without_durable_outcomes_a_lost_lease_is_completed_on_redelivery(machine, faults, relay_workspace, refusal):
    faults.add("error", **OUTCOME, **refusal)
    stuck = faults.add("error", path="*/complete")
    machine.start()
    command = machine.start_agent(machine.pi(), wait=False)["command_id"]
    machine.wait_until(lambda: faults.hits(stuck))
    machine.kill()
    faults.remove(stuck)
    relay_workspace.clock.advance(30)
    machine.start()
    finished = machine.wait_for_command(command)
    assert (finished["state"], finished["attempt"], len(machine.starts())) == ("succeeded", 2, 1)


@pytest.mark.parametrize(("before", "after"), [("current", "previous"), ("previous-structured", "current")])
def test_an_outcome_survives_a_switch_of_generation(machine, faults, relay_workspace, before, after):
    relay_workspace.set_profile(before)
    stuck = faults.add("error", path="*/outcome" if before == "current" else "*/complete")
    machine.start()
    command = machine.start_agent(machine.pi(), wait=False)["command_id"]
    machine.wait_until(lambda: faults.hits(stuck))
    relay_workspace.set_profile(after)
    faults.remove(stuck)
    assert (machine.wait_for_command(command)["state"], len(machine.starts())) == ("succeeded", 1)


def test_passing_failures_keep_an_outcome_pending(machine, faults, requests):
    machine.start()
    kinds = [
        {"status": 404, "body": "<html>"},
        {"status": 200, "body": "<html>"},
        {"status": 500},
        {"effect": "drop_request"},
    ]
    for at, kind in enumerate([*kinds, {"status": 429, "retry_after": 2}]):
        fault = faults.add(**{"effect": "error", "times": 1, **OUTCOME, **kind})
        assert (machine.wait_for_command(refused_start(machine, f"a{at}"))["state"], faults.hits(fault)) == (
            "failed",
            1,
        )
    refused, delivered = (datetime.fromisoformat(each["at"]) for each in requests("outcome")[-2:])
    assert (delivered - refused).total_seconds() >= 1.99
    assert "rejected" not in machine.log


def test_an_outcome_that_gets_no_answer_is_sent_again(machine, faults):
    fault = faults.add("freeze", times=1, **OUTCOME)
    patch = "from bridge import cli, client; client.Client.call.__kwdefaults__['seconds'] = 1; cli.main()"
    machine.start(command=["-c", patch, "serve"])
    assert (machine.wait_for_command(refused_start(machine))["state"], faults.hits(fault)) == ("failed", 1)


@pytest.mark.parametrize("status", [403, 502, 200])
def test_an_intermediarys_pages_lose_nothing(machine, faults, relay_workspace, status):
    relay_workspace.set_timers(bridge_heartbeat=0.1)
    machine.start()
    agent = machine.start_agent(machine.pi())
    pages = [faults.add("error", path=f"/api/{part}/*", status=status, body="<html>") for part in ("bridge", "agent")]
    command = refused_start(machine)
    machine.crewx.call("POST", f"/agents/{agent['id']}/messages", {"text": "one"})
    machine.wait_until(lambda: min(map(faults.hits, pages)) > 2)
    assert daemon.published(machine.home).connection == "unreachable"
    faults.clear()
    assert machine.ask(agent["id"], "two") == "turn 2: 3 characters"
    assert (machine.wait_for_command(command)["state"], machine.crewx.agent(agent["id"])["run_id"]) == (
        "failed",
        agent["run_id"],
    )
    assert health(machine)["quarantined_outcomes"] == 0


def test_a_401_keeps_everything_and_stops_claims_until_the_machine_enrolls_again(
    machine, faults, relay_workspace, requests
):
    stuck = faults.add("error", **OUTCOME)
    machine.start()
    command = refused_start(machine)
    machine.wait_until(lambda: faults.hits(stuck))
    machine.crewx.call("DELETE", f"/machines/{machine.machine_id}")
    machine.wait_until(lambda: daemon.published(machine.home).connection == "unauthorized")
    faults.clear()
    status = machine.json("status")
    assert (status["pending_outcomes"], "Enroll it again" in status["problems"][0]) == (1, True)
    asyncio.run(enrolling.enroll(machine.home, relay_workspace.url, machine.crewx.enrollment_code()))
    machine.wait_until(lambda: "The enrollment has changed" in machine.log)
    machine.restart()
    assert machine.wait_for_command(command)["state"] == "failed"
    assert [each["id"] for each in machine.crewx.machines()] == [machine.machine_id]


def test_no_claim_is_made_while_heartbeats_get_401(machine, faults, relay_workspace, requests):
    relay_workspace.set_timers(bridge_heartbeat=0.05)
    machine.start()
    fault = faults.add("error", path="*/heartbeat", status=401)
    machine.wait_until(lambda: faults.hits(fault) > 1)
    command, hits = refused_start(machine), faults.hits(fault)
    machine.wait_until(lambda: faults.hits(fault) > hits + 5)
    assert machine.crewx.command(command)["attempt"] == 0
    faults.clear()
    assert machine.wait_for_command(command)["state"] == "failed"


@pytest.mark.parametrize(
    ("status", "code"), [(404, "command_missing"), (409, "outcome_conflict"), (422, "validation_failed")]
)
def test_a_rejected_outcome_is_quarantined_until_it_is_retried(
    machine, faults, relay_workspace, requests, status, code
):
    relay_workspace.set_timers(bridge_heartbeat=0.1)
    machine.start()
    agent = machine.start_agent(machine.pi())["id"]
    faults.add("error", times=1, status=status, code=code, **OUTCOME)
    command = refused_start(machine)
    machine.wait_until(
        lambda: health(machine) == {"status": "degraded", "quarantined_outcomes": 1, "pending_outcomes": 0}
    )
    waiting, beats = refused_start(machine, "next"), len(requests("heartbeat"))
    assert machine.ask(agent, "one") == "turn 1: 3 characters"
    assert "already running" in machine.run("outcomes", "retry", command, "--yes").stderr
    assert (machine.crewx.command(waiting)["attempt"], len(requests("heartbeat")) > beats) == (0, True)

    machine.stop()
    (listed,) = machine.json("outcomes", "list")["outcomes"]
    assert (listed["id"], listed["state"], code in listed["problem"]) == (command, "quarantined", True)
    assert [machine.run("outcomes", "retry", command, *yes).returncode for yes in ([], ["--yes"])] == [2, 0]
    machine.start()
    assert [machine.wait_for_command(each)["state"] for each in (command, waiting)] == ["failed", "failed"]
    machine.wait_until(lambda: health(machine)["status"] == "ok")


def test_a_quarantined_outcome_is_resolved_only_once_its_runner_has_gone(machine, faults, requests):
    faults.add("error", times=1, status=409, code="outcome_conflict", **OUTCOME)
    machine.start()
    command = machine.start_agent(machine.pi(), wait=False)["command_id"]
    machine.wait_until(lambda: health(machine)["status"] == "degraded")
    machine.kill()
    resolve = ["outcomes", "resolve", command, "--accept-server-state", "--yes"]
    assert "is still alive" in machine.run(*resolve).stderr
    assert machine.run("serve", "--once").returncode == 3
    assert [machine.run(*resolve[:end]).returncode for end in (4, 5, 5)] == [2, 0, 1]
    (listed,) = machine.json("outcomes", "list")["outcomes"]
    assert (listed["state"], "outcome_conflict" in listed["audit"][0]) == ("resolved", True)
    machine.start()
    assert machine.wait_for_command(refused_start(machine))["state"] == "failed"
    assert len(requests(f"{command}/outcome")) == 1


def test_a_resolved_command_that_is_delivered_again_is_closed(machine, faults, relay_workspace):
    faults.add("error", status=422, **OUTCOME)
    command = refused_start(machine)
    assert machine.run("serve", "--once").returncode == 3
    assert machine.run("outcomes", "resolve", command, "--accept-server-state", "--yes").returncode == 0
    relay_workspace.clock.advance(30)
    machine.start()
    assert machine.wait_for_command(command)["state"] == "failed"


def test_serve_once_ends_after_a_401_and_after_completing_a_redelivery(machine, faults, relay_workspace):
    relay_workspace.set_profile("previous")
    command = machine.start_agent(machine.pi(), wait=False)["command_id"]
    faults.add("error", path="*/accept", status=401, times=1)
    assert machine.run("serve", "--once").returncode == 3
    relay_workspace.clock.advance(30)
    stuck = faults.add("error", path="*/complete")
    machine.start()
    machine.wait_until(lambda: faults.hits(stuck))
    machine.kill()
    faults.clear()
    relay_workspace.clock.advance(30)
    assert (machine.run("serve", "--once").returncode, machine.crewx.command(command)["state"]) == (0, "succeeded")


def test_a_gateways_refusals_neither_end_a_run_nor_block_its_outbox(machine, faults):
    machine.start()
    agent = machine.start_agent(machine.pi())["id"]
    faults.add("error", path="*/inbox", status=401, body='{"error": "gateway session expired"}', times=1)
    faults.add("error", path="*/events", status=413, body="<html>", times=1)
    assert machine.ask(agent, "one").startswith("The server rejected the answer")
    assert machine.ask(agent, "silence") == "The agent finished its turn with no answer."
    assert [fault["hits"] for fault in faults.list()] == [1, 1]


def test_a_slow_start_keeps_its_lease(machine, relay_workspace, requests):
    relay_workspace.set_timers(command_lease=6)
    machine.misbehave("gemini", "gate")
    machine.start()
    command = machine.start_agent(machine.create_agent(adapter="acp:gemini"), wait=False)["command_id"]
    machine.wait_until(lambda: len(requests("accept", status=200)) > 4)
    (machine.folder / "gate").touch()
    assert machine.wait_for_command(command)["attempt"] == 1


def test_a_daemon_that_was_paused_sends_no_burst_and_acts_on_no_old_lease(machine, faults, relay_workspace, requests):
    relay_workspace.set_timers(bridge_heartbeat=0.3, command_lease=1)
    machine.start()
    healthy = machine.start_agent(machine.pi())
    slow = faults.add("delay", path="*/accept", delay_ms=60_000, times=1)
    command = machine.start_agent(machine.pi("second"), wait=False)["command_id"]
    machine.wait_until(lambda: faults.hits(slow))
    os.kill(machine.process.pid, signal.SIGSTOP)
    faults.clear()  # it is accepted, and the answer waits for the daemon
    eventually(lambda: (now := machine.crewx.command(command))["attempt"] >= 2 and now["state"] == "queued")
    relay_workspace.clock.advance(3600)
    beats, accepts = len(requests("heartbeat")), len(requests("accept", status=200))
    relay_workspace.set_timers(bridge_heartbeat=15, command_lease=30)
    os.kill(machine.process.pid, signal.SIGCONT)
    assert machine.wait_for_command(command)["state"] == "succeeded"
    assert len(requests("accept", status=200)) > accepts
    assert 1 <= len(requests("heartbeat")) - beats <= 3
    assert (machine.crewx.agent(healthy["id"])["run_id"], len(machine.starts())) == (healthy["run_id"], 2)
