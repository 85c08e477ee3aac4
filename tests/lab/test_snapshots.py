"""Saving a workspace, and loading it there or elsewhere."""

import gzip
import json
import re
from datetime import datetime, timedelta

import pytest

from broker_emulator.control import snapshots
from broker_emulator.core.tables import Table
from relay_sdk.fleet import BrokerError, define_node, spawn
from support import ROOT, eventually, subset
from support.crew import Crew


@pytest.fixture
def file(tmp_path, relay_workspace, api, alice, bob):
    api.post("/v1/triggers", {"action_name": "run", "pattern": "ship"})
    socket = api.node("builder").provider("run")
    root = alice.say("ship it, @bob")
    socket.result(socket.next("action.invoke"), output={"big": 2**62, "text": "café"})
    bob.post(f"/v1/messages/{root['id']}/replies", {"text": "in a thread"})
    alice.post("/v1/dm", {"to": "bob", "text": "in private"})
    alice.invoke("run", {"in": "flight"}, node="builder")
    relay_workspace.clock.advance(1000)
    relay_workspace.set_timers(command_lease=7)
    relay_workspace.save_snapshot(path := tmp_path / "saved.json")
    return path


def test_every_table_is_saved_or_left_out_on_purpose():
    left_out = {"Workspace", "StoredSeed", "Token", "LogPage", "Stream", "TriggerSet", "TriggerJob", "SignIn"}
    assert {model.__name__ for model in set(Table.__subclasses__()) - set(snapshots._TABLES)} == left_out


def test_it_restores_in_place_with_the_same_ids_tokens_and_time(relay_workspace, api, alice, file):
    messages, then = api.get("/v1/channels/general/messages"), relay_workspace.clock.now()
    assert not re.search(r"_live_|crwu_|[0-9a-f]{64}", file.read_text())
    later = api.agent("later")
    later.say("afterwards")
    relay_workspace.clock.advance(10**6)
    relay_workspace.load_snapshot(file)
    assert alice.get("/v1/channels/general/messages") == messages
    assert abs(datetime.fromisoformat(relay_workspace.clock.now()) - datetime.fromisoformat(then)) < timedelta(
        minutes=1
    )
    assert later.refusal("GET", "/v1/agent") == (401, "agent_token_invalid")


def test_it_loads_beside_its_source_fires_nothing_and_goes_on_working(relay_emulator, relay_workspace, api, file):
    with relay_emulator.workspace() as copy:
        copy.load_snapshot(file)
        owner = api.with_token(copy.api_key)
        assert [(each.status, each.output) for each in copy.invocations()] == [
            ("completed", {"big": 2**62, "text": "café"}),
            ("dispatched", None),
        ]
        (message,) = owner.get("/v1/channels/general/messages")
        assert copy.invocations()[0].input["message"]["id"] == message["id"]
        assert [each["text"] for each in owner.get(f"/v1/messages/{message['id']}/replies")["replies"]] == [
            "in a thread"
        ]
        assert (len(owner.get("/v1/search", q="thread")), copy.describe()["timers"]["command_lease"]) == (1, 7)
        alice = api.with_token(owner.post("/v1/agents/alice/rotate-token")["token"])
        alice.post("/v1/dm", {"to": "bob", "text": "again"})
        assert [each["last_message"]["text"] for each in alice.get("/v1/dm/conversations")] == ["again"]
        for workspace in (copy, relay_workspace):
            me = Crew(api, workspace.user_token, "/api").call("GET", "/me")
            assert [each["id"] for each in me["workspaces"]] == [workspace.id]

        copy.serve(define_node(name="other", capabilities={"run": lambda input: "done"}))
        copy.clock.advance(45)
        copy.post("#general", "ship again")
        eventually(lambda: [each.output for each in copy.invocations()][1:] == ["done", "done"])
    assert len(api.get("/v1/search", q="thread")) == 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda it: it.update(format=2), "it has format 2, and this Relay Lab reads format 1"),
        (lambda it: it.pop("format"), "it is not a snapshot"),
        (lambda it: it["tables"]["agent"][1].pop("name"), r"tables\.agent\.1\.name: Field required"),
        (lambda it: it["tables"].update(token=[]), r"tables\.token: Extra inputs"),
        (lambda it: it["tables"]["channel"].clear(), r"tables\.member\.0\.channel_id: it has no such channel"),
        (lambda it: it["tables"]["trigger"].extend(it["tables"]["trigger"]), r"tables\.trigger\.1 repeats a key"),
        (lambda it: it["tables"]["agent"][0].update(priority=2**70), r"tables\.agent\.0 .*out of range"),
        (lambda it: it["tables"]["trigger"][0].update(pattern="("), r"tables\.trigger\.0\.pattern"),
        (lambda it: it["workspace"].update(relay_profile="x"), r"workspace\.relay_profile"),
    ],
)
def test_a_bad_one_is_refused_and_changes_nothing(relay_workspace, api, file, spoil, cause):
    snapshot = json.loads(file.read_text())
    spoil(snapshot)
    file.write_text(json.dumps(snapshot))
    api.agent("newer").say("still here")
    with pytest.raises(BrokerError, match=f"{file}: Nothing was loaded: {cause}"):
        relay_workspace.load_snapshot(file)
    assert (len(api.get("/v1/search", q="still")), api.get("/v1/nodes/builder")["live"]) == (1, True)


def test_one_larger_than_a_request_loads_even_saved_on_windows(relay_workspace, api, alice, tmp_path):
    for _ in range(3):
        alice.say("é" * 1_000_000)
    relay_workspace.save_snapshot(file := tmp_path / "large.json")
    file.write_text(
        json.dumps(json.loads(file.read_bytes()), indent=1, ensure_ascii=False), "utf-8-sig", newline="\r\n"
    )
    relay_workspace.reset()
    relay_workspace.load_snapshot(file)
    assert [each["text"] for each in api.get("/v1/channels/general/messages")] == ["é" * 1_000_000] * 3


@pytest.mark.parametrize("format", range(1, snapshots.FORMAT + 1))
def test_a_snapshot_of_each_format_loads_whole(relay_workspace, api, tmp_path, format):
    sample = ROOT / f"tests/emulator/stored/snapshot-{format}.json.gz"
    (file := tmp_path / "stored.json").write_bytes(gzip.decompress(sample.read_bytes()))
    relay_workspace.load_snapshot(file)
    subset(api.get("/v1/channels/general/messages")[0], text="café for @bob", reply_count=1)
    assert [agent["state"] for agent in relay_workspace.crewx.call("GET", "/agents")["agents"]] == ["running"]
    assert relay_workspace.spawn("claude", name="new").ready
    relay_workspace.save_snapshot(again := tmp_path / "again.json")
    before, after = (json.loads(path.read_text())["tables"] for path in (file, again))
    assert all(len(after[name]) >= len(rows) for name, rows in before.items())


def test_a_token_that_had_ended_stays_so_and_a_seeds_follows_its_name(relay_workspace, api, alice, tmp_path):
    token, code = f"at_live_{relay_workspace.id}", f"crwb_enroll_{relay_workspace.id}"
    seed = {"agents": [{"name": "seeded", "token": token}], "enrollment_codes": [code]}
    (tmp_path / "seed.json").write_text(json.dumps({"workspaces": [seed]}))
    relay_workspace.seed(tmp_path / "seed.json")
    relay_workspace.save_snapshot(file := tmp_path / "saved.json")
    relay_workspace.clock.advance(10**5)
    overlapping = api.with_token(api.post("/v1/agents/alice/rotate-token")["token"])
    relay_workspace.clock.advance(61)
    api.post("/v1/agents/alice/rotate-token")
    relay_workspace.load_snapshot(file)
    assert [each.request("GET", "/v1/agent").status_code for each in (alice, overlapping)] == [401, 200]
    relay_workspace.clock.advance(61)
    assert overlapping.request("GET", "/v1/agent").status_code == 401
    relay_workspace.reset()
    relay_workspace.load_snapshot(file)
    assert api.with_token(token).get("/v1/agent")["name"] == "seeded"
    assert Crew(api, None, "").machine(code=code).id


def test_running_agents_answer_what_comes_after_a_load(relay_workspace, crewx_bridge, folder, tmp_path):
    relay_workspace.serve(define_node(name="n", capabilities={"spawn:scripted": spawn("scripted", cwd=folder)}))
    relay_workspace.spawn("scripted", name="w")
    agent = crewx_bridge.start_agent()["id"]

    def ask(text):
        relay_workspace.post("@w", text)
        assert crewx_bridge.ask(agent, text) == f"echo: {text}"
        relay_workspace.wait_until(lambda: relay_workspace.messages("@w")[-1].text == f"echo: {text}")

    ask("one")
    relay_workspace.save_snapshot(file := tmp_path / "saved.json")
    for text in ("two", "three"):
        ask(text)
    relay_workspace.load_snapshot(file)
    ask("four")
