"""Agents: identity, tokens, status and presence."""

import pytest

from support import subset

TAKEOVER = {"actor": "broker:n", "reason": "restart", "session_ref": "s", "node_id": "n"}


def presence(api):
    return {entry["agent_name"]: entry["status"] for entry in api.get("/v1/agents/presence")}


def test_a_new_agent_joins_general_and_gets_a_direct_node(api):
    agent = api.agent("coder", persona="Careful", metadata={"identity_key": "k"}, skills=[{"name": "py"}])
    api.agent("loner", auto_join_general=False)
    me = agent.get("/v1/agent")
    assert me == api.get("/v1/agents/coder")
    subset(
        me, handle="@coder", type="agent", status="online", metadata={"identity_key": "k", "skills": [{"name": "py"}]}
    )
    assert [channel["name"] for channel in me["channels"]] == ["general"]
    assert api.get("/v1/agents/loner")["channels"] == []
    subset(api.get(f"/v1/nodes/direct-{agent.id}"), id=f"node_direct_{agent.id}", role="direct", max_agents=1)
    assert api.refusal("POST", "/v1/agents", {"name": "coder"}) == (409, "agent_already_exists")


def test_an_update_merges_metadata_but_not_the_identity_key(api):
    api.agent("coder", metadata={"identity_key": "k", "a": {"x": 1}})
    changed = api.patch("/v1/agents/coder", {"metadata": {"a": {"y": 2}}, "status": "offline", "persona": "New"})
    subset(changed, metadata={"identity_key": "k", "a": {"y": 2}}, status="offline", persona="New")
    assert api.refusal("PATCH", "/v1/agents/coder", {"metadata": {"identity_key": "x"}}) == (
        400,
        "reserved_agent_metadata_key",
    )


def test_the_list_filters_by_status(api, alice, bob):
    api.agent("gone")
    api.patch("/v1/agents/bob", {"status": "away"})
    api.patch("/v1/agents/gone", {"status": "offline"})
    wanted = {"all": "alice bob gone", "online": "alice bob", "active": "alice", "idle": "bob", "offline": "gone"}
    assert {status: " ".join(a["name"] for a in api.get("/v1/agents", status=status)) for status in wanted} == wanted


@pytest.mark.parametrize("route", ["rotate-token", "takeover", "recover"])
def test_a_new_token_leaves_the_old_one_a_minute(api, alice, relay_workspace, route):
    renewed = api.with_token(
        api.post(f"/v1/agents/alice/{route}", {"expected_agent_id": alice.id, **TAKEOVER})["token"]
    )
    assert alice.get("/v1/agent")["id"] == renewed.get("/v1/agent")["id"] == alice.id
    relay_workspace.clock.advance(60)
    assert alice.refusal("GET", "/v1/agent") == (401, "agent_token_invalid")
    assert renewed.get("/v1/agent")


def test_nobody_else_gets_an_agents_token(api, alice, bob):
    mine = {"expected_agent_id": alice.id}
    assert bob.refusal("POST", "/v1/agents/alice/rotate-token", {}) == (403, "forbidden")
    assert api.refusal("POST", "/v1/agents/alice/takeover", {"expected_agent_id": "1", **TAKEOVER}) == (
        409,
        "agent_identity_conflict",
    )
    node = api.node("builder")
    for caller, body in ((bob, mine), (node, mine), (alice, {"expected_agent_id": "1"})):
        assert caller.refusal("POST", "/v1/agents/alice/recover", body) == (403, "agent_recovery_not_authorized")
    worker = node.provider().ask("agent.register", name="worker")["data"]
    assert node.post("/v1/agents/worker/recover", {"expected_agent_id": worker["agent_id"]})["token"] != worker["token"]


def test_deleting_an_agent_frees_its_name_and_keeps_its_messages(api, alice, bob):
    alice.say("still here")
    bob.say("unread")
    api.delete("/v1/agents/alice")
    assert alice.refusal("GET", "/v1/agent") == (401, "agent_token_invalid")
    assert [member["agent_name"] for member in api.get("/v1/channels/general/members")] == ["bob"]
    assert [node["name"] for node in api.get("/v1/nodes")] == [f"direct-{bob.id}"]
    subset(api.get("/v1/channels/general/messages")[1], agent_name="alice", agent_id=alice.id)
    assert api.agent("alice").get("/v1/deliveries") == []


def test_presence_follows_heartbeats_and_sockets(api, alice, bob, relay_workspace):
    stream = api.stream()
    assert presence(api) == {"alice": "offline", "bob": "offline"}
    assert alice.request("POST", "/v1/agents/heartbeat").json() == {"ok": True}
    bob.connect()
    assert presence(api) == {"alice": "online", "bob": "online"}
    relay_workspace.clock.advance(60)
    assert presence(api) == {"alice": "offline", "bob": "online"}
    bob.post("/v1/agents/disconnect")
    assert presence(api)["bob"] == "offline"
    changes = [(event["agent"]["name"], event["status"]) for event in stream.arrived() if "agent" in event]
    assert changes == [("alice", "active"), ("alice", "offline"), ("bob", "offline")]


def test_five_idle_minutes_set_an_agent_offline_until_its_next_request(api, alice, bob, relay_workspace):
    bob.connect()
    relay_workspace.clock.advance(300)
    assert [agent["status"] for agent in api.get("/v1/agents")] == ["offline", "online"]
    alice.get("/v1/inbox")
    assert api.get("/v1/agents/alice")["status"] == "online"


def test_events_are_numbered_and_may_set_the_status(api, alice, bob):
    stream, path = api.stream(), "/v1/agents/alice/events"
    assert alice.post(path, {"type": "turn.started", "payload": {"n": 1}})["sequence"] == 1
    api.post(path, {"type": "status.blocked"})
    api.post(path, {"type": "status.changed", "payload": {"status": "waiting"}})
    assert api.refusal("POST", path, {"type": "status.changed"}) == (400, "invalid_request")
    assert bob.refusal("POST", path, {"type": "log"}) == (403, "forbidden")
    assert [event["type"] for event in stream.arrived()] == [
        "harness.turn.started",
        "agent.status.blocked",
        "agent.status.changed",
    ]
    assert [event["sequence"] for event in api.get(path)] == [3, 2, 1]
    assert [event["payload"] for event in api.get(path, type="turn.started")] == [{"n": 1}]
    assert [agent["name"] for agent in api.get("/v1/agents", status="waiting")] == ["alice"]
