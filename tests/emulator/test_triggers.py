"""Triggers on the broker."""

import os

import pytest

from broker_emulator.relay.triggers.firing import BURST_LIMIT
from broker_emulator.relay.triggers.lanes import EXPLAINED
from support import children, eventually, subset


@pytest.fixture
def socket(api):
    return api.node("builder").provider("run")


@pytest.fixture
def decisions(relay_workspace):
    def of(message, count=1):
        def all_made():
            entries = relay_workspace.journal.entries(kind="trigger", message_id=message["id"])
            return len(entries) >= count and [entry.get("reason", "fired") for entry in entries]

        return eventually(all_made)

    return of


def trigger(api, **fields):
    return api.post("/v1/triggers", {"action_name": "run", **fields})


def test_triggers_are_created_changed_and_deleted(api):
    created = trigger(api, channel="#deploys", pattern="[Ss]hip")
    subset(created, channel="deploys", mention=None, enabled=True, last_triggered_at=None, updated_at=None)
    path = f"/v1/triggers/{created['id']}"
    subset(api.patch(path, {"pattern": None, "enabled": False}), pattern=None, channel="deploys", enabled=False)
    assert api.get("/v1/triggers") == [api.get(path)]
    api.delete(path)
    assert api.refusal("GET", path) == (404, "trigger_not_found")
    assert api.refusal("POST", "/v1/triggers", {"action_name": "run", "mention": "bob"}) == (400, "invalid_request")


@pytest.mark.parametrize(
    "pattern", ["c++", "(", "(?i)ship", "(?P<n>x)", "(?i:x)", r"\b+", pytest.param("x" * 5000, id="long")]
)
def test_a_bad_pattern_is_refused(api, pattern):
    assert api.refusal("POST", "/v1/triggers", {"action_name": "run", "pattern": pattern}) == (400, "invalid_pattern")
    assert api.get("/v1/triggers") == []


def test_a_match_invokes_the_action_with_the_message(api, socket, alice):
    created = trigger(api, pattern="[Ss]hip")
    message = alice.say("Ship it @bob", data={"run": 7})
    frame = socket.next("action.invoke")
    assert frame["input"] == {
        "trigger_id": created["id"],
        "message": {
            **{key: message[key] for key in ("id", "channel_id", "created_at")},
            "channel_name": "general",
            "agent_id": alice.id,
            "agent_name": "alice",
            "text": "Ship it @bob",
            "mentions": ["bob"],
            "metadata": {"run": 7},
        },
    }
    assert api.get(f"/v1/actions/run/invocations/{frame['invocation_id']}")["caller_name"] == "alice"
    assert api.get("/v1/triggers")[0]["last_triggered_at"]


@pytest.mark.parametrize(
    ("conditions", "post", "decision"),
    [
        ({"channel": "general", "mention": True, "pattern": "x"}, {"text": "x @anyone"}, "fired"),
        ({"mention": False, "channel": "", "pattern": ""}, {"text": "x"}, "fired"),
        ({"channel": "other"}, {"text": "x"}, "channel"),
        ({"mention": True}, {"text": "a@b.c"}, "mention"),
        ({"pattern": "ship"}, {"text": "Ship"}, "pattern"),
        ({"pattern": r"^\w+$"}, {"text": "café"}, "pattern"),
        ({"pattern": "x$"}, {"text": "x\n"}, "pattern"),
        ({"enabled": False}, {"text": "x"}, "disabled"),
        ({"action_name": "missing"}, {"text": "x"}, "no_action"),
        ({}, {"text": "x", "data": {"action_generated": True}}, "loop_guard"),
        ({}, {"text": "x", "data": {"relaycast_action": True}}, "loop_guard"),
        ({}, {"text": "x", "data": {"source": "action"}}, "loop_guard"),
        ({}, {"text": "x", "data": {"action_invocation_id": "i"}}, "loop_guard"),
        ({}, {"text": "x", "data": {"trigger_id": "t"}}, "loop_guard"),
        ({}, {"text": "x", "data": {"trigger_id": 1, "action_generated": "yes"}}, "fired"),
    ],
)
def test_the_journal_explains_each_decision(api, socket, alice, decisions, conditions, post, decision):
    trigger(api, **conditions)
    assert decisions(alice.say(**post)) == [decision]
    assert len(socket.arrived("action.invoke")) == (decision == "fired")


def test_the_journal_counts_what_it_has_no_room_to_explain(api, socket, alice, decisions):
    for n in range(EXPLAINED + 6):
        trigger(api, pattern=f"^{n}$")
    assert decisions(alice.say("25"), EXPLAINED + 2) == ["fired", *["pattern"] * EXPLAINED, "more"]


def test_every_matching_message_fires_once_in_order(api, socket, alice, decisions, relay_workspace):
    trigger(api)
    texts = [f"ship {n}" for n in range(BURST_LIMIT + 50)]
    decisions([alice.say(text) for text in texts][-1])
    assert [frame["input"]["message"]["text"] for frame in socket.arrived("action.invoke")] == texts
    assert relay_workspace.journal.entries(kind="departure", code="trigger_window")


def test_replays_replies_and_dms_fire_nothing(api, socket, alice, bob, decisions):
    trigger(api)
    posts = [alice.post("/v1/channels/general/messages", {"text": "x"}, headers={"Idempotency-Key": "k"}) for _ in "ab"]
    alice.post(f"/v1/messages/{posts[0]['id']}/replies", {"text": "reply"})
    alice.post("/v1/dm", {"to": "bob", "text": "dm"})
    decisions(alice.say("last"))
    assert [frame["input"]["message"]["text"] for frame in socket.arrived("action.invoke")] == ["x", "last"]


def test_a_runaway_loop_is_cut(api, socket, alice, relay_workspace):
    relay_workspace.set_timers(burst_window=600)
    trigger(api)
    alice.say("go")
    for _ in range(BURST_LIMIT + 1):
        socket.next("action.invoke")
        socket.owner.say("again", **{"from": "alice"})
    eventually(lambda: relay_workspace.journal.entries(reason="burst_limit"))
    assert socket.arrived("action.invoke") == []
    alice.say("a person is not held back")
    assert socket.next("action.invoke")


def test_a_firing_goes_to_a_live_node_or_waits_for_one(api, socket, alice, decisions, relay_workspace):
    spare = api.node("spare").provider("run")
    trigger(api)
    socket.heartbeat(handlers_live=False)
    alice.say("first")
    assert spare.next("action.invoke")["input"]["message"]["text"] == "first"
    spare.heartbeat(handlers_live=False)
    decisions(alice.say("second"))
    socket.heartbeat()
    assert socket.next("action.invoke")["input"]["message"]["text"] == "second"
    codes = {entry["code"] for entry in relay_workspace.journal.entries(kind="departure")}
    assert {"trigger_live_node", "trigger_queued"} <= codes


def test_a_costly_pattern_is_cut_off_and_harms_nothing_else(api, socket, alice, decisions, relay_workspace):
    trigger(api, pattern="a")
    costly = trigger(api, pattern="^(a+)+$")
    trigger(api, pattern="!")
    near_miss = "a" * 200 + "!"
    assert decisions(alice.say(near_miss), 3) == ["fired", "pattern_overrun", "fired"]

    # From now on it is matched apart, so the others fire while it is still working through these.
    messages = [alice.say(near_miss) for _ in range(12)]
    assert decisions(messages[-1], 2) == ["fired", "fired"]
    assert socket.heartbeat()["type"] == "reply"
    assert decisions(alice.say("aaa"), 3) == ["fired", "pattern", "fired"]
    assert len(relay_workspace.journal.entries(trigger_id=costly["id"], reason="pattern_overrun")) == 13


def test_a_killed_matching_process_loses_no_firing(api, socket, alice, decisions):
    trigger(api, pattern="ship")
    decisions(alice.say("ship 1"))
    matchers = children(os.getpid(), "match_process")
    assert matchers
    for matcher in matchers:
        matcher.kill()
    assert decisions(alice.say("ship 2")) == ["fired"]


def test_a_webhook_posts_and_fires(api, socket):
    trigger(api, pattern="failed")
    hook = api.post("/v1/webhooks", {"channel": "general", "name": "ci"})
    caller, stream = api.with_token(hook["token"]), api.stream()
    assert api.with_token(None).refusal("POST", hook["url"], {}) == (401, "webhook_token_required")
    assert api.refusal("POST", hook["url"], {}) == (401, "webhook_token_invalid")
    assert caller.refusal("GET", "/v1/channels") == (401, "unauthorized")
    posted = caller.post(hook["url"], {"payload": {"build": "failed"}, "source": "github"})
    subset(posted, text='Webhook ci: {"build":"failed"}', channel="general", author="github")
    assert socket.next("action.invoke")["input"]["message"]["id"] == posted["message_id"]
    assert stream.next("webhook.received")["message"]["source"] == "github"
    assert [each["name"] for each in api.get("/v1/webhooks")] == ["ci"]
    api.delete(f"/v1/webhooks/{hook['webhook_id']}")
    assert caller.refusal("POST", hook["url"], {}) == (404, "webhook_not_found")
