"""For every route in the route table: a token keeps to its workspace, and a DM to those entitled to it."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from broker_emulator.core.tables import Table
from broker_emulator.relay.service import ENDPOINTS
from broker_emulator.testing import Emulator
from support.api import Api
from support.furniture import NAMES, SCOPES, furnish, valid_body

ROUTES = pytest.mark.parametrize("endpoint", ENDPOINTS, ids=lambda endpoint: f"{endpoint.method} {endpoint.path}")
SECRET = "xyzzy"


@pytest.fixture(scope="module")
def database(tmp_path_factory, new_database):
    return new_database() or tmp_path_factory.mktemp("isolation") / "emulator.db"


@pytest.fixture(scope="module")
def relay_emulator(database):
    with Emulator(db=database) as emulator:
        yield emulator


def rows(database, workspace_id):
    """All that is stored for a workspace, but for its journal."""
    connect, mark = (sqlite3.connect, "?") if isinstance(database, Path) else (psycopg.connect, "%s")
    with closing(connect(database)) as connection:
        return sorted(
            (table, repr(row))
            for table in Table.metadata.tables
            for row in connection.execute(f'SELECT * FROM "{table}" WHERE workspace_id = {mark}', [workspace_id])
            if row[1] != "journal"
        )


def call(caller, endpoint, ids, agent_id):
    """A request that is valid for any route, with the given ids in its path."""
    path = re.sub(r"([\w-]+)/\{\w+\}", lambda part: f"{part[1]}/{(NAMES | ids)[part[1]]}", endpoint.path)
    body = valid_body(caller, path, agent_id)
    response = caller.request(
        endpoint.method, path, None if endpoint.method == "GET" else body, params={"q": "hello", "force": "true"}
    )
    assert response.status_code < 500 or "unavailable" in response.text, response.text
    assert "invalid_request" not in response.text or "one-to-one" in response.text, "the route was not exercised"
    return response


@ROUTES
def test_a_token_never_reads_or_changes_another_workspace(relay_emulator, relay_workspace, api, database, endpoint):
    theirs = furnish(api, SECRET)
    their_ids = [relay_workspace.id, theirs.alice.id, theirs.bob.id]
    before = rows(database, relay_workspace.id)
    assert SECRET in json.dumps(before)
    theirs.socket.arrived()
    stream = api.stream()
    for letter in endpoint.who or [""]:
        with relay_emulator.workspace() as neighbour:
            owner = Api(neighbour.url, neighbour.api_key)
            with owner.stack:
                mine = furnish(owner, "ordinary")
                aimed = call(mine.callers[letter], endpoint, theirs.ids, theirs.alice.id)
                if "{id}" in endpoint.path:
                    assert aimed.status_code in (401, 403, 404)
                for response in (aimed, call(mine.callers[letter], endpoint, mine.ids, mine.alice.id)):
                    assert not any(marker in response.text for marker in (SECRET, *their_ids)) or response.is_error
                    assert SECRET not in response.text
    assert theirs.socket.arrived() == stream.arrived() == []
    assert [row for row in rows(database, relay_workspace.id) if row[0] != "stream"] == before


@ROUTES
def test_each_route_refuses_the_tokens_that_it_does_not_list(api, endpoint):
    if not endpoint.who:
        assert endpoint.path in ("/v1/workspaces", "/v1/workspaces/by-name/{name}", "/v1/hooks/{id}")
        return
    callers = {"W": api, "A": api.agent("alice"), "N": api.node("builder"), "O": api.observer(*SCOPES)}
    codes = {"W": "unauthorized", "A": "unauthorized", "N": "node_token_forbidden", "O": "observer_token_forbidden"}
    for letter in callers.keys() - set(endpoint.who):
        assert callers[letter].refusal(endpoint.method, endpoint.path) == (401, codes[letter])
    unknown = {
        None: "unauthorized",
        "nonsense": "unauthorized",
        "rk_live_0": "unauthorized",
        "ot_live_0": "unauthorized",
    }
    for token, code in (unknown | {"at_live_0": "agent_token_invalid", "nt_live_0": "node_token_invalid"}).items():
        assert api.with_token(token).refusal(endpoint.method, endpoint.path) == (401, code)


@ROUTES
def test_a_dm_is_seen_only_by_those_entitled_to_it(api, endpoint):
    """Here alice, the node and both observers are outsiders. alice hears all that an agent can."""
    world, carol = furnish(api, "ordinary"), api.agent("carol")
    observers = [api.observer(*SCOPES), api.observer(*(set(SCOPES) - {"dms"}), include_dms=True)]
    listeners = [world.alice.connect(), *(observer.stream() for observer in observers)]
    dm = carol.post("/v1/dm", {"to": "bob", "text": f"hello @alice {SECRET}"})
    world.bob.post(f"/v1/messages/{dm['id']}/replies", {"text": f"hello @alice {SECRET}"})
    world.bob.post(f"/v1/messages/{dm['id']}/reactions", {"emoji": SECRET})
    aimed = {"messages": dm["id"], "dm": dm["conversation_id"], "deliveries": f"del_{dm['id']}_{world.bob.id}"}
    assert SECRET in str(api.get(f"/v1/messages/{dm['id']}")) + str(world.callers["O"].get(f"/v1/messages/{dm['id']}"))
    assert not any(marker in str([each.arrived() for each in listeners]) for marker in (SECRET, dm["id"]))

    outsiders = {"A": [world.alice], "N": [world.callers["N"]], "O": observers}
    for caller in [caller for letter in endpoint.who for caller in outsiders.get(letter, [])]:
        by_id = call(caller, endpoint, world.ids | aimed | {"agents": "bob"}, world.alice.id)
        as_channel = call(caller, endpoint, world.ids | {"channels": dm["conversation_id"]}, world.alice.id)
        if re.match(r"/v1/(messages|dm|deliveries)/\{id\}", endpoint.path):
            assert by_id.status_code in (403, 404)
        if endpoint.path.startswith("/v1/channels/{name}"):
            assert as_channel.status_code == 404
        for response in (by_id, as_channel):
            assert SECRET not in response.text
            assert response.is_error or dm["id"] not in response.text
