"""Channels, messages, threads, reactions, read state, the inbox and search."""

import random

import pytest

from broker_emulator.relay.messages.search import RANKED_MATCHES
from support import subset

GENERAL = "/v1/channels/general/messages"


def texts(messages):
    return [message["text"] for message in messages]


def test_a_channel_is_created_joined_changed_and_archived(api, alice, bob):
    subset(alice.post("/v1/channels", {"name": "ops", "metadata": {"a": 1}}), member_count=1, created_by=alice.id)
    assert (
        bob.refusal("POST", "/v1/channels/ops/mute")
        == bob.refusal("POST", "/v1/channels/ops/invite", {"agent_name": "bob"})
        == (403, "not_a_member")
    )
    assert alice.refusal("POST", "/v1/channels/ops/invite", {"agent_name": "nobody"}) == (404, "agent_not_found")
    alice.post("/v1/channels/ops/invite", {"agent_name": "bob"})
    assert bob.post("/v1/channels/ops/join")["already_member"]
    bob.post("/v1/channels/ops/mute")
    assert [(m["agent_name"], m["role"], m["is_muted"]) for m in api.get("/v1/channels/ops")["members"]] == [
        ("alice", "owner", False),
        ("bob", "member", True),
    ]
    subset(api.patch("/v1/channels/ops", {"metadata": {"b": 2}}), metadata={"b": 2})
    subset(bob.patch("/v1/channels/ops/topic", {"topic": "On call"}), topic="On call", metadata={"b": 2})
    assert [bob.request("POST", "/v1/channels/ops/leave").status_code for _ in "ab"] == [204, 204]

    api.delete("/v1/channels/ops")
    assert [channel["name"] for channel in api.get("/v1/channels")] == ["general"]
    assert [channel["is_archived"] for channel in api.get("/v1/channels", include_archived="true")] == [False, True]
    assert bob.refusal("POST", "/v1/channels/ops/join") == (400, "channel_archived")
    assert api.refusal("DELETE", "/v1/channels/general") == (400, "cannot_archive_general")


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("general", (409, "channel_already_exists")),
        ("Ops", (400, "invalid_channel_name")),
        ("-ops", (400, "invalid_channel_name")),
        ("ops\n", (400, "invalid_channel_name")),
        ("agent-events-1", (400, "reserved_channel_name")),
    ],
)
def test_a_bad_channel_name_is_refused(api, name, refusal):
    assert api.refusal("POST", "/v1/channels", {"name": name}) == refusal


def test_who_may_post_as_whom(api, alice):
    node = api.node("builder")
    assert api.refusal("POST", GENERAL, {"text": "x"}) == (403, "agent_token_required")
    assert alice.refusal("POST", GENERAL, {"text": "x", "from": "alice"}) == (400, "from_not_allowed")
    assert alice.refusal("POST", GENERAL, {"text": ""}) == (400, "invalid_request")
    assert alice.refusal("POST", GENERAL, {"text": "x", "attachments": ["f"]}) == (400, "invalid_attachments")
    assert node.refusal("POST", GENERAL, {"text": "x"}) == (400, "from_required")
    assert node.refusal("POST", GENERAL, {"text": "x", "from": "nobody"}) == (404, "agent_not_found")
    assert node.refusal("POST", "/v1/channels/none/messages", {"text": "x"}) == (404, "channel_not_found")
    posted = node.say("@bob ship it", data={"run": 7, "__relaycast_x": 1}, mode="steer", **{"from": "alice"})
    subset(posted, agent_name="alice", metadata={"run": 7}, mentions=["bob"], injection_mode="steer", thread_id=None)
    assert texts(api.get(GENERAL)) == ["@bob ship it"]


def test_mentions(alice):
    assert alice.say("@bob, a@b.c (@carol) @Bob\n@d-e_1 @bob @")["mentions"] == ["bob", "Bob", "d-e_1"]


def test_pages_are_newest_first(api, alice):
    ids = [alice.say(str(n))["id"] for n in range(105)]
    assert texts(api.get(GENERAL)) == [str(n) for n in range(104, 54, -1)]
    assert len(api.get(GENERAL, limit=1000)) == 100
    assert texts(api.get(GENERAL, before=ids[2])) == ["1", "0"]
    assert texts(api.get(GENERAL, after=ids[2], limit=2)) == ["104", "103"]
    assert texts(api.get(GENERAL, after=ids[2], before=ids[5])) == ["4", "3"]
    assert api.get(GENERAL, before="99") == []
    for query in ("limit=0", "limit=x", "before=yesterday"):
        assert api.refusal("GET", f"{GENERAL}?{query}") == (400, "invalid_request")


def test_an_idempotency_key_posts_once_for_a_day(api, alice, bob, relay_workspace):
    key = {"Idempotency-Key": "k"}
    first, again = (alice.request("POST", GENERAL, {"text": "x"}, headers=key) for _ in "ab")
    assert (again.status_code, again.json(), again.headers["idempotency-replayed"]) == (201, first.json(), "true")
    assert alice.refusal("POST", GENERAL, {"text": "y"}, headers=key) == (409, "idempotency_key_reused")
    assert len(bob.get("/v1/deliveries")) == 1
    bob.post(GENERAL, {"text": "bob"}, headers=key)
    relay_workspace.clock.advance(24 * 3600)
    alice.post(GENERAL, {"text": "y"}, headers=key)
    assert texts(api.get(GENERAL)) == ["y", "bob", "x"]


def test_threads_are_one_level_deep(api, alice, bob):
    root = alice.say("root")
    first = bob.post(f"/v1/messages/{root['id']}/replies", {"text": "one"})
    subset(
        alice.post(f"/v1/messages/{first['id']}/replies", {"text": "two"}), thread_id=root["id"], channel_name="general"
    )
    thread = api.get(f"/v1/messages/{root['id']}/replies")
    assert (thread["parent"]["reply_count"], texts(thread["replies"])) == (2, ["one", "two"])
    assert texts(api.get(f"/v1/messages/{root['id']}/replies", after=first["id"])["replies"]) == ["two"]
    assert texts(api.get(GENERAL)) == ["root"]


def test_reactions(api, alice, bob):
    path = f"/v1/messages/{alice.say('x')['id']}"
    socket = alice.connect()
    first = bob.post(f"{path}/reactions", {"emoji": "👍"})
    assert bob.post(f"{path}/reactions", {"emoji": "👍"}) == first
    alice.post(f"{path}/reactions", {"emoji": "👍"})
    bob.post(f"{path}/reactions", {"emoji": "a/b"})
    bob.delete(f"{path}/reactions/a%2Fb")
    bob.delete(f"{path}/reactions/never")
    assert (
        api.get(f"{path}/reactions")
        == api.get(path)["reactions"]
        == [{"emoji": "👍", "count": 2, "agents": ["bob", "alice"]}]
    )
    notices = socket.arrived("deliver")
    assert [frame["payload"]["data"]["action"] for frame in notices] == ["added", "added", "added", "removed"]
    assert {frame["seq"] for frame in notices} == {0}
    assert [(each["agent_name"], each["emoji"]) for each in alice.get("/v1/inbox")["recent_reactions"]] == [
        ("bob", "👍")
    ]


def test_reading_acknowledges_and_moves_the_cursor_forward_only(api, alice, bob):
    older, newer = alice.say("one")["id"], alice.say("two")["id"]
    receipt = bob.post(f"/v1/messages/{newer}/read")
    assert bob.post(f"/v1/messages/{newer}/read") == receipt
    assert [delivery["message_id"] for delivery in bob.get("/v1/deliveries")] == [older]
    bob.post(f"/v1/messages/{older}/read")
    assert [entry["last_read_id"] for entry in api.get("/v1/channels/general/read-status")] == [None, newer]
    assert [reader["agent_name"] for reader in api.get(f"/v1/messages/{newer}/readers")] == ["bob"]
    assert api.get(f"/v1/messages/{newer}")["read_by_count"] == 1
    outsider = api.agent("outsider", auto_join_general=False)
    assert outsider.refusal("POST", f"/v1/messages/{newer}/read") == (404, "message_not_found")


def test_the_inbox(api, alice, bob):
    api.post("/v1/channels", {"name": "elsewhere"})
    alice.say("@bob not in this one", "elsewhere")
    for n in range(22):
        alice.say(f"@bob {n}")
    bob.say("@bob to myself")
    dm = alice.post("/v1/dm", {"to": "bob", "text": "psst"})
    inbox = bob.get("/v1/inbox")
    assert inbox == bob.get("/v1/inbox")
    assert inbox["unread_channels"] == [{"channel_name": "general", "unread_count": 22}]
    assert texts(inbox["mentions"]) == [f"@bob {n}" for n in range(21, 1, -1)]
    (conversation,) = inbox["unread_dms"]
    subset(conversation, conversation_id=dm["conversation_id"], unread_count=1, **{"from": "alice"})
    assert conversation["last_message"]["text"] == "psst"


@pytest.mark.parametrize("seed", range(3))
def test_unread_counts_equal_a_recount(api, alice, bob, seed):
    dice, top_level, everything, cursor = random.Random(seed), [], [], ""
    for _ in range(80):
        step, author = dice.choice(["post", "post", "reply", "read", "rejoin"]), dice.choice([alice, alice, bob])
        if step == "post" or not everything:
            top_level.append(author.say("x"))
            everything.append(top_level[-1]["id"])
        elif step == "reply":
            everything.append(author.post(f"/v1/messages/{dice.choice(everything)}/replies", {"text": "x"})["id"])
        elif step == "read":
            cursor = max(cursor, bob.post(f"/v1/messages/{dice.choice(everything)}/read")["message_id"])
        else:
            bob.post("/v1/channels/general/leave")
            bob.post("/v1/channels/general/join")
            cursor = ""
        expected = sum(message["id"] > cursor and message["agent_id"] != bob.id for message in top_level)
        assert sum(channel["unread_count"] for channel in bob.get("/v1/inbox")["unread_channels"]) == expected


def test_search(api, alice, bob):
    api.post("/v1/channels", {"name": "ops"})
    first = alice.say("Deploy the API today, and then write it all up")
    bob.say("the deploy: deploy!", "ops")
    bob.post(f"/v1/messages/{first['id']}/replies", {"text": "API deploy is done"})

    def found(q, **query):
        return [hit["text"][:10] for hit in api.get("/v1/search", q=q, **query)]

    assert found("DEPLOY") == ["the deploy", "API deploy", "Deploy the"]
    assert found("deploy api", limit=1) == found('"api deploy"') == found("api", after=first["id"]) == ["API deploy"]
    assert found("deploy", channel="ops") == found("deploy", channel="ops", **{"from": "bob"}) == ["the deploy"]
    assert found("deploy", **{"from": "alice"}) == ["Deploy the"]
    assert (
        found("deploy", channel="none") == found("deploy", **{"from": "nobody"}) == found("!!") == found(alice.id) == []
    )
    assert found('text:deploy OR "NEAR( * ^') == []
    assert api.refusal("GET", "/v1/search") == (400, "invalid_request")


def test_search_ranks_the_newest_matches_and_pages_back_to_the_rest(api, alice):
    alice.say("needle")
    ids = [alice.say("needle in a long haystack")["id"] for _ in range(RANKED_MATCHES)]
    assert api.get("/v1/search", q="needle")[0]["id"] == ids[-1]
    assert api.get("/v1/search", q="needle", before=ids[-1])[0]["text"] == "needle"


def test_each_pair_has_one_conversation(api, alice, bob):
    sent = alice.post("/v1/dm", {"to": "bob", "text": "hi"})
    subset(sent, text="hi", to="bob", from_agent_id=alice.id, injection_mode="wait")
    assert bob.post("/v1/dm", {"to": "alice", "text": "hello"})["conversation_id"] == sent["conversation_id"]
    assert texts(alice.get(f"/v1/dm/{sent['conversation_id']}/messages")) == ["hello", "hi"]
    (summary,) = bob.get("/v1/dm/conversations")
    subset(summary, type="1:1", unread_count=1)
    assert (summary["participants"][0]["agent_name"], summary["last_message"]["text"]) == ("alice", "hello")
    assert alice.refusal("POST", "/v1/dm", {"to": "nobody", "text": "x"}) == (404, "agent_not_found")
    assert alice.refusal("GET", "/v1/dm/general/messages") == (404, "not_found")
    api.agent("carol")
    assert alice.refusal("POST", f"/v1/dm/{sent['conversation_id']}/participants", {"agent_name": "carol"}) == (
        400,
        "invalid_request",
    )
    alice.post("/v1/dm", {"to": "@self", "text": "a note"})
    assert texts(delivery["message"] for delivery in alice.get("/v1/deliveries")) == ["hello"]
    assert [channel["name"] for channel in api.get("/v1/channels")] == ["general"]


def test_a_group_gains_and_loses_participants(api, alice, bob):
    carol = api.agent("carol")
    group = alice.post("/v1/dm/group", {"participants": ["bob", "bob"], "name": "Plans"})
    path = f"/v1/dm/{group['id']}"
    assert group["participants"] == [{"agent_id": alice.id}, {"agent_id": bob.id}]
    assert carol.refusal("POST", f"{path}/messages", {"text": "x"}) == (403, "forbidden")
    assert not bob.post(f"{path}/participants", {"agent": "carol"})["already_member"]
    socket = carol.connect()
    alice.post(f"{path}/messages", {"text": "welcome"})
    subset(socket.next("deliver")["payload"], type="group_dm.received")
    bob.delete(f"{path}/participants/alice")
    assert bob.refusal("GET", f"{path}/messages") == (403, "forbidden")
    assert texts(alice.get(f"{path}/messages")) == ["welcome"]
