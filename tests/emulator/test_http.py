"""What holds for every request: the envelope, limits, Host and Origin, and the control API."""

import json
import socket
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from broker_emulator.core.logs import KEPT_ENTRIES
from relay_sdk.wire.codec import MAX_BYTES
from support import subset


@pytest.fixture
def admin(api, relay_emulator):
    return api.with_token(relay_emulator.admin_token)


def test_health_needs_no_token(api):
    subset(api.with_token(None).request("GET", "/health").json(), ok=True, build="relaylab")


@pytest.mark.parametrize(
    ("content", "refusal", "cause"),
    [
        (b'{"name": ', (400, "invalid_json"), "line 1 column"),
        (b'{"name": NaN}', (400, "invalid_json"), "line 1 column"),
        (b'{"name": "\xff"}', (400, "invalid_json"), "line 1 column"),
        (b'{"name": "\\ud83d"}', (400, "invalid_json"), "line 1 column"),
        (b"[]", (400, "invalid_request"), "JSON object"),
        (b'{"name": 7}', (400, "invalid_request"), "name: "),
        pytest.param(
            b'{"name": "a", "metadata": ' + b'{"a":' * 100 + b"1" + b"}" * 101,
            (400, "invalid_json"),
            "100 levels",
            id="deep",
        ),
        pytest.param(b" " * (MAX_BYTES + 1), (413, "payload_too_large"), "4,194,304", id="large"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(api, content, refusal, cause):
    assert api.refusal("POST", "/v1/agents", content=content) == refusal
    assert cause in api.request("POST", "/v1/agents", content=content).text
    assert api.get("/v1/agents") == []


def test_an_endless_body_is_refused_without_being_read(api):
    address = urlsplit(api.url)
    with socket.create_connection((address.hostname, address.port), timeout=10) as connection:
        connection.sendall(b"POST /v1/agents HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")
    in_chunks = (b" " * 65536 for _ in range(MAX_BYTES // 65536 + 1))
    assert api.refusal("POST", "/v1/agents", content=in_chunks) == (413, "payload_too_large")


def test_a_body_at_the_limits_goes_through_whole(api, alice):
    socket = api.node("builder").provider("run")
    input = {"text": "é" * (MAX_BYTES // 2 - 200), "deep": json.loads("[" * 97 + "]" * 97)}
    ack = alice.post("/v1/nodes/builder/actions/run/invoke", content=json.dumps({"input": input}, ensure_ascii=False))
    assert socket.next("action.invoke")["input"] == api.invocation(ack)["input"] == input


@pytest.mark.parametrize(
    ("method", "path"), [("POST", "/v1/files/upload"), ("PUT", "/v1/nodes"), ("GET", "/v1/nodes/"), ("GET", "/nowhere")]
)
def test_another_route_says_that_it_is_not_emulated(api, relay_workspace, method, path):
    assert api.refusal(method, path) == (404, "not_found")
    assert relay_workspace.journal.entries(path=path)[0]["note"] == f"{method} {path} is not emulated by Relay Lab"


def test_another_socket_is_a_structured_404(api):
    with pytest.raises(InvalidStatus, match="404") as refused:
        api.socket("/v1/node/terminal/ws")
    assert b"not emulated" in refused.value.response.body


@pytest.mark.parametrize(
    "host",
    ["evil.example", "127.0.0.1.evil.example", "localhost.evil.example:8787", "127.evil", "localhost@evil", "[", ""],
)
def test_a_foreign_host_is_refused_and_changes_nothing(api, host):
    assert api.refusal("POST", "/v1/agents", {"name": "x"}, headers={"host": host}) == (403, "host_not_allowed")
    assert "BROKER_EMULATOR_ALLOW_HOSTS" in api.request("GET", "/health", headers={"host": host}).text
    assert api.get("/v1/agents") == []


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.2:9", "[::1]:8787"])
def test_loopback_names_work(api, host):
    assert api.request("GET", "/v1/agents", headers={"host": host}).is_success


@pytest.mark.parametrize("origin", ["https://evil.example", "http://localhost.evil.example", "null"])
def test_a_foreign_origin_is_refused_on_a_form_post_and_on_an_upgrade(api, origin):
    form = {"headers": {"origin": origin, "content-type": "text/plain"}, "content": '{"name": "by-a-page"}'}
    assert api.with_token(None).refusal("POST", "/v1/workspaces", **form) == (403, "origin_not_allowed")
    assert api.refusal("GET", "/v1/workspaces/by-name/by-a-page") == (404, "workspace_not_found")
    with pytest.raises(InvalidStatus, match="403"):
        api.node("builder").socket(origin=origin)


def test_the_control_api_takes_only_its_own_origin_and_the_admin_token(api, admin):
    path, local_page = "/_emulator/workspaces", {"origin": "http://localhost:3000"}
    assert api.request("GET", "/v1/agents", headers=local_page).is_success
    assert admin.refusal("POST", path, headers=local_page) == (403, "origin_not_allowed")
    assert api.refusal("POST", path) == api.with_token(None).refusal("POST", path) == (401, "unauthorized")
    assert admin.refusal("GET", "/v1/agents") == (401, "unauthorized")
    created = admin.request("POST", path, {"name": "My Team"}, headers={"origin": api.url}).json()
    assert created["slug"].startswith("my-team")
    assert api.with_token(created["api_key"]).get("/v1/workspace")["id"] == created["id"]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/clock", {"advance_seconds": -1}),
        ("POST", "/clock", {"seconds": 1}),
        ("PATCH", "", {"timers": {"no_such_timer": 1}}),
        ("GET", "/journal?limit=0", None),
        ("GET", "/invocations?status=done", None),
    ],
)
def test_the_control_api_refuses_bad_input(admin, relay_workspace, method, path, body):
    assert admin.refusal(method, f"/_emulator/workspaces/{relay_workspace.id}{path}", body) == (400, "invalid_request")


def test_anyone_may_create_a_workspace_and_gets_nothing_else(api, alice):
    created = api.with_token(None).post("/v1/workspaces", {"name": "open-to-all", "metadata": {"a": 1, "b": 2}})
    owner = api.with_token(created["api_key"])
    assert (owner.get("/v1/agents"), [channel["name"] for channel in owner.get("/v1/channels")]) == ([], ["general"])
    assert api.with_token(None).get("/v1/workspaces/by-name/open-to-all").keys() == {"id", "name", "created_at"}
    again = owner.request("POST", "/v1/workspaces", {"name": "open-to-all"})
    assert (again.status_code, again.json()["data"]["workspace_id"]) == (200, created["workspace_id"])
    assert owner.patch("/v1/workspace", {"metadata": {"a": None, "c": 3}})["metadata"] == {"b": 2, "c": 3}
    socket = owner.node("builder").provider("run")
    owner.delete("/v1/workspace")
    assert owner.refusal("GET", "/v1/agents") == (401, "unauthorized")
    with pytest.raises(ConnectionClosed, match="workspace deleted"):
        socket.next("anything")


def test_a_workspace_expires(api, admin):
    created = api.post("/v1/workspaces", {"name": "brief", "expires_in_seconds": 60})
    admin.post(f"/_emulator/workspaces/{created['workspace_id']}/clock", {"advance_seconds": 60})
    assert api.with_token(created["api_key"]).refusal("GET", "/v1/agents") == (401, "unauthorized")


def test_the_journal_has_requests_and_frames_in_order_with_tokens_masked(api, relay_workspace):
    socket = api.node("builder").provider("run")
    token = socket.ask("agent.register", name="worker")["data"]["token"]
    socket.ask("delivery.ack", agent=f"chat_live_feed\n{token}", up_to_seq=0)
    api.refusal("GET", f"/v1/agents/{api.token}")
    entries = relay_workspace.journal.entries()
    assert [entry["seq"] for entry in entries] == list(range(1, len(entries) + 1))
    assert [entry.get("frame") or entry["kind"] for entry in entries] == [
        *("request", "socket", "node.register", "reply", "agent.register", "reply", "delivery.ack", "reply", "request")
    ]
    subset(entries[-1], method="GET", path="/v1/agents/rk_live_***", status=404, code="agent_not_found")
    assert not any(secret[8:] in json.dumps(entries) for secret in (token, api.token, socket.owner.token))
    assert "chat_live_feed" in entries[6]["body"]


def test_the_journal_is_capped_and_says_what_it_dropped(api, admin, relay_workspace):
    socket = api.node("builder").provider("run")
    for _ in range(KEPT_ENTRIES + 1000):
        socket.send("delivery.ack", agent="", up_to_seq=0)
    socket.arrived()
    page = admin.request("GET", f"/_emulator/workspaces/{relay_workspace.id}/journal?limit=5").json()
    assert page["dropped"] == page["entries"][0]["seq"] - 1 > 500
    assert KEPT_ENTRIES <= len(relay_workspace.journal.entries()) < KEPT_ENTRIES + 500


def test_a_socket_that_does_not_read_is_dropped_and_holds_up_nobody(api, alice, monkeypatch):
    monkeypatch.setattr("broker_emulator.core.sockets.MAX_BACKLOG_BYTES", 1_000_000)
    stalled = api.node("builder").socket(max_queue=1)
    stalled.register("run")
    for _ in range(100):
        if alice.request("POST", "/v1/nodes/builder/actions/run/invoke", {"input": {"text": "x" * 500_000}}).is_error:
            break
    assert not api.get("/v1/nodes/builder")["live"]
