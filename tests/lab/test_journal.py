"""Filtering and following the journal."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from relay_sdk.fleet import BrokerError
from support.api import Api


def test_it_filters_on_any_field_and_pages(relay_emulator, relay_workspace, api):
    for name in ("a", "b", "c"):
        api.request("GET", f"/v1/agents/{name}")
        api.get("/v1/channels")
    admin, path = Api(api.url, relay_emulator.admin_token, api.stack), f"/_emulator/workspaces/{relay_workspace.id}"
    first = admin.request("GET", f"{path}/journal?status=404&kind=request&limit=2").json()
    rest = admin.request("GET", f"{path}/journal?status=404&after={first['next']}").json()
    assert [entry["path"][-1] for entry in first["entries"] + rest["entries"]] == ["a", "b", "c"]
    assert (first["next"], rest["next"]) == (3, 6)
    assert len(relay_workspace.journal.entries(code=None, method="GET")) == 3


def test_a_follower_gets_each_new_entry_with_tokens_masked_and_outlasts_a_reset(relay_workspace, api):
    followed = relay_workspace.journal.follow(status=404)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            coming = pool.submit(next, followed)
            api.get("/v1/channels")
            api.request("GET", f"/v1/agents/{api.token}")
            assert coming.result(20)["path"] == "/v1/agents/rk_live_***"
            relay_workspace.reset()


@pytest.mark.parametrize(("slip", "cause"), [({"kind": "triggers"}, "kind is one of"), ({"acton": "x"}, "has 'acton'")])
def test_a_filter_that_could_match_nothing_is_refused(relay_workspace, slip, cause):
    with pytest.raises(BrokerError, match=cause):
        relay_workspace.journal.entries(**slip)
