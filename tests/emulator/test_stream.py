"""`/v1/ws` and observer tokens."""

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from support import subset
from support.furniture import SCOPES


def kinds(stream):
    return [event["type"] for event in stream.arrived()]


def test_a_message_event_has_the_hosted_shape(api, alice):
    stream = api.observer("stream", "messages").stream()
    stream.connection.send("not JSON, and ignored")
    message = alice.say("@bob ship it", data={"run": 7})
    (event,) = stream.arrived()
    subset(
        event,
        type="message.created",
        channel="general",
        channel_id=message["channel_id"],
        created_at=message["created_at"],
    )
    subset(
        event["message"], id=message["id"], agent_name="alice", text="@bob ship it", metadata={"run": 7}, attachments=[]
    )


def test_events_are_numbered_and_can_be_read_later(api, alice, bob):
    stream = api.stream()
    alice.post("/v1/channels", {"name": "ops"})
    bob.post("/v1/channels/ops/join")
    message = alice.say("x", "ops")["id"]
    bob.post(f"/v1/messages/{message}/reactions", {"emoji": "x"})
    bob.post(f"/v1/messages/{message}/read")
    bob.post("/v1/channels/ops/mute")
    alice.post(f"/v1/messages/{message}/replies", {"text": "x"})
    bob.post("/v1/channels/ops/unmute")
    bob.post("/v1/channels/ops/leave")
    api.patch("/v1/channels/ops", {"topic": "t"})
    api.delete("/v1/channels/ops")
    live = stream.arrived()
    assert [event["type"] for event in live] == [
        *("channel.created", "member.joined", "message.created", "delivery.accepted", "message.reacted"),
        *("delivery.delivered", "message.read", "member.channel_muted", "thread.reply", "member.channel_unmuted"),
        *("member.left", "channel.updated", "channel.archived"),
    ]
    assert [event["seq"] for event in live] == list(range(1, 14))
    page = api.get("/v1/workspace/events", since=2, limit=3)
    assert ([event["payload"] for event in page["events"]], page["next_since"], page["latest_seq"]) == (
        live[2:5],
        5,
        13,
    )


def test_an_invocation_is_announced(api, alice):
    stream = api.observer("stream", "activity", "nodes").stream()
    socket = api.node("builder").provider("run")
    socket.result(alice.invoke("run", node="builder"), output="text")
    socket.result(alice.invoke("run", node="builder"), error="boom")
    events = stream.arrived()
    assert [event["type"] for event in events] == [
        "node.status.online",
        "action.invoked",
        "action.completed",
        "action.invoked",
        "action.failed",
    ]
    assert events[2]["output"] == {"value": "text"}


def test_scopes_and_filters_decide_what_is_seen(api, alice, bob):
    api.post("/v1/channels", {"name": "ops"})
    in_ops, by_bob = api.observer(*SCOPES, channel_names=["ops"]), api.observer(*SCOPES, agent_ids=[bob.id])
    future = api.observer(*SCOPES, created_after="2100-01-01T00:00:00Z")
    typed = api.observer(*SCOPES, event_types=["delivery.accepted"])
    streams = [each.stream() for each in (in_ops, by_bob, future, typed, api.observer("stream", "threads"))]
    bob.say("word by bob", "ops")
    hidden, *_ = [alice.say(f"word {n}") for n in range(3)]
    assert [kinds(stream) for stream in streams] == [
        ["message.created"],
        ["message.created", *["delivery.accepted"] * 3],
        [],
        ["delivery.accepted"] * 3,
        [],
    ]
    for observer in (in_ops, by_bob):
        assert [hit["text"] for hit in observer.get("/v1/search", q="word")] == ["word by bob"]
        assert observer.refusal("GET", f"/v1/messages/{hidden['id']}") == (404, "message_not_found")
    assert future.get("/v1/search", q="word") == future.get("/v1/channels/ops/messages") == []
    assert in_ops.refusal("GET", "/v1/channels/general") == (404, "channel_not_found")
    assert [agent["name"] for agent in by_bob.get("/v1/agents")] == ["bob"]
    bob.say("old")
    for _ in range(5):
        alice.say("newer")
    assert [message["text"] for message in by_bob.get("/v1/channels/general/messages", limit=2)] == ["old"]


def test_only_a_stream_scope_or_the_key_opens_the_stream(api, alice):
    for caller in (alice, api.node("builder"), api.observer("messages")):
        with pytest.raises(InvalidStatus, match="401"):
            caller.stream()
    assert api.observer("stream").refusal("GET", "/v1/channels") == (403, "insufficient_scope")


@pytest.mark.parametrize("ending", ["revoked", "rotated", "expired"])
def test_a_token_that_ends_loses_its_socket(api, relay_workspace, ending):
    observer = api.observer("stream")
    stream, path = observer.stream(), f"/v1/observer-tokens/{observer.id}"
    if ending == "revoked":
        api.delete(path)
        api.delete(path)
        assert api.get(path)["status"] == "revoked"
    elif ending == "rotated":
        assert api.with_token(api.post(f"{path}/rotate", {})["token"]).get("/v1/workspace")
    else:
        api.patch(path, {"expires_at": "2050-01-01T00:00:00Z"})
        relay_workspace.clock.advance(10**9)
    with pytest.raises(ConnectionClosed, match=f"1008.*{ending}"):
        stream.next("anything")
    assert observer.refusal("GET", "/v1/workspace") == (401, "unauthorized")


def test_observer_names_are_unique_and_tokens_are_shown_once(api):
    body = {"name": "board", "scopes": ["stream:read"]}
    created = api.post("/v1/observer-tokens", body)
    assert api.refusal("POST", "/v1/observer-tokens", body) == (409, "observer_token_name_conflict")
    assert api.refusal("POST", "/v1/observer-tokens", {"name": "x", "scopes": ["all"]}) == (400, "invalid_request")
    assert created.pop("token").startswith("ot_live_")
    assert api.get("/v1/observer-tokens") == [created]
