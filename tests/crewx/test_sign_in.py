"""The device flow, as an RFC 8628 client and a browser meet it."""

import pytest

from bridge.protocol import DEVICE_GRANT
from broker_emulator.crewx import sign_in
from support.crew import Crew


@pytest.fixture
def post(api):
    return lambda path, headers=None, **form: api.client.post(api.url + path, data=form, headers=headers)


@pytest.fixture
def poll(post):
    def poll(begun):
        answer = post("/api/auth/device/token", grant_type=DEVICE_GRANT, device_code=begun["device_code"])
        assert (answer.headers["cache-control"], answer.status_code) == (
            "no-store",
            400 if "error" in answer.json() else 200,
        )
        return answer.json().get("error") or answer.json()

    return poll


def test_a_code_is_approved_on_the_page_and_gives_one_token(api, post, poll, crew, monkeypatch):
    monkeypatch.setattr(sign_in, "INTERVAL_SECONDS", 600)  # so that the second poll is early, however slow
    begun = post("/api/auth/device/code", client_id="c", device_name="<b>laptop</b>").json()
    assert (poll(begun), poll(begun)) == ("authorization_pending", "slow_down")
    page = api.client.get(begun["verification_uri_complete"])
    assert ("&lt;b&gt;laptop" in page.text, "<b>" in page.text, begun["user_code"] in page.text) == (True, False, True)
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert "<script>" not in api.client.get(begun["verification_uri"], params={"user_code": '"><script>'}).text

    form = {"user_code": begun["user_code"].lower().replace("-", " "), "token": crew.token, "decision": "approve"}
    assert [post("/device", **form | {"token": token}).status_code for token in ("", "crwu_0", api.token)] == [401] * 3
    assert post("/device", {"origin": "https://elsewhere.invalid"}, **form).status_code == 403
    assert "signing in as admin" in post("/device", **form).text
    assert post("/device", **form).status_code == 404
    user = Crew(api, poll(begun)["access_token"], "/api")
    assert (user.call("GET", "/me")["workspaces"][0]["role"], poll(begun)) == ("admin", "invalid_grant")
    user.call("POST", "/auth/logout")
    assert (user.refusal("GET", "/me")[0], crew.request("GET", "/agents").status_code) == (401, 200)


def test_the_admin_token_approves_as_a_workspaces_administrator(api, post, poll, relay_emulator, relay_workspace):
    begun, admin = (
        post("/api/auth/device/code").json(),
        Crew(api, relay_emulator.admin_token, "/api/auth/device/approve"),
    )
    assert admin.refusal("POST", "", {"user_code": begun["user_code"]}) == (404, "workspace_not_found")
    admin.call("POST", "", {"user_code": begun["user_code"], "workspace": relay_workspace.slug})
    assert poll(begun)["token_type"] == "Bearer"


def test_the_other_endings(post, poll, crew, monkeypatch):
    denied = post("/api/auth/device/code").json()
    assert "Denied" in post("/device", user_code=denied["user_code"], token=crew.token, decision="deny").text
    assert poll(denied) == "access_denied"
    monkeypatch.setattr(sign_in, "LIFETIME_SECONDS", 0)
    expired = post("/api/auth/device/code").json()
    assert (poll(expired), post("/device", user_code=expired["user_code"], token=crew.token).status_code) == (
        "expired_token",
        404,
    )
    assert (
        post("/api/auth/device/token", grant_type="password", device_code="x").json()["error"]
        == "unsupported_grant_type"
    )
    assert post("/api/auth/device/token").json()["error"] == "invalid_request"


def test_the_link_has_the_name_that_the_client_used(post):
    assert (
        post("/api/auth/device/code", {"host": "localhost:1234"}).json()["verification_uri"]
        == "http://localhost:1234/device"
    )
