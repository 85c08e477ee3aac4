"""Who gets in, and what every answer carries."""

import httpx
import pytest

from broker_emulator.dashboard.link import link
from broker_emulator.dashboard.serving import FORMS, PAGES
from broker_emulator.testing import Emulator


def test_the_link_signs_in_and_leaves_the_token_out_of_the_address_and_the_cookie(stranger, relay_emulator):
    assert "not this emulator" in stranger.get(link("", "wrong")).text
    assert not stranger.cookies
    answer = stranger.get(link("", relay_emulator.admin_token))
    cookie = answer.headers["set-cookie"]
    assert (answer.status_code, answer.headers["location"]) == (303, "/")
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, relay_emulator.admin_token in cookie) == (True, True, False)
    assert stranger.get("/workspaces").status_code == 200
    assert stranger.get("/_emulator/workspaces/1/journal").status_code == 401
    stranger.post("/sign-out", headers={"origin": relay_emulator.url})
    assert stranger.get("/workspaces").status_code == 401
    stranger.post("/sign-in", data={"token": relay_emulator.admin_token})
    assert stranger.get("/workspaces").status_code == 200


@pytest.mark.parametrize("cookie", [None, "0" * 64])
def test_nothing_is_served_without_a_sign_in(stranger, relay_workspace, cookie):
    if cookie:
        stranger.cookies[f"relaylab_{stranger.base_url.port}"] = cookie
    base, headers = f"/w/{relay_workspace.id}/", {"origin": relay_workspace.url}
    paths = ["/", "/workspaces", *(base + page for page in (*PAGES, "events", "snapshot"))]
    assert {stranger.get(path).status_code for path in paths} == {401}
    assert {stranger.post(base + form, headers=headers).status_code for form in (*FORMS, "try-pattern")} == {401}


@pytest.mark.parametrize("origin", [None, "null", "http://127.0.0.1:1", "https://elsewhere.invalid"])
def test_forms_refuse_other_origins(visitor, relay_workspace, origin):
    client, headers = visitor.client, {"origin": origin} if origin else {}
    assert {client.post(visitor.base + form, headers=headers).status_code for form in FORMS} == {403}
    code = client.post("/api/auth/device/code").json()["user_code"]
    approval = {"user_code": code, "workspace": relay_workspace.slug}
    assert client.post("/device", data=approval, headers=headers).status_code == 403
    assert "Approved" in client.post("/device", data=approval, headers={"origin": relay_workspace.url}).text


def test_every_answer_has_the_strict_policy(visitor):
    paths = ["/", "/workspaces", "/device", "/w/0/nodes", "/static/dashboard.js", "/static/..%2Flink.py"]
    for path in [*paths, visitor.base + "nodes", visitor.base + "nowhere"]:
        policy = visitor.client.get(path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self'; style-src 'self'"), path
        assert "frame-ancestors 'none'" in policy


def test_two_emulators_on_one_host_keep_a_browser_signed_in_to_both(visitor):
    with Emulator() as other:
        assert visitor.client.get(f"{other.url}/workspaces").status_code == 401
        workspace = other.workspace("only")
        home = visitor.client.get(link(other.url, other.admin_token), follow_redirects=True)
        assert home.url.path == f"/w/{workspace.id}/nodes"
        assert "No nodes yet" in visitor.text("nodes")


def test_a_stream_tells_of_a_change_and_ends_cleanly_when_the_server_stops(monkeypatch):
    monkeypatch.setattr("broker_emulator.dashboard.stream._QUIET_MS", 600_000)
    with Emulator() as emulator, httpx.Client(verify=False, trust_env=False, timeout=20) as client:
        workspace = emulator.workspace()
        kept = client.post(f"{emulator.url}/v1/workspaces", json={"name": "kept"}).json()["data"]["workspace_id"]
        client.get(link(emulator.url, emulator.admin_token))
        with client.stream("GET", f"{emulator.url}/w/{workspace.id}/events") as stream:
            events = filter(None, stream.iter_lines())
            next(events)
            workspace.nodes()
            assert next(events) == "data: changed"  # within the timeout, so it is not the periodic one
            workspace.close()
            assert set(events) <= {"data: changed"}
        with client.stream("GET", f"{emulator.url}/w/{kept}/events") as stream:
            events = filter(None, stream.iter_lines())
            next(events)
            emulator.stop()
            assert list(events) == []  # a stream that was cut off would raise
