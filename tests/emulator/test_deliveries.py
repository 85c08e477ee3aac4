"""Mailboxes, over HTTP and on the socket, and the agents that a node hosts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from broker_emulator.relay.deliveries.mailbox import CAPACITY
from support import eventually, subset

CURSOR = {"name": "relay:delivery-cursor-v1", "kind": "capacity"}


def delivered(socket):
    return [(frame["seq"], frame["payload"]["data"].get("text")) for frame in socket.arrived("deliver")]


def status_of(api, name):
    return api.get(f"/v1/agents/{name}")["status"]


def reconnect(api, socket, *capabilities):
    socket.close()
    eventually(lambda: not api.get(f"/v1/nodes/{socket.owner.name}")["live"])
    return socket.owner.provider(*capabilities)


@pytest.fixture
def host(api):
    return api.node("host").provider(CURSOR)


@pytest.fixture
def worker(api, host):
    data = host.ask("agent.register", name="worker")["data"]
    return api.with_token(data["token"], id=data["agent_id"], entry={"agent_id": data["agent_id"], "name": "worker"})


def test_a_direct_node_gets_what_it_missed_after_its_register_reply(alice, bob):
    message = alice.say("@bob one")
    alice.post("/v1/dm", {"to": "bob", "text": "two", "mode": "steer"})
    socket = bob.connect()
    first, second = socket.arrived("deliver")
    subset(
        first, seq=1, agent="bob", agent_id=bob.id, msg_id=message["id"], delivery_id=f"del_{message['id']}_{bob.id}"
    )
    subset(first["payload"]["data"], text="@bob one", from_name="alice", agent_name="alice", channel_name="general")
    subset(second, seq=2, mode="steer")
    subset(second["payload"]["data"], text="two", from_name="alice", to="bob")
    assert socket.heartbeat()["data"] == {"agent_presence": True, "agent_id": bob.id}
    assert [(d["status"], d["reason"], d["mode"]) for d in bob.get("/v1/deliveries")] == [
        ("delivered", "mention", "immediate"),
        ("delivered", "dm", "next-tool-call"),
    ]


def test_a_muted_member_gets_only_its_mentions(api, alice, bob):
    outsider = api.agent("outsider", auto_join_general=False)
    bob.post("/v1/channels/general/mute")
    alice.say("everyone")
    alice.say("@bob @outsider")
    assert [delivery["message"]["text"] for delivery in bob.get("/v1/deliveries")] == ["@bob @outsider"]
    assert outsider.get("/v1/deliveries") == alice.get("/v1/deliveries") == []


def test_ack_fail_and_defer_are_repeatable_and_tell_the_stream_once(api, alice, bob):
    alice.say("x")
    (delivery,) = bob.get("/v1/deliveries")
    path, stream = f"/v1/deliveries/{delivery['id']}", api.stream()
    later = {"available_at": "2040-01-01T01:00:00+01:00", "reason": "busy"}
    assert alice.refusal("POST", f"{path}/ack") == (404, "delivery_not_found")
    assert bob.refusal("POST", f"{path}/defer", {"available_at": "soon"}) == (400, "invalid_request")
    for _ in "ab":
        subset(
            bob.post(f"{path}/fail", {"error": "no", "retryable": True}), status="failed", error="no", retryable=True
        )
    assert bob.get("/v1/deliveries") == []
    for _ in "ab":
        subset(bob.post(f"{path}/defer", later), status="queued", available_at="2040-01-01T00:00:00.000Z")
    assert len(bob.get("/v1/deliveries", status="queued")) == 1
    for step, body in (("ack", None), ("ack", None), ("fail", None), ("defer", later)):
        assert bob.post(f"{path}/{step}", body)["status"] == "acked"
    assert [event["type"] for event in stream.arrived()] == [
        "delivery.failed",
        "delivery.deferred",
        "delivery.delivered",
    ]
    assert bob.get("/v1/inbox")["unread_channels"] == []


def test_a_long_poll_returns_with_the_next_delivery(alice, bob):
    assert bob.get("/v1/deliveries", wait=10) == []
    with ThreadPoolExecutor() as pool:
        held = pool.submit(bob.get, "/v1/deliveries", wait=60_000)
        alice.say("now")
        assert held.result(10)[0]["message"]["text"] == "now"


def test_a_full_mailbox_is_skipped_until_its_deliveries_expire(alice, bob, relay_workspace):
    for _ in range(CAPACITY):
        alice.say("x")
    sender = alice.connect()
    alice.say("one too many")
    subset(sender.next("context.update"), event="delivery.failed")
    relay_workspace.clock.advance(3601)
    assert bob.get("/v1/deliveries", status="dead_lettered", limit=1)[0]["dead_lettered_at"]
    alice.say("room again")
    assert [(d["seq"], d["message"]["text"]) for d in bob.get("/v1/deliveries")] == [(CAPACITY + 1, "room again")]


def test_agent_register_replies_with_exactly_what_the_broker_takes(api, host):
    data = host.ask("agent.register", name="w1", invocation_id="inv_1", auto_join_general=False)["data"]
    assert data.keys() == {"agent_id", "name", "token", "delivery_ack_seq"}
    me = api.with_token(data["token"]).get("/v1/agent")
    assert (me["channels"], me["metadata"]["fleet"]["invocation_id"]) == ([], "inv_1")
    assert api.node("old").provider("spawn:x").ask("agent.register", name="w2")["data"].keys() == {
        "agent_id",
        "name",
        "token",
    }
    assert host.ask("agent.register", name="w2")["code"] == "agent_already_exists"
    assert host.ask("agent.register", name=" ")["code"] == "invalid_agent_name"
    assert api.with_token(data["token"]).refusal("POST", "/v1/agent/node-token") == (409, "agent_bound_to_node")


def test_an_ack_is_cumulative_and_only_the_rest_is_replayed(api, alice, host, worker):
    ids = [alice.say(text)["id"] for text in "abc"]
    assert delivered(host) == [(1, "a"), (2, "b"), (3, "c")]
    api.node("stranger").provider().ask("delivery.ack", agent="worker", up_to_seq=3)
    host.ask("delivery.ack", agent="worker", up_to_seq=2)
    host.ask("delivery.ack", agent="worker", up_to_seq=1)
    assert api.get("/v1/channels/general/read-status")[1]["last_read_id"] == ids[1]

    host = reconnect(api, host, CURSOR)
    alice.say("d")
    assert (delivered(host), status_of(api, "worker")) == ([], "offline")
    host.send("inventory.sync", id="sync", agents=[worker.entry])
    reply, *frames = [frame for frame in host.arrived() if frame["type"] != "context.update"]
    assert reply["data"] == dict.fromkeys(reply["data"], 0) | {"rebound_agents": 1}
    assert [(frame["seq"], frame["msg_id"] == ids[2]) for frame in frames] == [(3, True), (4, False)]
    assert status_of(api, "worker") == "online"


def test_an_ack_cannot_reach_past_what_was_sent(api, alice, host, worker):
    host.ask("delivery.ack", agent="worker", up_to_seq=99)
    alice.say("a")
    host = reconnect(api, host, CURSOR)
    host.ask("inventory.sync", agents=[worker.entry])
    assert delivered(host) == [(1, "a")]


def test_a_provider_without_cursors_gets_the_replay_when_it_registers(api, alice):
    host = api.node("host").provider("spawn:x")
    host.ask("agent.register", name="worker")
    alice.say("a")
    assert delivered(reconnect(api, host, "spawn:x")) == [(1, "a")]


@pytest.mark.parametrize(
    ("inventory", "active_agents", "replayed"), [(False, 1, True), (False, 0, False), (True, 1, False)]
)
def test_a_heartbeat_stands_in_for_an_inventory_that_never_comes(
    api, alice, host, worker, inventory, active_agents, replayed
):
    alice.say("a")
    host = reconnect(api, host, CURSOR)
    if inventory:
        host.ask("inventory.sync", agents=[])
    host.heartbeat(active_agents=active_agents)
    host.heartbeat(active_agents=1)
    assert delivered(host) == [(1, "a")] * replayed


def test_a_replay_has_no_gap_where_a_delivery_was_settled_another_way(api, alice, host, worker, relay_workspace):
    alice.say("expires")
    relay_workspace.clock.advance(3601)
    worker.post(f"/v1/messages/{alice.say('read over HTTP')['id']}/read")
    alice.say("open")
    host = reconnect(api, host, CURSOR)
    host.ask("inventory.sync", agents=[worker.entry])
    assert [(frame["seq"], frame["payload"]["type"]) for frame in host.arrived("deliver")] == [
        (1, "delivery.failed"),
        (2, "delivery.delivered"),
        (3, "message.created"),
    ]


def test_an_inventory_rejects_agents_that_are_not_its_own(api, host, worker):
    sibling, rival = host.owner.provider(provider="sibling"), api.node("rival").provider()
    assert sibling.ask("inventory.sync", agents=[worker.entry])["code"] == "agent_provider_conflict"
    assert rival.ask("inventory.sync", agents=[worker.entry])["code"] == "agent_location_conflict"
    assert host.ask("inventory.sync", agents=[worker.entry | {"agent_id": "1"}])["code"] == "agent_identity_mismatch"
    own = {"agent_id": rival.ask("agent.register", name="own")["data"]["agent_id"], "name": "own"}
    entries = [worker.entry, own, {"agent_id": "1", "name": "unknown"}]
    subset(rival.ask("inventory.sync", agents=entries)["data"], rebound_agents=1, rejected_agents=1)
    assert [binding["agent_name"] for binding in api.get("/v1/nodes/host/agents")] == ["worker"]


@pytest.mark.parametrize("reason", ["missing_from_inventory", "deregistered"])
def test_an_agent_that_leaves_goes_offline_and_frees_its_slot(api, alice, host, worker, reason):
    stream = api.stream()
    assert api.get("/v1/nodes/host")["active_agents"] == 1
    if reason == "deregistered":
        assert host.ask("agent.deregister", agent_id=worker.id)["data"] == {"deregistered": True}
    else:
        host.ask("inventory.sync", agents=[])
    subset(stream.next("agent.exited"), agent_name="worker", reason=reason, node_id=host.owner.id)
    alice.say("anyone?")
    assert (status_of(api, "worker"), api.get("/v1/nodes/host")["active_agents"], delivered(host)) == ("offline", 0, [])


def test_binding_over_http_moves_the_mailbox(api, alice, bob):
    bob.post(f"/v1/messages/{alice.say('read')['id']}/read")
    alice.say("unread")
    host = api.node("host").provider(CURSOR, max_agents=1)
    subset(
        api.post("/v1/nodes/host/agents", {"agent_name": "bob", "priority": 2}),
        delivery_ack_seq=1,
        priority=2,
        status="active",
    )
    assert delivered(host) == [(2, "unread")]
    assert api.refusal("POST", "/v1/nodes/host/agents", {"agent_name": "alice"}) == (409, "node_capacity_exceeded")
    api.node("other")
    assert api.refusal("POST", "/v1/nodes/other/agents", {"agent_name": "bob"}) == (409, "agent_location_conflict")
    api.delete("/v1/nodes/host/agents/bob")
    assert api.refusal("DELETE", "/v1/nodes/host/agents/bob") == (404, "node_agent_binding_not_found")
    assert delivered(bob.connect()) == [(2, "unread")]
