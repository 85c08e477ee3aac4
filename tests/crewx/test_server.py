"""The CrewX server, with plain HTTP in place of a Bridge."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from broker_emulator.crewx.service import ENDPOINTS
from broker_emulator.testing.control import Control
from support import eventually, subset
from support.crew import Crew

FAILURE = {"code": "runtime_missing", "message": "No claude"}


@pytest.fixture
def control(relay_emulator, relay_workspace):
    with closing(Control(relay_emulator.url, relay_emulator.admin_token)) as control:
        yield lambda method, path, body=None, id=relay_workspace.id: control.call(method, f"/{id}{path}", body)


@pytest.fixture
def held(relay_emulator):
    """Makes a request in a thread, and returns once the server is holding it."""
    with ThreadPoolExecutor() as pool:

        def held(client, method, path):
            answer = pool.submit(client.request, method, path, wait_ms=15_000)
            with pytest.raises(TimeoutError):
                answer.result(0.1)
            return answer

        yield held


def running(agent, machine):
    agent.call("POST", "/start")
    machine.finish(start := machine.claim())
    return start


def test_a_code_serves_one_install_until_it_expires(crew, api, relay_workspace):
    anonymous, first = Crew(api, None, "/api/bridge"), crew.machine()
    again = crew.machine(**{key: first.enrolled_with[key] for key in ("code", "install_id")})
    assert (again.id, first.refusal("GET", "/machine")) == (first.id, (401, "machine_revoked"))
    assert crew.machine(install_id=first.enrolled_with["install_id"]).id == first.id
    unused = crew.enrollment()
    assert anonymous.refusal("POST", "/enroll", unused | {"name": ""}) == (422, "validation_failed")
    for body in (
        crew.enrollment(first.enrolled_with["code"]),
        unused | {"code": "crwb_enroll_0"},
        unused | {"code": 1},
    ):
        assert anonymous.refusal("POST", "/enroll", body) == (401, "enrollment_code_invalid")
    relay_workspace.clock.advance(900)
    assert anonymous.refusal("POST", "/enroll", unused) == (401, "enrollment_code_invalid")
    assert len(crew.call("GET", "/machines")["machines"]) == 1


def test_a_machine_is_online_while_it_beats_whatever_the_clock_does(crew, machine, relay_workspace):
    folders = [{"id": "f1", "name": "api", "identity": "i"}]
    assert machine.beat(folders=folders, health={"status": "degraded"}) == {
        "heartbeat_interval_ms": 15_000,
        "min_claim_interval_ms": 500,
        "stop_run_ids": [],
    }
    relay_workspace.clock.advance(3600)
    assert crew.call("GET", "/machines")["machines"] == [view := machine.call("GET", "/machine")]
    assert (view["online"], view["folders"], view["health"]["status"]) == (True, folders, "degraded")
    relay_workspace.set_timers(bridge_heartbeat=0.001)
    eventually(lambda: not machine.call("GET", "/machine")["online"])


def test_a_start_is_offered_again_with_a_new_lease_and_token_until_it_has_an_outcome(
    crew, agent, machine, relay_workspace
):
    ids = agent.call("POST", "/start")
    assert agent.call("POST", "/start") == ids
    first = machine.claim()
    subset(first, id=ids["command_id"], run_id=ids["run_id"], type="start_agent", attempt=1, lease_ms=30_000)
    assert machine.claim() is None
    for _ in range(2):
        relay_workspace.clock.advance(20)
        assert machine.call("POST", f"/commands/{first['id']}/accept", first) == {"lease_ms": 30_000}
    relay_workspace.clock.advance(30)
    second = machine.claim()
    assert (second["id"], second["attempt"], second["runner_scope"]) == (first["id"], 2, first["runner_scope"])
    for path in ("accept", "complete"):
        assert machine.refusal("POST", f"/commands/{first['id']}/{path}", first | {"status": "failed"}) == (
            409,
            "lease_lost",
        )
    assert first["run_token"] != second["run_token"]
    assert [machine.runner(each).call("GET", "/inbox") for each in (first, second)] == [{"messages": []}] * 2

    assert machine.finish(first) == machine.finish(first) == crew.call("GET", f"/commands/{first['id']}")
    assert (
        machine.call("POST", f"/commands/{first['id']}/complete", first | {"status": "succeeded"})["state"]
        == "succeeded"
    )
    assert machine.refusal("PUT", f"/commands/{first['id']}/outcome", {"status": "failed"}) == (409, "outcome_conflict")
    assert machine.refusal("PUT", "/commands/cmd_0/outcome", {"status": "failed"}) == (404, "command_missing")
    assert crew.machine().refusal("PUT", f"/commands/{first['id']}/outcome", {"status": "failed"}) == (
        404,
        "command_missing",
    )
    subset(agent.call("GET"), state="running", run_id=ids["run_id"])


@pytest.mark.parametrize(
    ("way", "state", "reason"),
    [
        ("stop", "stopped", "stopped"),
        ("unclaimed stop", "stopped", "stopped"),
        ("failed start", "failed", "start_failed"),
        ("exit", "stopped", "exited"),
        ("crash", "failed", "crashed"),
        ("omission", "failed", "lost"),
        ("revocation", "failed", "revoked"),
    ],
)
def test_every_way_of_ending_a_run_revokes_its_token(crew, agent, machine, relay_workspace, held, way, state, reason):
    agent.call("POST", "/start")
    runner = machine.runner(start := machine.claim())
    waiting = held(runner, "GET", "/inbox")
    machine.finish(start, *(["failed"] if way == "failed start" else []), diagnostic=FAILURE)
    if "stop" in way:
        assert agent.call("POST", "/stop") == agent.call("POST", "/stop")
        assert agent.refusal("POST", "/start") == (409, "agent_stopping")
        machine.finish(machine.claim()) if way == "stop" else relay_workspace.clock.advance(60)
    elif way in ("exit", "crash"):
        machine.call("POST", f"/runs/{start['run_id']}/exit", {"reason": reason})
    elif way == "omission":
        for listed in ([], [start["run_id"]], []):
            machine.beat(*listed)
        assert agent.call("GET")["state"] == "running"
        machine.beat()
    elif way == "revocation":
        crew.call("DELETE", f"/machines/{machine.id}")
        assert Crew(crew.api, None, "/api/bridge").refusal("POST", "/enroll", machine.enrolled_with)[0] == 401
        machine = crew.machine(install_id=machine.enrolled_with["install_id"])
    assert waiting.result(5).status_code == 401
    assert runner.refusal("POST", "/events", {"events": []}) == (401, "run_inactive")
    subset(agent.call("GET"), state=state, run_id=None)
    subset(crew.call("GET", "/runs")["runs"][0], active=False, reason=reason)
    assert machine.beat(start["run_id"])["stop_run_ids"] == [start["run_id"]]


def test_a_stop_cancels_only_a_start_that_was_never_delivered(crew, agent, machine, relay_workspace):
    ids = [agent.call("POST", path)["command_id"] for path in ("/start", "/stop")]
    assert [crew.call("GET", f"/commands/{id}")["state"] for id in ids] == ["cancelled", "succeeded"]
    assert machine.claim() is None

    agent.call("POST", "/start")
    machine.claim()
    agent.call("POST", "/stop")
    machine.finish(machine.claim())
    relay_workspace.clock.advance(30)
    assert machine.runner(late := machine.claim()).refusal("GET", "/inbox") == (401, "run_inactive")
    assert (machine.finish(late)["state"], agent.call("GET")["state"]) == ("succeeded", "stopped")


@pytest.mark.parametrize("meanwhile", [None, "lost", "stopped", "lost and stopped"])
def test_an_exit_resumes_the_agent_once_unless_it_was_stopped(crew, agent, machine, meanwhile):
    start = running(agent, machine)
    for _ in range(2 * ("lost" in str(meanwhile))):
        machine.beat()
    if stopped := "stopped" in str(meanwhile):
        agent.call("POST", "/stop")
    for _ in range(2):
        machine.call("POST", f"/runs/{start['run_id']}/exit", {"reason": "restart", "resume": True})
    assert [run["active"] for run in crew.call("GET", "/runs")["runs"]] == ([False] if stopped else [False, True])


def test_a_message_stays_in_the_inbox_until_an_event_answers_it(agent, machine, held):
    runner = machine.runner(running(agent, machine))
    waiting = held(runner, "GET", "/inbox")
    first, second = (agent.call("POST", "/messages", {"text": text}) for text in ("one", "two"))
    assert waiting.result(5).json()["messages"][0] == first
    assert runner.call("GET", "/inbox", after=first["seq"]) == {"messages": [second]}
    events = [
        {"id": "e1", "kind": "message", "text": "answer", "in_reply_to": first["id"]},
        {"id": "e2", "kind": "lifecycle", "in_reply_to": second["id"]},
    ]
    for _ in range(2):
        assert runner.call("POST", "/events", {"events": events}) == {"acknowledged": ["e1", "e2"]}
    assert runner.call("GET", "/inbox") == {"messages": [second]}
    runner.call(
        "POST", "/events", {"events": [{"id": "e3", "kind": "error", "text": "no", "in_reply_to": second["id"]}]}
    )
    assert runner.call("GET", "/inbox") == {"messages": []}
    said = [(each["role"], each["text"]) for each in agent.call("GET", "/messages")["messages"]]
    assert said == [("user", "one"), ("user", "two"), ("assistant", "answer"), ("system", "no")]


def test_a_held_claim_gets_the_next_command_unless_its_client_has_gone(agent, machine, held, api, relay_workspace):
    assert machine.call("POST", "/commands/claim", wait_ms=1) == {"command": None, "held": True}
    with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2]))) as gone:
        head = f"Host: localhost\r\nAuthorization: Bearer {machine.token}\r\nContent-Length: 0"
        gone.sendall(f"POST /api/bridge/commands/claim?wait_ms=9000 HTTP/1.1\r\n{head}\r\n\r\n".encode())
        waiting = held(machine, "POST", "/commands/claim")
    eventually(lambda: relay_workspace.journal.entries(path="/api/bridge/commands/claim", status=None))
    agent.call("POST", "/start")
    assert waiting.result(5).json()["command"]["attempt"] == 1


@pytest.mark.parametrize("profile", ["previous", "previous-structured"])
def test_an_earlier_generation(agent, machine, relay_workspace, held, profile):
    waiting = held(machine, "POST", "/commands/claim")
    relay_workspace.set_profile(profile)
    assert waiting.result(5).json() == {"command": None}
    refused = machine.request("POST", "/heartbeat", {"version": "1", "health": {"status": "ok"}})
    assert (refused.status_code, refused.json()["error"]["fields"]) == (422, {"health": ["is not accepted"]})
    machine.beat()
    agent.call("POST", "/start")
    start = machine.claim()
    assert "runner_scope" not in start
    outcome = machine.request("PUT", f"/commands/{start['id']}/outcome", {"status": "succeeded"})
    if profile == "previous":
        assert (outcome.status_code, outcome.content) == (405, b"")
    else:
        assert (outcome.status_code, outcome.json()["error"]["code"]) == (404, "endpoint_unsupported")
    machine.call("POST", f"/commands/{start['id']}/complete", start | {"status": "succeeded"})
    assert agent.call("GET")["state"] == "running"


def test_a_user_has_a_role_in_each_workspace(crew, api, control, relay_emulator, relay_workspace):
    user = control("POST", "/users", {"name": "sam"})
    with relay_emulator.workspace() as other:
        there = Crew(api, user["token"], f"/api/workspaces/{other.slug}")
        assert there.refusal("GET", "/agents") == (404, "workspace_not_found")
        control("POST", "/users", {"id": user["id"], "role": "admin"}, id=other.id)
        assert there.agent(there.machine())
        me = Crew(api, user["token"], "/api").call("GET", "/me")
        assert [(each["slug"], each["role"]) for each in me["workspaces"]] == [
            (relay_workspace.slug, "member"),
            (other.slug, "admin"),
        ]


@pytest.mark.parametrize("endpoint", ENDPOINTS, ids=lambda each: f"{each.method} {each.path}")
def test_each_route_takes_only_its_own_credential(
    crew, agent, machine, api, control, relay_emulator, relay_workspace, endpoint
):
    start = running(agent, machine)
    ids = {"agents": agent.id, "machines": machine.id, "commands": start["id"], "runs": start["run_id"]}
    path = re.sub(r"(\w+)/\{id\}", lambda found: f"{found[1]}/{ids[found[1]]}", endpoint.path)
    path = path.replace("{slug}", relay_workspace.slug)
    own = {"user": crew.token, "machine": machine.token, "run": start["run_token"], "relay": api.token}
    kind = "user" if endpoint.who in ("member", "admin") else endpoint.who
    for token in [None, "crwu_0", "crwb_machine_0", "crwr_0", *(token for name, token in own.items() if name != kind)]:
        assert Crew(api, token, "").refusal(endpoint.method, path, {"code": token})[0] == 401
    if endpoint.who == "admin":
        assert Crew(api, control("POST", "/users", {})["token"], "").refusal(endpoint.method, path) == (
            403,
            "forbidden",
        )
    assert (endpoint.who == "admin") == ("{slug}" in endpoint.path and endpoint.method != "GET" and "codes" not in path)
    if "{" in endpoint.path:
        with relay_emulator.workspace() as other:
            stranger = Crew(api, other.user_token, f"/api/workspaces/{other.slug}")
            token = stranger.machine().token if kind == "machine" else stranger.token
            body = start | {"status": "failed", "reason": "stopped", "text": "x"}
            for where in {path, path.replace(relay_workspace.slug, other.slug) if "{id}" in endpoint.path else path}:
                assert Crew(api, token, "").refusal(endpoint.method, where, body)[0] == 404
    assert api.with_token(own.get(kind)).refusal("GET", "/v1/agents")[0] == 401
