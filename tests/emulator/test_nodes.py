"""Enrollment, the roster and the node socket."""

import json

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from relay_sdk.wire.codec import MAX_BYTES
from support import eventually, subset


def test_an_enrolled_node_starts_offline_with_the_hosted_shape(api):
    response = api.request("POST", "/v1/nodes", {"name": "#builder", "capabilities": ["run:test"], "tags": ["gpu"]})
    node = response.json()["data"]
    assert response.status_code == 201
    assert node.pop("token").startswith("nt_live_")
    assert api.get("/v1/nodes") == [node] == [api.get("/v1/nodes/builder")]
    assert node.pop("id").startswith("node_")
    assert node.pop("created_at").endswith("Z")
    assert node == {
        "name": "builder",
        "kind": "ws",
        "role": "broker",
        "machine_id": None,
        "delivery_adapter": "ws.node.v1",
        "delivery": None,
        "capabilities": [{"name": "run:test"}],
        "tags": ["gpu"],
        "version": "unknown",
        "status": "offline",
        "live": False,
        "handlers_live": False,
        "load": 0,
        "active_agents": 0,
        "active_agents_stale": True,
        "max_agents": 0,
        "last_heartbeat_at": None,
    }


@pytest.mark.parametrize(
    ("body", "refusal"),
    [
        ({}, (400, "invalid_request")),
        ({"name": "#"}, (400, "invalid_node_name")),
        ({"name": "##a"}, (400, "invalid_node_name")),
        ({"name": "a", "node_id": "node_direct_1"}, (400, "reserved_node_id")),
        ({"name": "a", "role": "direct", "max_agents": 2}, (400, "direct_node_capacity_exceeded")),
        ({"name": "a", "max_agents": -1}, (400, "invalid_request")),
        ({"name": "a", "max_agents": "2"}, (400, "invalid_request")),
        ({"name": "a", "capabilities": [{"name": "x"}]}, (400, "invalid_request")),
        ({"name": "a", "tags": ["repo:/srv/api"]}, (400, "invalid_request")),
        ({"name": "taken", "node_id": "another"}, (409, "node_name_conflict")),
    ],
)
def test_a_bad_enrollment_changes_nothing(api, body, refusal):
    api.node("taken")
    assert api.refusal("POST", "/v1/nodes", body) == refusal
    assert [node["name"] for node in api.get("/v1/nodes")] == ["taken"]


def test_enrolling_again_replaces_the_token_and_keeps_what_is_left_out(api):
    first = api.node("builder", tags=["gpu"], version="2")
    first.provider("run", tags=["gpu"], version="2")
    wrong = {"X-Relaycast-Node-Token": "nt_live_wrong"}
    assert api.refusal("POST", "/v1/nodes", {"name": "builder"}, headers=wrong) == (409, "node_token_proof_required")
    again = api.post("/v1/nodes", {"name": "builder"}, headers={"X-Relaycast-Node-Token": first.token})
    subset(again, id=first.id, tags=["gpu"], version="2", live=False)
    assert first.refusal("GET", "/v1/node/me") == (401, "node_token_invalid")
    subset(api.with_token(again["token"]).get("/v1/node/me"), id=first.id, name="builder")


def test_the_roster_filters_and_pages(api):
    for name in "cab":
        api.node(name, node_id=f"id-{name}")
    api.node("d", node_id="id-d").provider("run")

    def names(**query):
        return [node["name"] for node in api.get("/v1/nodes", **query)]

    assert names() == ["c", "a", "b", "d"]
    assert names(status="online") == names(capability="run") == names(name="d") == ["d"]
    assert names(status="offline", capability="run") == []
    assert api.refusal("GET", "/v1/nodes?status=asleep") == (400, "invalid_request")
    first = api.get("/v1/nodes", history="true", limit=3)
    rest = api.get("/v1/nodes", history="true", cursor=first["next_cursor"])
    assert [node["name"] for node in first["nodes"] + rest["nodes"]] == ["a", "b", "c", "d"]
    assert rest["next_cursor"] is None


def test_deleting_a_node_needs_force_while_it_is_online_or_has_actions(api):
    socket = api.node("builder").provider("run")
    assert api.refusal("DELETE", "/v1/nodes/builder") == (409, "node_online")
    socket.close()
    eventually(lambda: not api.get("/v1/nodes/builder")["live"])
    assert api.refusal("DELETE", "/v1/nodes/builder") == (409, "node_has_actions")
    subset(api.delete("/v1/nodes/builder?force=true"), name="builder", deleted=True, cascaded_actions=1)
    assert api.get("/v1/nodes") == api.get("/v1/actions") == []


def test_a_socket_cannot_act_for_a_later_node_with_its_id(api):
    old = api.node("builder", node_id="same").socket()
    api.delete("/v1/nodes/builder")
    api.node("builder", node_id="same")
    assert old.register("run")["code"] == "node_not_found"


@pytest.mark.parametrize(
    ("token", "code"), [("", "unauthorized"), ("nt_live_made_up", "invalid_token"), (None, "invalid_token")]
)
def test_a_bad_token_gets_a_real_401_before_the_upgrade(api, token, code):
    with pytest.raises(InvalidStatus) as refused:
        api.with_token(api.token if token is None else token).socket()
    assert refused.value.response.status_code == 401
    assert json.loads(refused.value.response.body)["error"]["code"] == code


def test_a_register_is_answered_with_the_node_and_each_capability(api):
    sent = [
        {"name": "run:test", "kind": "run", "metadata": {"a": 1}},
        {"name": "spawn:x"},
        {"name": "spawn:y", "kind": "action"},
    ]
    reply = api.node("builder").provider(*sent, instance="i", max_agents=4, tags=["a", "a"]).registered
    subset(reply, live=True, handlers_live=True, capabilities=sent, tags=["a"], max_agents=4)
    assert reply["provider"] == {"name": "tools", "instance_id": "i"}
    assert [(c["name"], c["kind"], c["accepted"]) for c in reply["accepted_capabilities"]] == [
        ("run:test", "action", True),
        ("spawn:x", "capacity", True),
        ("spawn:y", "action", True),
    ]
    assert [action["name"] for action in api.get("/v1/actions")] == ["run:test", "spawn:y"]


HEARTBEAT = {"v": 1, "id": "x", "type": "node.heartbeat", "active_agents": 0, "handlers_live": True}


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ("{not json", "key must be a string"),
        ("[]", "JSON object"),
        (b"\x00\x01", "binary"),
        ({"type": "subscribe"}, "type is one of"),
        ({"type": ["node.heartbeat"]}, "type is one of"),
        (HEARTBEAT | {"v": 2}, "v:"),
        (HEARTBEAT | {"v": True}, "v:"),
        (HEARTBEAT | {"extra": 1}, "extra:"),
        (HEARTBEAT | {"provider": None}, "may not be null"),
        (HEARTBEAT | {"active_agents": "0"}, "active_agents:"),
        (HEARTBEAT | {"load": 1.5}, "load:"),
        (HEARTBEAT | {"load_reported": True}, "numeric load"),
        (HEARTBEAT | {"load": float("nan")}, "expected value"),
        ({"v": 1, "type": "action.result", "invocation_id": "i"}, "exactly one"),
        ({"v": 1, "type": "action.result", "invocation_id": "i", "output": None, "error": "e"}, "exactly one"),
        pytest.param("[" * 150 + "]" * 150, "100 levels", id="deep"),
        pytest.param("[" * 100_000, "recursion limit", id="deeper"),
        pytest.param('"' + "x" * MAX_BYTES + '"', "limit of 4,194,304", id="large"),
    ],
)
def test_a_bad_frame_gets_an_error_that_names_the_cause_and_the_socket_stays(api, frame, cause):
    socket = api.node("builder").provider("run")
    socket.connection.send(json.dumps(frame) if isinstance(frame, dict) else frame)
    error = socket.next("error")
    assert error["code"] == "invalid_message"
    assert cause in error["message"]
    assert socket.heartbeat()["type"] == "reply"


def test_a_refused_frame_is_answered_under_its_own_id(api):
    assert api.node("builder").socket().ask("node.register", name="builder")["code"] == "invalid_message"


def test_only_frames_with_an_id_are_answered_and_in_order(api):
    socket = api.node("builder").provider("run")
    socket.send("node.heartbeat", active_agents=0, handlers_live=True)
    for n in range(50):
        socket.send(
            "node.heartbeat", id=str(n), active_agents=n, handlers_live=True, **({"bad": 1} if n % 7 == 0 else {})
        )
    assert [frame["id"] for frame in socket.arrived()] == [str(n) for n in range(50)]
    assert api.get("/v1/nodes/builder")["active_agents"] == 48


def test_a_register_cannot_claim_another_node(api):
    api.node("other")
    socket = api.node("builder").socket()
    assert socket.register(node_id="someone")["code"] == "node_id_mismatch"
    assert socket.register(name="other")["code"] == "node_name_conflict"


def test_two_providers_share_a_node(api, relay_workspace):
    node = api.node("builder", tags=["cloud:eu"])
    first = node.provider("run", provider="a", max_agents=2, tags=["gpu", "cloud:us"], repo_keys=["acme/api"])
    second = node.provider("spawn:x", provider="b", max_agents=3)
    first.heartbeat(active_agents=1, load=0.25, load_reported=True)
    subset(api.get("/v1/nodes/builder"), max_agents=5, load=0, tags=["cloud:eu", "gpu", "repo:acme/api"])
    second.heartbeat(active_agents=2, load=0.5, load_reported=True)
    subset(api.get("/v1/nodes/builder"), active_agents=3, load=0.5)
    assert relay_workspace.journal.entries(code="tags_kept")
    assert node.socket().register("run", provider="c")["code"] == "action_name_conflict"

    first.close()
    eventually(lambda: not api.get("/v1/nodes", providers="true")[0]["providers"][0]["live"])
    subset(api.get("/v1/nodes/builder"), live=True, capabilities=[{"name": "run"}, {"name": "spawn:x"}])
    api.delete("/v1/nodes/builder/providers/a")
    subset(api.get("/v1/nodes/builder"), capabilities=[{"name": "spawn:x"}], max_agents=3)
    second.ask("node.deregister")
    subset(api.get("/v1/nodes/builder"), live=False, capabilities=[{"name": "spawn:x"}])


def test_a_global_name_belongs_to_one_node(api):
    api.node("a").provider({"name": "run", "global": True})
    other = api.node("b")
    assert other.socket().register({"name": "run", "global": True})["code"] == "action_name_conflict"
    assert other.provider("run").registered["live"]


def test_a_live_provider_is_defended_against_another_instance(api, relay_workspace):
    node = api.node("builder")
    incumbent = node.provider("run", instance="one")
    newcomer = node.socket()
    assert newcomer.register("other", instance="two")["code"] == "provider_instance_conflict"
    newcomer.heartbeat(provider={"name": "tools", "instance_id": "two"}, handlers_live=False)
    subset(api.get("/v1/nodes/builder"), handlers_live=True, capabilities=[{"name": "run"}])

    relay_workspace.set_timers(provider_attach=0)
    assert newcomer.register("other", instance="two")["type"] == "reply"
    with pytest.raises(ConnectionClosed, match="superseded"):
        incumbent.next("reply")


def test_the_late_close_of_a_superseded_socket_leaves_the_node_online(api, relay_workspace):
    node = api.node("builder")
    old = node.provider("run", instance="same")
    node.provider("run", instance="same")
    old.close()
    eventually(lambda: relay_workspace.journal.entries(kind="socket", note="closed"))
    subset(api.get("/v1/nodes/builder"), live=True, handlers_live=True)


def test_a_silent_node_expires_and_a_heartbeat_revives_it(api, relay_workspace):
    stream = api.stream()
    socket = api.node("builder").provider("run")
    relay_workspace.set_timers(node_expiry=0.05)
    subset(stream.next("node.status.offline"), node_name="builder", reason="liveness_timeout")
    subset(api.get("/v1/nodes/builder"), status="offline", handlers_live=False)
    relay_workspace.set_timers(node_expiry=45)
    socket.heartbeat()
    subset(api.get("/v1/nodes/builder"), status="online", handlers_live=True)


def test_advancing_the_clock_leaves_a_connected_node_online(api, relay_workspace):
    socket = api.node("builder").provider("run")
    relay_workspace.clock.advance(86_400)
    assert api.get("/v1/nodes/builder")["live"]
    assert socket.connection.ping().wait(5)
