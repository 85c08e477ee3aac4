"""Invoking actions, and what becomes of work when its provider goes away."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import eventually, subset

RUNS_ONCE = {"name": "run", "metadata": {"relaylab.runs_once": True}}
ON_BUILDER = "/v1/nodes/builder/actions/run/invoke"


@pytest.fixture
def builder(api):
    return api.node("builder")


def drop(api, socket):
    socket.close()
    eventually(lambda: not api.get(f"/v1/nodes/{socket.owner.name}")["live"])


def test_an_invocation_goes_to_its_node_and_back(api, builder, alice):
    socket = builder.provider("run")
    response = alice.request("POST", ON_BUILDER, {"input": {"suite": "unit"}})
    ack = response.json()["data"]
    assert response.status_code == 201
    assert ack.keys() == {
        *("invocation_id", "action_name", "handler_agent_id", "handler_node_id"),
        *("dispatched_node_id", "input", "status", "created_at"),
    }
    subset(ack, status="dispatched", dispatched_node_id=builder.id, handler_agent_id=None)
    frame = socket.next("action.invoke")
    assert frame == {
        "v": 1,
        "type": "action.invoke",
        "invocation_id": ack["invocation_id"],
        "action": "run",
        "input": {"suite": "unit"},
    }
    socket.result(ack, output={"camelCase": [2**70, None]})
    subset(
        api.invocation(ack), status="completed", output={"camelCase": [2**70, None]}, error=None, caller_name="alice"
    )
    socket.result(ack, error="too late")
    assert api.invocation(ack)["status"] == "completed"
    assert api.refusal("GET", f"/v1/actions/other/invocations/{ack['invocation_id']}") == (404, "invocation_not_found")


@pytest.mark.parametrize(("error", "stored"), [("boom", "boom"), ("", "The handler failed without a message")])
def test_an_error_fails_the_invocation(api, builder, alice, error, stored):
    socket = builder.provider("run")
    ack = alice.invoke("run", node="builder")
    socket.result(ack, error=error)
    subset(api.invocation(ack), status="failed", error=stored, output=None)


def test_names_may_hold_any_character(api, alice):
    socket = api.node("a/b c").provider("x/y?é")
    alice.post("/v1/nodes/a%2Fb%20c/actions/x%2Fy%3F%C3%A9/invoke")
    assert socket.next("action.invoke")["action"] == "x/y?é"


def test_the_plain_route_reaches_only_global_actions(api, builder, alice):
    socket = builder.provider("run", {"name": "shared", "global": True})
    assert alice.refusal("POST", "/v1/actions/run/invoke") == (404, "action_not_found")
    assert api.refusal("POST", "/v1/actions/shared/invoke") == (403, "agent_token_required")
    assert alice.refusal("POST", "/v1/actions/shared/invoke", {"input": [1]}) == (400, "invalid_request")
    assert alice.refusal("POST", "/v1/nodes/nobody/actions/run/invoke") == (404, "node_not_found")
    alice.invoke("shared")
    assert [frame["action"] for frame in socket.arrived("action.invoke")] == ["shared"]


def test_a_result_counts_only_from_the_provider_that_was_asked(api, builder, alice):
    builder.provider("run")
    ack = alice.invoke("run", node="builder")
    builder.provider("other", provider="sibling").result(ack, output=1)
    api.node("stranger").provider("run").result(ack, output=1)
    assert api.invocation(ack)["status"] == "dispatched"


@pytest.mark.parametrize("path", ["/v1/actions/run/invoke", ON_BUILDER])
def test_an_idempotency_key_runs_it_once(builder, alice, bob, path):
    socket = builder.provider({"name": "run", "global": True})
    key = {"Idempotency-Key": "k1"}
    first = alice.post(path, {"input": {"a": 1, "b": 2}}, headers=key)
    socket.result(first, output=None)
    again = alice.request("POST", path, {"input": {"b": 2, "a": 1}}, headers=key)
    assert (again.status_code, again.headers["idempotency-replayed"]) == (201, "true")
    subset(again.json()["data"], invocation_id=first["invocation_id"], status="completed")
    assert alice.refusal("POST", path, {"input": {"a": True, "b": 2}}, headers=key) == (409, "idempotency_key_reused")
    assert alice.refusal("POST", path, headers={"Idempotency-Key": "a b"}) == (400, "invalid_idempotency_key")
    assert len(socket.arrived("action.invoke")) == 1
    assert bob.post(path, {"input": {"a": 1, "b": 2}}, headers=key)["invocation_id"] != first["invocation_id"]


def test_a_provider_that_is_down_refuses_and_leaves_the_key_unused(api, builder, alice, relay_workspace):
    drop(api, builder.provider("run"))
    key = {"Idempotency-Key": "k"}
    assert alice.refusal("POST", ON_BUILDER, headers=key) == (503, "handler_unavailable")
    assert [(each.status, each.error) for each in relay_workspace.invocations()] == [("failed", "handler_unavailable")]
    builder.provider("run")
    assert alice.post(ON_BUILDER, headers=key)["status"] == "dispatched"


def test_a_queueing_action_waits_for_its_provider_in_order(api, builder, alice):
    drop(api, builder.provider({"name": "run", "queue": True}))
    acks = [alice.invoke("run", {"n": n}, node="builder", headers={"Idempotency-Key": str(n)}) for n in range(5)]
    assert {ack["status"] for ack in acks} == {"pending"}
    socket = builder.socket()
    socket.send(
        "node.register",
        id="r",
        name="builder",
        node_id=builder.id,
        max_agents=0,
        tags=[],
        version="1",
        provider={"name": "tools", "instance_id": "x"},
        capabilities=[{"name": "run", "queue": True}],
    )
    reply, *invokes = socket.arrived()
    assert reply["id"] == "r"
    assert [frame["input"]["n"] for frame in invokes] == [0, 1, 2, 3, 4]


def test_queued_work_fails_when_it_expires_or_its_action_goes(api, builder, alice, relay_workspace):
    drop(api, builder.provider({"name": "run", "queue": True}))
    old = alice.invoke("run", node="builder")
    relay_workspace.clock.advance(72 * 3600 - 60)
    recent = alice.invoke("run", node="builder")
    assert api.invocation(old)["status"] == "pending"
    relay_workspace.clock.advance(61)
    subset(api.invocation(old), status="failed", error="never_dispatched_expired")
    builder.provider("something-else")
    subset(api.invocation(recent), status="failed", error="action_deleted")


def test_wait_ms_holds_the_answer_for_the_result(api, builder, alice):
    socket = builder.provider("run")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(alice.post, f"{ON_BUILDER}?wait_ms=20000")
        frame = socket.next("action.invoke")
        path = f"/v1/actions/run/invocations/{frame['invocation_id']}"
        assert api.get(path, wait_ms=20)["status"] == "dispatched"
        read = pool.submit(api.get, path, wait_ms=20000)
        socket.result(frame, output="done")
        subset(held.result(), status="completed", output="done", error=None)
        assert read.result() == held.result()


def test_deleting_the_workspace_releases_a_held_request(api, builder, alice):
    socket = builder.provider("run")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(alice.refusal, "POST", f"{ON_BUILDER}?wait_ms=60000")
        socket.next("action.invoke")
        api.delete("/v1/workspace")
        assert held.result(10) == (404, "workspace_not_found")


def test_a_slow_handler_on_a_live_provider_is_not_sent_again(api, builder, alice, relay_workspace):
    socket = builder.provider("run")
    ack = alice.invoke("run", node="builder")
    relay_workspace.clock.advance(3600)
    socket.result(ack, output=1)
    assert len(socket.arrived("action.invoke")) == 1
    assert api.invocation(ack)["output"] == 1
    assert relay_workspace.journal.entries(kind="departure", code="slow_handler")


def test_work_moves_only_after_the_grace_and_a_late_result_counts(api, builder, alice, relay_workspace):
    socket, spare = builder.provider("run"), api.node("spare").provider("run")
    ack = alice.invoke("run", node="builder")
    drop(api, socket)
    relay_workspace.clock.advance(40)
    assert spare.arrived("action.invoke") == []
    relay_workspace.clock.advance(5)
    assert [frame["invocation_id"] for frame in spare.arrived("action.invoke")] == [ack["invocation_id"]]

    builder.provider("run").result(ack, output="late")
    spare.result(ack, output="second")
    subset(api.invocation(ack), output="late", dispatched_node_id=builder.id)
    assert [entry["code"] for entry in relay_workspace.journal.entries(kind="departure")] == [
        "reconnect_grace",
        "late_result",
    ]


def test_the_grace_ends_by_itself(api, builder, alice, relay_workspace):
    relay_workspace.set_timers(reconnect_grace=0.05)
    socket, spare = builder.provider("run"), api.node("spare").provider("run")
    ack = alice.invoke("run", node="builder")
    socket.close()
    assert spare.next("action.invoke")["invocation_id"] == ack["invocation_id"]


def test_work_with_nowhere_to_go_waits_for_whoever_comes(api, builder, alice, relay_workspace):
    socket = builder.provider("run")
    ack = alice.invoke("run", node="builder")
    socket.ask("node.deregister")
    relay_workspace.clock.advance(100 * 3600)
    subset(api.invocation(ack), status="pending", dispatched_node_id=None)
    assert api.node("later").provider("run").next("action.invoke")["invocation_id"] == ack["invocation_id"]


def test_a_returning_provider_has_time_to_report_before_work_is_sent_again(api, builder, alice, relay_workspace):
    socket = builder.provider("run")
    reported, lost = alice.invoke("run", node="builder"), alice.invoke("run", node="builder")
    drop(api, socket)
    socket = builder.provider("run")
    socket.result(reported, output=1)
    assert socket.arrived("action.invoke") == []
    relay_workspace.clock.advance(30)
    assert [frame["invocation_id"] for frame in socket.arrived("action.invoke")] == [lost["invocation_id"]]


def test_a_provider_that_runs_each_invocation_once_gets_its_work_back_at_once(api, builder, alice):
    socket = builder.provider(RUNS_ONCE)
    ack = alice.invoke("run", node="builder")
    drop(api, socket)
    assert [frame["invocation_id"] for frame in builder.provider(RUNS_ONCE).arrived()] == [ack["invocation_id"]]


def test_a_silent_provider_loses_its_work(api, builder, alice, relay_workspace):
    builder.provider("run")
    ack = alice.invoke("run", node="builder")
    relay_workspace.set_timers(node_expiry=0)
    assert api.invocation(ack)["status"] == "pending"


def test_handler_unavailable_hands_the_work_to_another_node(api, builder, alice):
    socket, spare = builder.provider("run"), api.node("spare").provider("run")
    ack = alice.invoke("run", node="builder")
    socket.result(ack, error="handler_unavailable")
    assert not api.get("/v1/nodes/builder")["handlers_live"]
    spare.result(spare.next("action.invoke"), output=1)
    assert api.invocation(ack)["status"] == "completed"


def test_an_agent_hosts_an_action(api, alice, bob):
    body = {"name": "review", "description": "Reviews", "handler_agent": "bob", "available_to": ["alice"]}
    assert alice.refusal("POST", "/v1/actions", body) == (403, "forbidden")
    assert [bob.request("POST", "/v1/actions", body).status_code for _ in range(2)] == [201, 200]
    assert api.get("/v1/actions") == []
    subset(alice.get("/v1/actions/review"), handler_agent="bob", handler_node=None, input_schema={})
    assert alice.refusal("POST", "/v1/actions/review/invoke") == (503, "handler_unavailable")

    host, caller = bob.connect(), alice.connect()
    assert bob.refusal("POST", "/v1/actions/review/invoke") == (403, "action_denied")
    assert host.next("deliver")["payload"]["type"] == "action.denied"
    ack = alice.invoke("review", {"pr": 7})
    subset(host.next("action.invoke"), agent_id=bob.id, agent_name="bob", input={"pr": 7})
    complete = f"/v1/actions/review/invocations/{ack['invocation_id']}/complete"
    assert alice.refusal("POST", complete, {}) == (403, "forbidden")
    subset(bob.post(complete, {"output": [1], "duration_ms": 5}), status="completed", output=[1], duration_ms=5)
    assert bob.refusal("POST", complete, {}) == (404, "invocation_not_found")
    notice = caller.next("deliver")
    subset(notice, seq=0, msg_id=ack["invocation_id"])
    subset(notice["payload"]["data"], status="completed", output=[1])


def test_an_agent_hosted_invocation_fails_once_its_agent_stays_away(api, alice, bob, relay_workspace):
    bob.post("/v1/actions", {"name": "review", "description": "", "handler_agent": "bob"})
    host = bob.connect()
    ack = alice.invoke("review")
    drop(api, host)
    relay_workspace.clock.advance(110)
    assert api.invocation(ack)["status"] == "dispatched"
    relay_workspace.clock.advance(10)
    subset(api.invocation(ack), status="failed", error="handler_unavailable")


@pytest.mark.parametrize(
    ("handler", "refusal"),
    [
        ({}, (400, "invalid_request")),
        ({"handler_agent": "alice", "handler_node": "builder"}, (400, "invalid_action_handler")),
        ({"handler_agent": "nobody"}, (404, "agent_not_found")),
        ({"handler_node": "nowhere"}, (404, "node_not_found")),
        ({"handler_node": "builder"}, (409, "capability_mismatch")),
    ],
)
def test_an_action_needs_one_real_handler(api, builder, alice, handler, refusal):
    assert api.refusal("POST", "/v1/actions", {"name": "run", "description": "", **handler}) == refusal


def test_a_node_action_registered_over_http_stays_global_when_its_provider_reconnects(api, builder, alice):
    socket = builder.provider("run")
    api.post("/v1/actions", {"name": "run", "description": "", "handler_node": "builder"})
    drop(api, socket)
    builder.provider("run")
    ack = alice.invoke("run")
    complete = f"/v1/actions/run/invocations/{ack['invocation_id']}/complete"
    assert api.refusal("POST", complete, {}) == (403, "node_owned_invocation")
    api.delete("/v1/actions/run")
    assert api.refusal("GET", "/v1/actions/run") == (404, "action_not_found")
