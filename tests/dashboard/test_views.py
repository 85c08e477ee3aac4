"""What the pages show and the forms do, over plain HTTP."""

import html
import re

import pytest

from broker_emulator.core import logs
from broker_emulator.dashboard import declaring, schema_form
from broker_emulator.dashboard.serving import FORMS, PAGES
from broker_emulator.dashboard.views import invocations
from support import eventually
from support.crew import Crew

OF_ONE_THING = {"node", "invoke", "invocation", "message", "machine", "agent"}


def link_to(page, label):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{label}', page)[1])


@pytest.fixture
def crew(api, relay_workspace):
    return Crew(api, relay_workspace.user_token, f"/api/workspaces/{relay_workspace.slug}")


def test_empty_pages_say_what_fills_them_and_reading_changes_nothing(visitor, relay_workspace, api):
    shown = {page: visitor.text(page) for page in PAGES.keys() - OF_ONE_THING}
    assert relay_workspace.journal.entries() == []
    assert api.get("/v1/agents") == []
    for page in ("nodes", "actions", "invocations", "workers", "channels", "triggers", "journal"):
        assert "agent-relay " in shown[page]
    assert all("crewx-bridge install" in shown[page] for page in ("machines", "agents"))


def test_a_wrong_address_or_an_empty_form_is_explained(visitor):
    for page in OF_ONE_THING:
        assert "Field required" in visitor.client.get(visitor.base + page).text
        answer = visitor.client.get(visitor.base + page, params={"id": "1", "name": "1", "action": "1"})
        assert (answer.status_code, "in this workspace" in answer.text) == (404, True)
    assert visitor.client.get(visitor.base + "nodes?skip=-1").status_code == 400
    for form in FORMS.keys() - {"reset", "remove-fault", "profiles"}:
        assert "Field required" in visitor.send(form)["problem"], form
    assert "lower-case letters" in visitor.send("create-channel", name="No Good")["problem"]
    assert "seconds: Input should be a valid number" in visitor.send("clock", seconds="soon")["problem"]
    assert "compatible" in visitor.send("profiles", relay_profile="newest")["problem"]


def test_one_workspace_shows_nothing_of_another(visitor, relay_emulator):
    with relay_emulator.workspace() as other:
        message = other.post("#general", "a secret")
        assert "a secret" not in visitor.text("channels")
        assert visitor.client.get(visitor.base + "message", params={"id": message.id}).status_code == 404


def test_capability_health_follows_its_provider(visitor, api):
    node = api.node("box")
    tools, builds = node.provider("lint"), node.provider("build", "spawn:claude", provider="builds")
    tools.heartbeat()
    builds.heartbeat(handlers_live=False)
    assert re.search("lint ready .* build takes no work", visitor.text("node", name="box"))
    tools.close()
    eventually(lambda: "lint offline" in visitor.text("node", name="box"))
    assert "is offline or takes no work" in visitor.send("invoke", node="box", action="lint", as_json="1")["problem"]
    builds.heartbeat()
    visitor.submit("invoke", node="box", action="spawn:claude", **{"input.name": "w", "input.channels": '["a"]'})
    assert builds.next("action.invoke")["input"] == {"name": "w", "channels": ["a"]}


def test_an_agents_action_is_invoked_from_its_registered_schema(visitor, alice, api):
    socket, schema = alice.connect(), {"properties": {"loud": {"type": "boolean"}}}
    alice.post("/v1/actions", {"name": "greet", "description": "Hi", "handler_agent": "alice", "input_schema": schema})
    api.agent("dashboard")
    assert "loud boolean" in visitor.text(link_to(visitor.read("actions"), "Invoke"))
    page = visitor.submit("invoke", action="greet", **{"input.loud": "false"})["go"]
    assert socket.next("action.invoke")["input"] == {"loud": False}
    assert "Invoked by dashboard-2" in visitor.text(page)
    assert "must be a JSON object" in visitor.send("invoke", action="greet", as_json="1", json="[]")["problem"]


def test_a_schema_becomes_fields():
    schema = {
        "$ref": "#/$defs/Input",
        "$defs": {
            "Level": {"enum": ["low", 2]},
            "Input": {
                "properties": {
                    "level": {"anyOf": [{"$ref": "#/$defs/Level"}, {"type": "null"}], "default": "low"},
                    "next": {"$ref": "#/$defs/Input", "type": "object"},
                    "ratio": {"type": ["number", "null"]},
                    "text": {"type": "string"},
                },
                "required": ["text"],
            },
        },
    }
    kinds = [(control.name, control.kind) for control in schema_form.controls(schema)]
    assert kinds == [("text", "text"), ("level", "choice"), ("next", "json"), ("ratio", "json")]
    fields = {"input.text": "12", "input.level": "2", "input.ratio": "0.5"}
    assert schema_form.read(schema, fields) == {"text": "12", "level": 2, "ratio": 0.5}


@pytest.mark.parametrize(
    "schema",
    [
        "text",
        {"$ref": "#"},
        {"properties": [1], "required": 3},
        {"properties": {"a": True, "b": {"type": [{}], "enum": 3, "anyOf": 1}, "c": {"$ref": "#/x/y", "default": {}}}},
    ],
)
def test_any_schema_leaves_an_action_invokable(visitor, api, schema):
    socket = api.node("box").provider({"name": "odd", "metadata": {"input_schema": schema, "description": [1]}})
    socket.heartbeat()
    assert "Invoke with this JSON" in visitor.text("invoke", node="box", action="odd")
    visitor.submit("invoke", node="box", action="odd", as_json="1", json='{"a": 1}')
    assert socket.next("action.invoke")["input"] == {"a": 1}


def test_a_search_of_invocations_goes_on_stretch_by_stretch(visitor, api, alice, monkeypatch):
    monkeypatch.setattr(invocations, "STRETCH", 2)
    api.node("box").provider("rare", "usual").heartbeat()
    made = [alice.invoke(name, node="box")["invocation_id"] for name in ("rare", "usual", "rare", "rare", "usual")]
    found, page = [], visitor.read("invocations", q="RARE")
    while found.extend(re.findall(r'id="row (\S+)"', page)) or "Search the 2 before" in page:
        page = visitor.read(link_to(page, "Search the 2 before"))
    assert found == [made[3], made[2], made[0]]
    assert "Nothing matches" in visitor.text("invocations", status="failed")


def test_lists_are_paged_and_searched_literally(visitor, api, alice):
    for number in range(declaring.PAGE_ROWS + 1):
        api.node(f"node-{number:02}")
        alice.say(f"message {number:02}")
    assert "node-50" not in (first := visitor.read("nodes", q="node"))
    assert re.findall(r"node-\d\d", visitor.text(link_to(first, "Next"))) == ["node-50"]
    assert all("Nothing matches" in visitor.text("nodes", q=text) for text in ("%", "node_0", "direct"))
    older = visitor.text(link_to(visitor.read("channels"), "Older messages"))
    assert re.findall(r"message \d\d", older) == ["message 00"]
    assert visitor.read(link_to(visitor.read("journal", q="/v1/NODES"), "Older")).count('<li id="entry') == 1


def test_each_message_says_what_became_of_it(visitor, api, alice, monkeypatch):
    alice.say("before any trigger")
    api.post("/v1/triggers", {"action_name": "absent"})
    api.post("/v1/triggers", {"action_name": "asleep", "enabled": False})
    alice.say("guarded", data={"source": "action"})
    long = alice.say("x" * 5000)
    shown = eventually(lambda: "is disabled" in (text := visitor.text("channels")) and html.unescape(text))
    assert re.search(
        "before any trigger It was posted before .* guarded No trigger fires: .* Show all 5,000 characters", shown
    )
    assert "absent : nothing offers the trigger's action" in shown
    visitor.submit("reply", id=long["id"], text="in the thread")
    assert re.search("x{5000} .* in the thread", visitor.text("message", id=long["id"]))

    monkeypatch.setattr(logs, "KEPT_ENTRIES", 1)
    eventually(lambda: [api.get("/v1/nodes") for _ in range(25)] and "no longer has" in visitor.text("channels"))


def test_the_tester_cuts_off_a_runaway_pattern(visitor):
    assert "was cut off" in visitor.send("try-pattern", pattern="(a+)+$", text="a" * 60 + "!")["problem"]


def test_a_code_enrolls_and_a_lease_is_shown_until_it_runs_out(visitor, crew, relay_workspace):
    code = re.search(r"crwb_enroll_\w+", visitor.submit("enrollment-code", url=relay_workspace.url)["html"])[0]
    agent = crew.agent(machine := crew.machine(code=code))
    assert "No folder is approved" in visitor.text("machine", id=machine.id)
    visitor.submit("start-agent", id=agent.id)
    assert re.search("sending no heartbeats.* not claimed yet", visitor.text("agent", id=agent.id))
    machine.claim()
    assert re.search(r"leased .* 1 ends in", visitor.text("commands"))
    visitor.submit("clock", seconds="31")
    assert re.search("queued .* 1 ran out", visitor.text("commands"))
    visitor.submit("remove-machine", id=machine.id)
    assert machine.refusal("GET", "/machine") == (401, "machine_revoked")
    assert "Its machine was removed" in visitor.text("agent", id=agent.id)
    assert "revoked" in visitor.text("runs")


def test_a_fault_takes_only_the_fields_that_its_form_shows(visitor, relay_workspace):
    typed = {"path": "/v1/*", "status": "500", "delay_ms": "5", "direction": "out", "times": "2"}
    visitor.submit("add-fault", target="frames", effect="error", **typed)
    visitor.submit("add-fault", target="requests", effect="delay", **typed)
    assert [{key: value for key, value in each.items() if key != "id"} for each in relay_workspace.faults.list()] == [
        {"effect": "error", "frame": "*", "direction": "out", "times": 2, "hits": 0},
        {"effect": "delay", "path": "/v1/*", "delay_ms": 5, "times": 2, "hits": 0},
    ]
    assert re.search("frames going out 0 of 2 .* 5 ms /v1/", visitor.text("faults"))
    visitor.submit("remove-fault")
    assert relay_workspace.faults.list() == []
    visitor.submit("timer", timer="command_lease", seconds="7")
    assert "command_lease (7 s)" in visitor.text("workspace")


def test_simulated_capacity_is_spawned_on_and_its_worker_deleted(visitor, api, relay_emulator, relay_workspace):
    control = Crew(api, relay_emulator.admin_token, f"/_emulator/workspaces/{relay_workspace.id}")
    control.call("POST", "/simulated-nodes", {"name": "sim", "delay_ms": 60_000})
    page = visitor.submit("invoke", node="sim", action="spawn:claude", **{"input.name": "w"})["go"]
    assert "Waiting for a result" in visitor.text(page)
    visitor.submit("clock", seconds="60")
    assert "The worker w registered" in visitor.text(page)
    visitor.submit("release", name="w", delete_agent="yes")
    eventually(lambda: "No workers" in visitor.text("workers"))
    assert [agent["name"] for agent in api.get("/v1/agents")] == ["dashboard"]
