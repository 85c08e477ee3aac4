"""Faults on requests."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from relay_sdk.fleet import BrokerError
from support import eventually
from support.crew import Crew

POSTS = {"method": "POST", "path": "/v1/channels/*/messages"}


def stored(api):
    return len(api.get("/v1/channels/general/messages"))


def test_an_error_hits_only_what_it_names_as_often_as_it_says(relay_workspace, relay_emulator, api, alice):
    id = relay_workspace.faults.add("error", times=2, status=429, retry_after=3, **POSTS)
    with relay_emulator.workspace() as other:
        other.post("#general", "elsewhere")
    assert (stored(api), relay_workspace.faults.hits(id)) == (0, 0)
    assert alice.refusal("POST", "/v1/channels/general/messages", {"text": "x"}) == (429, "rate_limited")
    assert alice.request("POST", "/v1/channels/general/messages", {"text": "x"}).headers["retry-after"] == "3"
    alice.say("through")
    assert (stored(api), relay_workspace.faults.hits(id), len(relay_workspace.journal.entries(fault="error"))) == (
        1,
        2,
        2,
    )


def test_an_error_has_its_services_shape_or_an_intermediarys(relay_workspace, api):
    crew = Crew(api, relay_workspace.user_token, f"/api/workspaces/{relay_workspace.slug}")
    relay_workspace.faults.add("error", times=1, status=422, fields={"name": ["is wrong"]})
    relay_workspace.faults.add("error", times=1, status=200, body="<h1>Sign in</h1>")
    error = crew.request("GET", "/agents").json()["error"]
    assert (error["code"], error["fields"]) == ("validation_failed", {"name": ["is wrong"]})
    assert crew.request("GET", "/agents").text == "<h1>Sign in</h1>"


@pytest.mark.parametrize(("effect", "count"), [("drop_request", 0), ("disconnect", 0), ("drop_response", 1)])
def test_a_drop_closes_the_connection_before_or_after_the_commit(relay_workspace, api, alice, caplog, effect, count):
    relay_workspace.faults.add(effect, times=1, **POSTS)
    with pytest.raises(httpx.TransportError):
        alice.say("x")
    assert (stored(api), [record for record in caplog.records if record.levelname == "ERROR"]) == (count, [])


def test_a_duplicate_runs_twice_and_the_sdk_survives_each_fault(relay_workspace, api, alice):
    relay_workspace.faults.add("duplicate", times=1, **POSTS)
    alice.say("twice")
    ids = [relay_workspace.faults.add(effect, times=1, **POSTS) for effect in ("error", "drop_response", "duplicate")]
    relay_workspace.post("#general", "once")
    assert (stored(api), [relay_workspace.faults.hits(id) for id in ids]) == (3, [1, 1, 1])


def test_a_delay_holds_a_request_for_its_time(relay_workspace, alice):
    relay_workspace.faults.add("delay", delay_ms=200, times=1)
    started = time.monotonic()
    alice.say("late")
    assert time.monotonic() - started >= 0.19


@pytest.mark.parametrize(("fault", "count"), [({"effect": "delay", "delay_ms": 600_000}, 1), ({"effect": "freeze"}, 0)])
def test_removing_a_fault_lets_its_requests_go(relay_workspace, api, alice, fault, count):
    id = relay_workspace.faults.add(**fault, **POSTS)
    with ThreadPoolExecutor() as pool:
        saying = pool.submit(alice.say, "held")
        eventually(lambda: relay_workspace.faults.hits(id))
        assert stored(api) == 0
        relay_workspace.faults.remove(id)
        assert isinstance(saying.exception(5), httpx.TransportError) is (count == 0)
    assert (stored(api), relay_workspace.faults.list()) == (count, [])


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"effect": "boom"}, "effect"), ({"effect": "delay"}, "delay_ms"), ({"effect": "error", "path": "v1"}, "path")],
)
def test_a_bad_fault_is_refused(relay_workspace, fault, words):
    with pytest.raises(BrokerError, match=words):
        relay_workspace.faults.add(**fault)
