"""The store's promises: effects follow the commit, a failure changes nothing, and stored data opens."""

import asyncio
import gzip
import json
import sqlite3
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import broker_emulator.server  # noqa: F401 (it brings in every table)
from broker_emulator.core import workspaces
from broker_emulator.core.database import REVISION, migrate
from broker_emulator.core.effects import Nudge
from broker_emulator.core.errors import EmulatorError, Refusal
from broker_emulator.core.sqlite import SQLite
from broker_emulator.core.store import Store
from broker_emulator.core.tables import Table, Workspace
from broker_emulator.testing import Emulator
from support import ROOT, subset
from support.api import Api
from support.crew import Crew


@pytest.fixture
def path(tmp_path):
    return tmp_path / "emulator.db"


@pytest.fixture
def database(path):
    with closing(SQLite(str(path))) as database:
        yield database


def stored_names(path):
    with closing(sqlite3.connect(path)) as other:
        return [name for (name,) in other.execute("SELECT name FROM workspace ORDER BY name")]


def create(name, error=None):
    def operation(tx):
        workspaces.create(tx, name)
        tx.emit(Nudge(name[:10]))
        if error:
            raise error

    return operation


async def test_a_group_commits_before_any_effect_and_a_failure_undoes_only_itself(database, path, caplog):
    released = []
    store = Store(database, lambda _, effects: released.append((effects[0].worker, stored_names(path))))
    answers = [
        store.run(create("first")),
        store.run(create("refused", Refusal(400, "no", "No"))),
        store.run(create("faulty", KeyError("a bug"))),
        store.run(create("kept", Refusal(503, "no", "No", keep_changes=True))),
        store.run(lambda tx: len(tx.run(workspaces.EVERY))),
    ]
    assert (released, stored_names(path), [answer.done() for answer in answers]) == ([], [], [False] * 5)
    outcomes = await asyncio.gather(*answers, return_exceptions=True)
    assert [getattr(outcome, "status", outcome) for outcome in outcomes] == [None, 400, 500, 503, 2]
    assert released == [("first", ["first", "kept"]), ("kept", ["first", "kept"])]
    assert "a bug" in caplog.text


async def test_a_row_is_read_as_it_is_after_a_write_an_undoing_and_a_failed_commit(database, monkeypatch):
    store = Store(database, lambda *_: None)
    await store.run(create("first"))
    (workspace,) = await store.run(lambda tx: tx.run(workspaces.EVERY))

    async def name_after(name, error=None):
        def rename(tx):
            tx.update(tx.workspace, name=name)
            seen.append(tx.get(Workspace).name)
            if error:
                raise error

        with suppress(Refusal):
            await store.run(rename, workspace.workspace_id)
        return await store.run(lambda tx: tx.workspace.name, workspace.workspace_id)

    def fail(effects):
        raise sqlite3.OperationalError("disk I/O error")

    seen = []
    assert await name_after("second") == "second"
    assert await name_after("refused", Refusal(400, "no", "No")) == "second"
    monkeypatch.setattr(database, "commit", fail)
    assert await name_after("lost") == "second"
    assert seen == ["second", "refused", "lost"]


async def test_when_the_disk_fills_only_what_was_stored_is_acknowledged(database, path):
    released = []
    store = Store(database, lambda _, effects: released.append(effects[0].worker))
    (pages,) = database.connection.execute("PRAGMA page_count").fetchone()
    database.connection.execute(f"PRAGMA max_page_count = {pages + 5}")
    names = ["before", "x" * 1_000_000, "after"]
    outcomes = await asyncio.gather(*(store.run(create(name)) for name in names), return_exceptions=True)
    assert "disk is full" in outcomes[1].message
    acknowledged = [name for name, outcome in zip(names, outcomes, strict=True) if outcome is None]
    assert sorted(acknowledged) == sorted(released) == stored_names(path)
    assert "after" in acknowledged


def test_the_migrations_reach_the_schema_of_a_new_database(database, tmp_path):
    def objects(connection):
        query = "SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE '%alembic%'"
        return {
            (type, name): sorted(sql.replace(",", " ").split()) for type, name, sql in connection.execute(query) if sql
        }

    engine = sa.create_engine(f"sqlite:///{tmp_path}/migrated.db", poolclass=sa.NullPool)
    with engine.begin() as connection:
        migrate(connection, None, "migrated.db")
        options = {"include_name": lambda name, *_: not (name or "").startswith("message_search")}
        context = MigrationContext.configure(connection, opts=options | {"compare_type": False})
        assert context.get_current_revision() == REVISION
        assert compare_metadata(context, Table.metadata) == []
        assert objects(connection.connection.driver_connection) == objects(database.connection)


def test_a_file_that_is_not_ours_to_open_is_refused_untouched(tmp_path):
    newer, foreign, text = (tmp_path / name for name in ("newer.db", "foreign.db", "notes.txt"))
    SQLite(str(newer)).close()
    for file, statement in (
        (newer, "UPDATE alembic_version SET version_num = '9999'"),
        (foreign, "CREATE TABLE mine (x)"),
    ):
        with closing(sqlite3.connect(file, isolation_level=None)) as connection:
            connection.execute(statement)
    text.write_text("Not a database at all. " * 20)
    for file, cause in ((newer, "newer Relay Lab"), (foreign, "not an emulator database"), (text, "not a database")):
        before = file.read_bytes()
        with pytest.raises(EmulatorError, match=cause):
            SQLite(str(file))
        assert file.read_bytes() == before
    with pytest.raises(EmulatorError, match="folder"):
        SQLite(str(tmp_path))


def test_two_emulators_cannot_share_a_file(database, path):
    with pytest.raises(EmulatorError, match="Another emulator is using"):
        Emulator(db=path).start()


def test_everything_is_there_after_a_restart_but_for_sockets_and_tokens_in_clear(path):
    with Emulator(db=path) as emulator:
        anonymous = Api(emulator.url, None)
        with anonymous.stack:
            owner = anonymous.with_token(anonymous.post("/v1/workspaces", {"name": "kept"})["api_key"])
            alice, node = owner.agent("alice"), owner.node("builder")
            node.provider("run")
            alice.say("remember me")
            ack = alice.invoke("run", node="builder")
    assert path.stat().st_mode & 0o077 == 0
    assert not any(each.token.encode() in path.read_bytes() for each in (owner, alice, node))
    with Emulator(db=path) as emulator:
        owner = Api(emulator.url, owner.token)
        with owner.stack:
            assert owner.get("/v1/search", q="remember")[0]["agent_name"] == "alice"
            assert not owner.get("/v1/nodes/builder")["live"]
            owner.with_token(node.token, id=node.id, name="builder").provider("run").result(ack, output=1)
            subset(owner.invocation(ack), status="completed", output=1)


def test_deleting_a_workspace_leaves_no_row(path):
    with Emulator(db=path) as emulator, emulator.workspace() as workspace:
        workspace.post("#ops", "findable")
    with closing(sqlite3.connect(path)) as connection:
        assert [
            name for name in Table.metadata.tables if connection.execute(f'SELECT 1 FROM "{name}"').fetchall()
        ] == []
        assert connection.execute("SELECT rowid FROM message_search('findable')").fetchall() == []


@pytest.mark.parametrize("format", range(1, int(REVISION) + 1))
def test_a_database_of_each_format_opens_whole(path, format):
    sample = ROOT / f"tests/emulator/stored/{format:04}"
    path.write_bytes(gzip.decompress(sample.with_suffix(".db.gz").read_bytes()))
    tokens = json.loads(sample.with_suffix(".json").read_text())
    with Emulator(db=path) as emulator, (api := Api(emulator.url, tokens["workspace"])).stack:
        bob = api.with_token(tokens["bob"])
        (message,) = api.get("/v1/channels/general/messages")
        subset(message, text="café for @bob", agent_name="alice", reply_count=1)
        assert message["reactions"] == [{"emoji": "+1", "count": 1, "agents": ["bob"]}]
        assert [each["last_message"]["text"] for each in bob.get("/v1/dm/conversations")] == ["in private"]
        assert [each["text"] for each in bob.get("/v1/search", q="thread")] == ["in a thread"]
        assert api.get("/v1/nodes/builder")["status"] == "offline"
        assert [each["pattern"] for each in api.get("/v1/triggers")] == ["ship"]
        if format >= 2:
            (agent,) = Crew(api, tokens["user"], "/api/workspaces/stored").call("GET", "/agents")["agents"]
            (waiting,) = Crew(api, tokens["run"], "/api/agent").call("GET", "/inbox")["messages"]
            assert (agent["state"], waiting["text"]) == ("running", "waiting")
        if format >= 3:
            assert api.with_token("at_live_from-the-seed").get("/v1/agent")["name"] == "seeded"
            assert api.get("/v1/nodes/simulated")["live"]
