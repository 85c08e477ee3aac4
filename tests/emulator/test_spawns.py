"""Placing spawns, and releasing agents."""

import hashlib

import pytest

from support import eventually, subset

SPAWN = "/v1/actions/spawn/invoke"
CURSOR = {"name": "relay:delivery-cursor-v1", "kind": "capacity"}
SHADOW = {"name": "spawn:claude", "kind": "action"}


def broker(api, name, **fields):
    return api.node(name).provider("spawn:claude", "release", provider="broker", **fields)


def drop(api, socket):
    socket.close()
    eventually(lambda: not api.get(f"/v1/nodes/{socket.owner.name}")["live"])


def spawn(caller, name="w1", **input):
    return caller.invoke("spawn", {"name": name, "cli": "claude", **input})


def launch(socket):
    """Do what a broker does with the next spawn, but for reporting it."""
    frame = socket.next("action.invoke")
    data = socket.ask("agent.register", name=frame["input"]["name"], invocation_id=frame["invocation_id"])["data"]
    return {"agent_id": data["agent_id"], "name": data["name"], "invocation_id": frame["invocation_id"]}, data["token"]


def test_a_spawn_is_stored_as_spawn_and_sent_as_its_capability(api):
    socket = broker(api, "a")
    ack = api.post("/v1/agents/spawn", {"name": "w1", "cli": "claude", "task": "fix", "model": "opus"})
    subset(ack, action_name="spawn", status="dispatched", dispatched_node_id=socket.owner.id)
    frame = socket.next("action.invoke")
    assert frame["action"] == "spawn:claude"
    assert frame["input"] == {
        "name": "w1",
        "cli": "claude",
        "task": "fix",
        "channel": None,
        "persona": None,
        "model": "opus",
        "metadata": {"model": "opus"},
    }


@pytest.mark.parametrize(
    ("input", "refusal"),
    [
        ({"name": " "}, (400, "invalid_spawn_request")),
        ({"cli": "codex"}, (503, "handler_unavailable")),
        ({"target_node": "nowhere"}, (404, "node_not_found")),
        ({"node": "a", "capability": "codex"}, (409, "capability_mismatch")),
        ({"target": "self"}, (409, "placement_self_unavailable")),
        ({"node": "full"}, (503, "handler_unavailable")),
        ({"node": "down", "verify_ready": True}, (503, "spawn_target_unavailable")),
    ],
)
def test_a_spawn_that_cannot_be_placed_stores_nothing(api, alice, relay_workspace, input, refusal):
    broker(api, "a")
    broker(api, "full", max_agents=1).heartbeat(active_agents=1)
    drop(api, broker(api, "down"))
    assert alice.refusal("POST", SPAWN, {"input": {"name": "w1", "cli": "claude", **input}}) == refusal
    assert relay_workspace.invocations() == []


def test_nodes_are_ranked_by_load_then_by_agents_then_by_name(api, alice):
    sockets = {name: broker(api, name, max_agents=2) for name in ("unreported-b", "unreported-a", "busy", "idle")}
    sockets["busy"].heartbeat(load=0.9, load_reported=True)
    sockets["idle"].heartbeat(load=0.1, load_reported=True)
    names = {socket.owner.id: name for name, socket in sockets.items()}
    placed = [names[spawn(alice, f"w{n}")["dispatched_node_id"]] for n in range(8)]
    assert placed == ["idle", "idle", "busy", "busy", "unreported-a", "unreported-b", "unreported-a", "unreported-b"]
    assert alice.refusal("POST", SPAWN, {"input": {"name": "w9", "cli": "claude"}}) == (503, "handler_unavailable")


def test_a_reservation_is_for_its_spawn_and_a_failure_frees_it(api, alice):
    socket = broker(api, "a", max_agents=1)
    ack = spawn(alice)
    assert socket.ask("agent.register", name="gatecrasher")["code"] == "node_capacity_exceeded"
    socket.result(socket.next("action.invoke"), error="spawn_failed: no such program")
    subset(api.invocation(ack), status="failed", error="spawn_failed: no such program")
    spawn(alice)
    launch(socket)
    socket.heartbeat(active_agents=0)  # sent before the agent started
    assert socket.ask("agent.register", name="gatecrasher")["code"] == "node_capacity_exceeded"


def test_a_targeted_spawn_waits_for_its_node_and_no_other(api, alice):
    down, other = broker(api, "down"), broker(api, "other")
    drop(api, down)
    ack = spawn(alice, target_node="down")
    assert (ack["status"], other.arrived()) == ("pending", [])
    assert (
        down.owner.provider("spawn:claude", provider="broker").next("action.invoke")["invocation_id"]
        == ack["invocation_id"]
    )


def test_an_agent_spawns_on_its_own_node(api, alice):
    broker(api, "a")
    socket = broker(api, "z")
    api.post("/v1/nodes/z/agents", {"agent_name": "alice"})
    assert spawn(alice, node="self")["dispatched_node_id"] == socket.owner.id


def test_an_inventory_completes_only_an_unverified_spawn(api, alice):
    socket = broker(api, "a")
    plain, verified = spawn(alice, "w1"), spawn(alice, "w2", verify_ready=True)
    entries = [launch(socket)[0], launch(socket)[0]]
    crossing = spawn(alice, "w3")
    subset(socket.ask("inventory.sync", agents=entries)["data"], completed_invocations=1, rescheduled_invocations=0)
    assert api.invocation(plain)["output"] == entries[0] | {"session_ref": None}
    assert [api.invocation(ack)["status"] for ack in (verified, crossing)] == ["dispatched", "dispatched"]
    assert len(socket.arrived("action.invoke")) == 1


def test_a_spawn_lost_with_a_socket_is_placed_again_by_the_next_inventory(api, alice):
    socket = broker(api, "a")
    ack = spawn(alice)
    other = broker(api, "b")
    drop(api, socket)
    socket = socket.owner.provider("spawn:claude", provider="broker")
    subset(socket.ask("inventory.sync", agents=[])["data"], rescheduled_invocations=1)
    assert other.next("action.invoke")["invocation_id"] == ack["invocation_id"]


def test_a_verified_spawn_is_left_alone_while_it_starts_and_fails_if_its_node_is_lost(api, alice, relay_workspace):
    socket = broker(api, "a")
    ack = spawn(alice, verify_ready=True)
    entry, _ = launch(socket)
    drop(api, socket)
    socket = socket.owner.provider("spawn:claude", provider="broker")
    socket.ask("inventory.sync", agents=[entry])
    relay_workspace.clock.advance(100)
    assert socket.arrived("action.invoke") == []
    drop(api, socket)
    relay_workspace.clock.advance(45)
    subset(api.invocation(ack), status="failed", error="spawn_target_unavailable")


def test_a_shadow_gets_the_spawn_and_delegates_to_its_own_capacity(api, alice):
    capacity = broker(api, "a", max_agents=1)
    node, stranger = capacity.owner, api.node("stranger")
    handler = node.provider(SHADOW, max_agents=1)
    parent = spawn(alice)
    subset(handler.next("action.invoke"), action="spawn:claude", invocation_id=parent["invocation_id"])
    assert capacity.arrived("action.invoke") == []

    assert handler.ask("node.spawn", input={"cli": "claude"})["code"] == "invalid_spawn_request"
    assert handler.ask("node.spawn", input={"name": "w1", "cli": "codex"})["code"] == "capability_mismatch"
    child = handler.ask("node.spawn", input={"name": "w1", "capability": "claude", "verify_ready": True})["data"]
    capacity.result(launch(capacity)[0], output={"spawned": True, "ready": True})
    subset(node.invocation(child), status="completed", caller_id=None, output={"spawned": True, "ready": True})
    path = f"/v1/actions/spawn/invocations/{child['invocation_id']}"
    assert stranger.refusal("GET", path) == (404, "invocation_not_found")
    other = alice.invoke("spawn:claude", {}, node="a")
    assert node.refusal("GET", f"/v1/actions/spawn:claude/invocations/{other['invocation_id']}") == (
        404,
        "invocation_not_found",
    )


def test_a_shadow_that_is_down_never_falls_back_to_the_capacity(api, alice):
    capacity = broker(api, "a")
    capacity.owner.provider(SHADOW).heartbeat(handlers_live=False)
    assert alice.refusal("POST", SPAWN, {"input": {"name": "w1", "cli": "claude"}}) == (503, "handler_unavailable")


def test_a_node_with_only_the_shadow_has_nobody_to_run_the_child(api):
    handler = api.node("a").provider(SHADOW)
    assert (
        handler.ask("node.spawn", input={"name": "w", "cli": "claude", "verify_ready": True})["code"]
        == "spawn_target_unavailable"
    )
    assert handler.ask("node.spawn", input={"name": "w", "cli": "claude"})["data"]["status"] == "pending"
    assert handler.arrived("action.invoke") == []


@pytest.mark.parametrize("deregisters_first", [True, False])
@pytest.mark.parametrize("delete", [True, False])
def test_a_release_goes_to_the_host_and_then_lets_the_agent_go(api, alice, deregisters_first, delete):
    socket, caller = broker(api, "a"), alice.connect()
    spawn(alice)
    entry, token = launch(socket)
    ack = api.post("/v1/agents/release", {"name": "w1", "delete_agent": delete})
    subset(socket.next("action.invoke"), action="release", input={"name": "w1", "delete_agent": delete})
    if deregisters_first:
        socket.send("agent.deregister", agent_id=entry["agent_id"])
    socket.result(ack, output={"released": True})
    assert api.invocation(ack)["status"] == "completed"
    assert api.get("/v1/nodes/a/agents") == []
    assert api.with_token(token).request("GET", "/v1/agent").status_code == (401 if delete else 200)
    assert [frame["payload"]["type"] for frame in caller.arrived("deliver")] == ["agent.exited"]


def test_an_agent_with_no_live_host_is_only_deleted(api, alice, bob):
    bob.connect()
    assert alice.refusal("POST", "/v1/actions/release/invoke", {"input": {}}) == (400, "invalid_release_request")
    assert api.refusal("POST", "/v1/agents/release", {"name": "nobody"}) == (404, "agent_not_found")
    assert api.refusal("POST", "/v1/agents/release", {"name": "bob"}) == (503, "agent_host_unavailable")
    ack = alice.invoke("release", {"name": "bob", "delete_agent": True})
    assert ack["status"] == "completed"
    subset(api.invocation(ack)["output"], released=True, reaped_locally=True, released_name="bob")
    assert api.agent("bob").id != bob.id


def test_a_guarded_release_spares_an_agent_that_has_a_new_token(api, alice):
    socket = broker(api, "a")
    spawn(alice)
    _, token = launch(socket)
    guarded = {"name": "w1", "delete_agent": True, "expected_token_hash": hashlib.sha256(token.encode()).hexdigest()}
    ack = api.post("/v1/agents/release", guarded)
    api.post("/v1/agents/w1/rotate-token", {})
    socket.result(ack, output={"released": True})
    subset(api.invocation(ack), status="failed", error="agent_release_generation_conflict")
    assert api.refusal("POST", "/v1/agents/release", guarded) == (409, "agent_release_generation_conflict")
    assert api.get("/v1/agents/w1")


def test_a_release_is_never_moved(api, alice, relay_workspace):
    socket, other = broker(api, "a"), broker(api, "b")
    spawn(alice)
    socket.result(launch(socket)[0], output={"spawned": True})
    ack = api.post("/v1/agents/release", {"name": "w1"})
    drop(api, socket)
    relay_workspace.clock.advance(45)
    subset(api.invocation(ack), status="failed", error="agent_host_unavailable")
    assert other.arrived("action.invoke") == []


def test_releasing_an_agent_that_its_host_has_deregistered_completes_at_once(api, alice):
    socket = broker(api, "a")
    spawn(alice)
    socket.ask("agent.deregister", agent_id=launch(socket)[0]["agent_id"])
    assert api.post("/v1/agents/release", {"name": "w1"})["status"] == "completed"
    assert api.get("/v1/agents/w1")["status"] == "offline"


@pytest.mark.parametrize(("also", "status"), [([], 503), ([CURSOR], 201), ([CURSOR, "run"], 503)])
def test_handlers_live_does_not_bind_a_broker_that_has_no_handlers(api, alice, also, status):
    api.node("a").provider("spawn:claude", *also).heartbeat(handlers_live=False)
    assert alice.request("POST", SPAWN, {"input": {"name": "w1", "cli": "claude"}}).status_code == status


def test_an_unanswered_release_is_not_sent_again_at_a_new_agent_with_the_name(api, relay_workspace):
    socket = broker(api, "a")
    socket.ask("agent.register", name="w1")
    ack = api.post("/v1/agents/release", {"name": "w1"})
    drop(api, socket)
    api.delete("/v1/agents/w1")
    socket = socket.owner.provider("spawn:claude", provider="broker")
    socket.ask("agent.register", name="w1")
    relay_workspace.clock.advance(30)
    assert (socket.arrived("action.invoke"), api.invocation(ack)["status"]) == ([], "failed")
