"""The engine profiles copy their generations, faults and all. Our SDK works on each, or says what is lacking."""

import threading

import pytest
from websockets.exceptions import ConnectionClosed

from broker_emulator.core.profile_names import PROFILE_NAMES
from broker_emulator.crewx import profiles as crewx
from broker_emulator.relay import profiles as relay
from relay_sdk.fleet import BrokerError, ConfigurationError, SpawnFailed, define_node, on_message, spawn
from support import eventually, subset

ENGINES = pytest.mark.relay_profiles("engine-6.0", "engine-8.6", "engine-12")
EVERY = pytest.mark.relay_profiles


def since(profile, first):
    """Whether it is that engine or a later one. `compatible` counts as the latest."""
    order = ["engine-6.0", "engine-8.6", "engine-12", "compatible"]
    return order.index(profile) >= order.index(first)


def settle(socket):
    """An engine answers few frames, so an invalid one marks the point. Gives what came before."""
    socket.send("nothing")
    socket.take(lambda frame: "type is one of" in frame.get("message", ""))
    arrived, socket.unread = socket.unread, []
    return arrived


def report(socket, ack, **outcome):
    socket.send("action.result", invocation_id=ack["invocation_id"], **outcome)
    return settle(socket)


def calls(socket):
    return [frame["invocation_id"] for frame in settle(socket) if frame["type"] == "action.invoke"]


def test_the_names_are_those_of_the_tables():
    assert {"relay": tuple(relay.PROFILES), "crewx": tuple(crewx.PROFILES)} == PROFILE_NAMES


def test_an_unknown_profile_is_refused(relay_workspace):
    with pytest.raises(BrokerError, match=r"the Relay profiles are compatible, engine-6\.0"):
        relay_workspace.set_profile(relay="engine-7")


@EVERY
def test_a_field_newer_than_the_engine_is_refused_under_another_id(relay_profile, api):
    socket = api.node("builder").provider("run")
    beat = {"active_agents": 0, "handlers_live": True}
    register = {"name": "builder", "node_id": socket.owner.id, "capabilities": [], "max_agents": 0, "tags": []}
    for type, fields, refused in [
        ("node.heartbeat", beat, relay_profile == "engine-6.0"),
        ("node.heartbeat", beat | {"load": 3}, relay_profile != "engine-6.0"),
        ("node.heartbeat", beat | {"load": 0, "load_reported": True}, relay_profile == "engine-6.0"),
        ("agent.register", {"name": "w", "auto_join_general": False}, not since(relay_profile, "engine-12")),
        ("node.register", register | {"version": "1", "repo_keys": ["a/b"]}, relay_profile == "engine-6.0"),
    ]:
        socket.send(type, id="mine", **fields)
        errors = [(frame["code"], frame["id"] == "mine") for frame in settle(socket) if frame["type"] == "error"]
        assert errors == [("invalid_message", relay_profile == "compatible")] * refused, fields


@EVERY
def test_the_roster(relay_profile, api):
    node = api.node("builder")
    contract = "registration_contract" in node.provider("a", max_agents=2).registered
    node.provider("b", provider="second")
    api.node("idle")
    entry, recent = api.get("/v1/nodes/builder"), since(relay_profile, "engine-12")
    assert entry["load"] == (None if relay_profile in ("engine-8.6", "engine-12") else 0)
    assert entry["max_agents"] == (2 if relay_profile == "engine-6.0" else 0)
    assert (contract, "active_agents_stale" in entry) == (recent, recent)
    assert len(api.get("/v1/nodes", status="online")) == (1 if recent else 2)
    assert ("providers" in api.get("/v1/nodes", providers="true")[0]) == (relay_profile == "compatible")
    assert api.request("DELETE", "/v1/nodes/idle").status_code == (200 if recent else 404)
    again = api.request("POST", "/v1/nodes", {"name": "builder"})
    assert again.status_code == (409 if relay_profile == "engine-12" else 201)
    assert ("x-relay-lab-extensions" in again.headers) == (relay_profile == "compatible")


@EVERY
def test_idempotency_keys(relay_profile, api, alice):
    api.node("builder").provider({"name": "run", "global": True})

    def distinct(key, **where):
        return len({alice.invoke("run", headers={"idempotency-key": key}, **where)["invocation_id"] for _ in "12"})

    assert distinct("plain") == (2 if relay_profile == "engine-6.0" else 1)
    assert distinct("addressed", node="builder") == (1 if relay_profile == "compatible" else 2)


@EVERY
def test_a_node_reads_its_spawn_and_reuses_a_name(relay_profile, api, alice):
    node = api.node("builder")
    socket = node.provider("spawn:claude", "relay:delivery-cursor-v1")
    ack = alice.invoke("spawn", {"name": "w", "cli": "claude", "verify_ready": True})
    read = node.request("GET", f"/v1/actions/spawn/invocations/{ack['invocation_id']}")
    assert read.status_code == (200 if since(relay_profile, "engine-12") else 401)
    first = socket.ask("agent.register", name="w")["data"]
    assert ("delivery_ack_seq" in first) == (relay_profile != "engine-6.0")
    assert socket.ask("agent.register", name="w")["ok"] == (relay_profile == "engine-6.0")
    socket.ask(
        "inventory.sync", agents=[{"agent_id": first["agent_id"], "name": "w", "invocation_id": ack["invocation_id"]}]
    )
    assert alice.invocation(ack)["status"] == ("dispatched" if since(relay_profile, "engine-12") else "completed")
    nameless = alice.request("POST", "/v1/actions/spawn/invoke", {"input": {"cli": "claude"}})
    assert nameless.status_code == (201 if relay_profile == "engine-6.0" else 400)


@EVERY
def test_an_inventory_moves_a_running_action_on_older_engines(relay_profile, api, alice):
    socket, other = api.node("one").provider("run"), api.node("two").provider("run")
    ack = alice.invoke("run", node="one")
    socket.ask("inventory.sync", agents=[])
    assert calls(other) == ([] if since(relay_profile, "engine-12") else [ack["invocation_id"]])


@pytest.mark.relay_profiles("engine-6.0", "engine-8.6")
def test_events_and_handlers_before_and_after_6_2(relay_profile, api, alice):
    old = relay_profile == "engine-6.0"
    api.node("builder").provider("run")
    assert ("node.status.online" in api.request("GET", "/v1/workspace/events").text) != old
    action = {"name": "help", "description": "", "handler_agent": "alice"}
    api.post("/v1/actions", action)
    assert api.request("POST", "/v1/actions", action).status_code == (500 if old else 200)
    assert alice.request("POST", "/v1/actions/help/invoke").status_code == (201 if old else 503)


@ENGINES
def test_a_slow_call_is_taken_back_its_result_lost_and_sent_again(relay_workspace, api, alice):
    socket = api.node("builder").provider("run")
    ack = alice.invoke("run", node="builder")
    assert calls(socket) == [ack["invocation_id"]]
    relay_workspace.clock.advance(30)
    assert report(socket, ack, output="late") == []
    subset(alice.invocation(ack), status="pending", dispatched_node_id=None)
    relay_workspace.clock.advance(11)
    assert calls(socket) == [ack["invocation_id"]]
    report(socket, ack, error="")
    subset(alice.invocation(ack), status="completed", output=None)
    assert relay_workspace.journal.entries(kind="departure") == []


@ENGINES
def test_work_moves_as_soon_as_its_node_is_gone_and_tags_are_wiped(api, alice):
    node = api.node("two")
    socket, other = api.node("one").provider("run"), node.provider("run", tags=["gpu"])
    ack = alice.invoke("run", node="one")
    socket.close()
    assert other.next("action.invoke")["invocation_id"] == ack["invocation_id"]
    assert node.provider("more", provider="second").registered["tags"] == []


@ENGINES
def test_a_trigger_has_a_window_and_tries_only_the_oldest_node(relay_workspace, api, alice):
    oldest, _ = api.node("one").provider("run"), api.node("two").provider("run")
    api.post("/v1/triggers", {"action_name": "run"})

    def decision():
        id = alice.say("go")["id"]
        return eventually(lambda: relay_workspace.journal.entries(message_id=id))[0].get("reason")

    assert [decision(), decision()] == [None, "window"]
    oldest.close()
    eventually(lambda: not api.get("/v1/nodes/one")["live"])
    relay_workspace.clock.advance(5)
    assert [decision(), decision()] == ["oldest_node_down", "window"]


def test_a_switch_closes_the_sockets_as_a_deployment_would(relay_workspace, api):
    socket = api.node("builder").provider("run")
    relay_workspace.set_profile(relay="compatible")
    assert socket.heartbeat()["ok"]
    relay_workspace.set_profile(relay="engine-8.6")
    with pytest.raises(ConnectionClosed, match="1012"):
        socket.next("reply")


@EVERY
def test_our_node_serves_triggers_and_runs_a_slow_call_once(relay_workspace):
    begun, gate = [], threading.Event()
    capabilities = {"run": lambda: begun.append(1) or gate.wait(20)}
    relay_workspace.serve(define_node(name="n", capabilities=capabilities, triggers=[on_message("run", match="go")]))
    relay_workspace.post("#general", "go")
    relay_workspace.wait_until(lambda: begun)
    relay_workspace.clock.advance(31)
    relay_workspace.clock.advance(11)
    gate.set()
    assert (relay_workspace.wait_for_invocation("run").output, begun) == (True, [1])
    assert relay_workspace.invoke("run").output is True
    assert relay_workspace.journal.entries(frame="error") == []


@EVERY
def test_our_node_hosts_a_worker_or_says_what_the_engine_lacks(relay_profile, relay_workspace, api, folder):
    relay_workspace.serve(define_node(name="n", capabilities={"spawn:scripted": spawn("scripted", cwd=folder)}))
    if since(relay_profile, "engine-12"):
        assert relay_workspace.spawn("scripted", name="verified").ready
    else:
        with pytest.raises(SpawnFailed, match=r"engine_too_old.*node-owned spawn status reads"):
            relay_workspace.spawn("scripted", name="verified")
        relay_workspace.wait_until(lambda: "verified" not in [agent.name for agent in relay_workspace.agents()])
    relay_workspace.spawn_unverified("scripted", name="w", task="hi", channels=["ops"])
    assert relay_workspace.wait_for_message("#ops", sender="w").text == "echo: hi"
    assert [channel["name"] for channel in api.get("/v1/agents/w")["channels"]] == ["ops"]
    relay_workspace.release("w")


@pytest.mark.relay_profiles("engine-12")
def test_a_node_that_has_lost_its_token_is_told_what_to_do(relay_workspace, api):
    api.node("builder")
    with pytest.raises(ConfigurationError, match="only with its current token"):
        relay_workspace.serve(define_node(name="builder", capabilities={"run": lambda: 1}))


def test_work_from_before_a_switch_to_an_engine_is_sent_again(relay_workspace, api, alice):
    node = api.node("builder")
    for name in "ab":
        node.provider(name, provider=name)
    acks = [alice.invoke(name, node="builder") for name in "ab"]
    relay_workspace.set_profile(relay="engine-12")
    sockets = [node.provider(name, provider=name) for name in "ab"]
    for seconds in (30, 11):
        relay_workspace.clock.advance(seconds)
    assert [calls(socket)[0] for socket in sockets] == [ack["invocation_id"] for ack in acks]


@ENGINES
def test_a_slow_spawn_handler_keeps_its_spawn(relay_workspace, api, alice):
    socket = api.node("builder").provider({"name": "spawn:claude", "kind": "action"})
    ack = alice.invoke("spawn", {"name": "w", "cli": "claude", "verify_ready": True})
    for seconds in (30, 100):
        relay_workspace.clock.advance(seconds)
    assert (calls(socket), alice.invocation(ack)["status"]) == ([ack["invocation_id"]], "pending")
    report(socket, ack, output="late")
    assert alice.invocation(ack)["output"] == "late"
