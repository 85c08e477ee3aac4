"""Spawn capacity with no process behind it, and what the clock does to it and to all else."""

from datetime import datetime, timedelta

import pytest

from relay_sdk.fleet import BrokerError, SpawnFailed, SpawnUnconfirmed, define_node
from support import subset
from support.crew import Crew


@pytest.mark.relay_profiles
def test_a_spawn_becomes_a_worker_that_takes_a_slot_until_it_is_released(relay_workspace):
    relay_workspace.simulate_node("box", ["claude", "codex"], delay_ms=20, max_agents=1, repos=["acme/api"])
    worker = relay_workspace.spawn("codex", name="one", repo="acme/api")
    assert [(agent.name, agent.node) for agent in relay_workspace.agents() if agent.node] == [("one", "box")]
    with pytest.raises(SpawnFailed, match="node_full"):
        relay_workspace.spawn("claude", name="two")
    relay_workspace.release(worker)
    assert relay_workspace.spawn("claude", name="two").ready


@pytest.mark.parametrize("seconds", [5, 20, 40, 86_400])
def test_it_stays_online_however_time_passes(relay_workspace, seconds):
    relay_workspace.simulate_node("box")
    for _ in range(10):
        relay_workspace.clock.advance(seconds)
    (node,) = relay_workspace.nodes()
    silence = datetime.fromisoformat(relay_workspace.clock.now()) - datetime.fromisoformat(node.last_heartbeat_at)
    assert (node.live, silence < timedelta(seconds=45)) == (True, True)


def test_a_name_in_use_fails_the_spawn(relay_workspace, alice):
    relay_workspace.simulate_node("box")
    with pytest.raises(SpawnFailed, match="spawn_agent_name_in_use"):
        relay_workspace.spawn("claude", name="alice")


def test_a_delay_is_in_workspace_time(relay_workspace):
    relay_workspace.simulate_node("box", delay_ms=3_600_000)
    with pytest.raises(SpawnUnconfirmed):
        relay_workspace.spawn("claude", name="slow", timeout=0.05)
    relay_workspace.clock.advance(3500)
    assert [each.status for each in relay_workspace.invocations()] == ["dispatched"]
    relay_workspace.clock.advance(100)
    subset(relay_workspace.invocations()[0].output, spawned=True, ready=True, name="slow", simulated=True)


def test_a_spawn_fails_or_never_ends_until_the_simulation_is_changed(relay_workspace):
    relay_workspace.simulate_node("box", outcome="fail", error="spawn_readiness_timeout")
    with pytest.raises(SpawnFailed, match="spawn_readiness_timeout"):
        relay_workspace.spawn("claude", name="w")
    relay_workspace.simulate_node("box", outcome="never")
    with pytest.raises(SpawnUnconfirmed):
        relay_workspace.spawn("claude", name="w", timeout=0.05)
    relay_workspace.clock.advance(10**6)
    assert (relay_workspace.invocations()[-1].status, relay_workspace.nodes()[0].live) == ("dispatched", True)
    relay_workspace.simulate_node("box")
    relay_workspace.wait_until(lambda: relay_workspace.invocations()[-1].status == "completed")


def test_it_can_be_the_capacity_behind_a_real_providers_handler(relay_workspace, api):
    node = api.node("builder")
    socket = node.provider({"name": "spawn:claude", "kind": "action"}, tags=["gpu"])
    relay_workspace.simulate_node("builder")
    child = socket.ask("node.spawn", input={"name": "w", "capability": "claude", "verify_ready": True})["data"]
    done = node.get(f"/v1/actions/spawn/invocations/{child['invocation_id']}", wait_ms=10_000)
    assert (done["output"]["ready"], api.get("/v1/nodes/builder")["tags"]) == (True, ["gpu"])


def test_a_wrong_one_is_refused(relay_workspace):
    with pytest.raises(BrokerError, match=r"repos\.0: a repository key must be owner/name"):
        relay_workspace.simulate_node("box", repos=["/srv/api"])
    assert relay_workspace.nodes() == []


def test_one_advance_expires_a_lease_a_code_a_queue_and_a_mailbox_and_spares_the_healthy(
    relay_workspace, api, alice, bob
):
    crewx, anonymous = relay_workspace.crewx, Crew(api, None, "/api/bridge")
    about = {"install_id": "i", "name": "m", "platform": "linux", "version": "1"}
    enrolled = anonymous.call("POST", "/enroll", about | {"code": crewx.enrollment_code()})
    machine, unused = Crew(api, enrolled["token"], "/api/bridge"), crewx.enrollment_code()
    machine.call("POST", "/heartbeat", {"version": "1"})
    place = {"machine_id": enrolled["machine_id"], "folder_id": "f", "adapter": "scripted", "permission": "standard"}
    crewx.call("POST", f"/agents/{crewx.call('POST', '/agents', {'name': 'a', **place})['id']}/start")
    command = machine.call("POST", "/commands/claim")["command"]
    relay_workspace.serve(define_node(name="healthy", capabilities={"ping": lambda: "pong"}))
    api.node("away").provider({"name": "run", "queue": True}).close()
    relay_workspace.wait_until(lambda: not api.get("/v1/nodes/away")["live"])
    queued = alice.invoke("run", node="away")
    alice.say("unread")

    relay_workspace.clock.advance(timedelta(hours=72))
    assert crewx.command(command["id"])["state"] == "queued"
    assert anonymous.request("POST", "/enroll", about | {"code": unused, "install_id": "j"}).status_code == 401
    assert alice.invocation(queued)["error"] == "never_dispatched_expired"
    assert api.get("/v1/agents/bob")["pending_deliveries"] == []
    assert (api.get("/v1/nodes/healthy")["live"], crewx.machines()[0]["online"]) == (True, True)
