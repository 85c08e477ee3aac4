"""Faults on socket frames, in both directions."""

import pytest
from websockets.exceptions import ConnectionClosed

from relay_sdk.fleet import BrokerError, ServeOptions, define_node
from support import eventually, subset
from support.crew import Crew


@pytest.fixture
def socket(api):
    """Open before any fault is set."""
    return api.node("builder").provider("run")


@pytest.fixture
def faults(relay_workspace):
    return relay_workspace.faults


def invoked(socket):
    return [frame["input"]["n"] for frame in socket.arrived("action.invoke")]


@pytest.mark.parametrize(("effect", "arrivals"), [("drop_request", [2]), ("duplicate", [1, 1, 2])])
def test_an_outgoing_frame_is_lost_or_doubled(faults, socket, alice, effect, arrivals):
    id = faults.add(effect, frame="action.*", direction="out", times=1)
    for n in (1, 2):
        alice.invoke("run", {"n": n}, node="builder")
    assert (invoked(socket), faults.hits(id)) == (arrivals, 1)


def test_an_incoming_frame_is_lost_or_doubled(faults, socket, api):
    faults.add("drop_request", frame="agent.register", times=1)
    faults.add("duplicate", frame="agent.register", times=1)
    socket.send("agent.register", id="lost", name="lost")
    socket.send("agent.register", id="twice", name="twice")
    assert [(frame["id"], frame["ok"]) for frame in socket.arrived() if "id" in frame] == [
        ("twice", True),
        ("twice", False),
    ]
    assert [agent["name"] for agent in api.get("/v1/agents")] == ["twice"]


def test_an_error_takes_the_place_of_a_frame_or_of_its_reply(relay_workspace, faults, socket, api):
    faults.add("error", frame="agent.register", code="node_capacity_exceeded", times=1)
    subset(socket.ask("agent.register", name="refused"), type="error", ok=False, code="node_capacity_exceeded")
    faults.add("error", frame="reply", times=1)
    subset(socket.ask("agent.register", name="made"), type="error", code="node_control_failed")
    assert [agent["name"] for agent in api.get("/v1/agents")] == ["made"]
    hits = relay_workspace.journal.entries(kind="fault")
    assert [(each["direction"], each["peer"], each["frame"]) for each in hits] == [
        ("in", "builder", "agent.register"),
        ("out", "builder", "reply"),
    ]


def test_a_dropped_response_is_the_reply_or_the_result(faults, socket, api, alice):
    faults.add("drop_response", frame="agent.register", times=1)
    socket.send("agent.register", id="silent", name="made")
    assert [frame for frame in socket.arrived() if frame.get("id") == "silent"] == []
    assert api.get("/v1/agents/made")
    faults.add("drop_response", frame="action.invoke", times=1)
    ack = alice.invoke("run", node="builder")
    socket.next("action.invoke")
    socket.send("action.result", invocation_id=ack["invocation_id"], output="lost")
    socket.result(ack, output="again")
    assert alice.invocation(ack)["output"] == "again"


def test_a_delay_holds_up_what_is_behind_it_and_keeps_the_order(faults, socket, alice):
    id = faults.add("delay", frame="action.invoke", delay_ms=3_600_000, times=1)
    for n in range(5):
        alice.invoke("run", {"n": n}, node="builder")
    eventually(lambda: faults.hits(id))
    with pytest.raises(TimeoutError):
        socket.connection.recv(timeout=0.05)
    faults.remove(id)
    assert invoked(socket) == [0, 1, 2, 3, 4]


def test_a_result_sent_just_before_closing_outlasts_its_delay(faults, socket, alice):
    faults.add("delay", frame="action.result", delay_ms=50)
    ack = alice.invoke("run", node="builder")
    socket.send("action.result", invocation_id=ack["invocation_id"], output=1)
    socket.close()
    assert alice.get(f"/v1/actions/run/invocations/{ack['invocation_id']}", wait_ms=10_000)["output"] == 1


@pytest.mark.parametrize("frame", ["action.invoke", "action.result"])
@pytest.mark.parametrize("effect", ["disconnect", "freeze"])
def test_our_node_runs_a_call_once_through_a_cut_or_dead_link(relay_workspace, faults, effect, frame):
    calls = []
    node = define_node(name="builder", capabilities={"run": lambda: calls.append(1) or "done"})
    relay_workspace.serve(node, options=ServeOptions(heartbeat_seconds=0.2))
    faults.add(effect, frame=frame, times=1)
    assert (relay_workspace.invoke("run").output, calls) == ("done", [1])
    assert len(relay_workspace.journal.entries(kind="socket", note="opened")) >= 2


def test_a_frozen_socket_answers_no_ping_until_it_is_let_go(faults, socket):
    id = faults.add("freeze", frame="node.heartbeat")
    socket.send("node.heartbeat", active_agents=0, handlers_live=True)
    eventually(lambda: faults.hits(id))
    assert not socket.connection.ping().wait(0.2)
    faults.remove(id)
    with pytest.raises(ConnectionClosed):
        socket.next("reply")


def test_a_fault_keeps_to_its_peer_its_workspace_and_its_kind(relay_emulator, faults, socket, api):
    other = api.node("other").provider("run")
    on_frames = faults.add("error", frame="*", peer="buil*")
    on_requests = faults.add("error", peer="nobody", optional=True)
    with relay_emulator.workspace() as elsewhere:
        elsewhere.serve(define_node(name="builder", capabilities={"run": lambda: 1}))
        assert elsewhere.invoke("run").output == 1
    assert (other.heartbeat()["ok"], socket.heartbeat()["ok"], len(api.get("/v1/nodes"))) == (True, False, 2)
    assert (faults.hits(on_frames), faults.hits(on_requests)) == (1, 0)


def test_the_next_two_claims_from_one_machine_fail(relay_workspace, faults, api):
    def enroll(name):
        body = {"code": relay_workspace.crewx.enrollment_code(), "install_id": name, "name": name}
        made = Crew(api, None, "/api/bridge").call("POST", "/enroll", body | {"platform": "linux", "version": "1"})
        return Crew(api, made["token"], "/api/bridge")

    one, two = enroll("one"), enroll("two")
    id = faults.add("error", path="*/claim", peer="one", times=2)
    answers = [machine.request("POST", "/commands/claim") for machine in (one, two, one, two, one)]
    assert [answer.status_code for answer in answers] == [503, 200, 503, 200, 200]
    assert (answers[0].json()["error"]["code"], faults.hits(id)) == ("service_unavailable", 2)


def test_the_event_stream_has_faults_too(faults, api, alice):
    stream = api.stream()
    faults.add("drop_request", frame="message.created", times=1)
    for text in ("lost", "kept"):
        alice.say(text)
    assert [frame["message"]["text"] for frame in stream.arrived("message.created")] == ["kept"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"frame": "*", "path": "/v1/*"}, "path is for faults on requests"), ({"direction": "in"}, "goes with frame")],
)
def test_a_mixed_up_fault_is_refused(faults, fields, cause):
    with pytest.raises(BrokerError, match=cause):
        faults.add("error", **fields)
