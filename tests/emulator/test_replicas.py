"""Two replicas on one PostgreSQL database. The rest of the suite runs on PostgreSQL with --postgres."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from websockets.exceptions import ConnectionClosed

from broker_emulator.core.database import migrate
from broker_emulator.core.errors import EmulatorError
from broker_emulator.core.tables import Table
from broker_emulator.replicas import Replica
from broker_emulator.testing import Emulator
from relay_sdk.fleet import ServeOptions, define_node
from support import eventually, subset
from support.api import Api
from support.crew import Crew
from support.postgres import Cluster

pytestmark = pytest.mark.postgres


@pytest.fixture(scope="module")
def url(cluster):
    return cluster.database()


@pytest.fixture(scope="module")
def relay_emulator(url):
    with Emulator(db=url) as emulator:
        yield emulator


@pytest.fixture(scope="module")
def second(url, relay_emulator):
    with Emulator(db=url) as emulator:
        yield emulator


@pytest.fixture
def there(second):
    """Gives a client that has the same token, on the other replica."""
    return lambda client, url=second.url: Api(**vars(client) | {"url": url})


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.mark.parametrize("text", ["small", "é😀" * 100_000], ids=len)
def test_a_node_on_one_serves_a_caller_on_the_other(api, alice, there, pool, text):
    socket = there(api.node("builder")).provider("run")
    held = pool.submit(alice.post, "/v1/nodes/builder/actions/run/invoke?wait_ms=60000", {"input": {"text": text}})
    socket.result(call := socket.next("action.invoke"), output=call["input"])
    assert held.result(15)["output"] == {"text": text}


def test_posts_through_both_keep_one_order_and_fire_once(relay_workspace, api, alice, bob, there, pool):
    api.post("/v1/triggers", {"action_name": "run", "pattern": "go"})
    node, mailbox, stream = api.node("builder").provider("run"), there(bob).connect(), api.stream()
    list(pool.map(lambda n: (there(alice) if n % 2 else alice).say(f"go {n}"), range(100)))
    ids = [message["id"] for message in reversed(api.get("/v1/channels/general/messages", limit=100))]
    deliveries = [mailbox.take(lambda frame: frame.get("seq", 0) > 0) for _ in ids]
    assert [(frame["seq"], frame["msg_id"]) for frame in deliveries] == list(enumerate(ids, 1))
    assert [stream.next("message.created")["message"]["id"] for _ in ids] == ids
    assert [node.next("action.invoke")["input"]["message"]["id"] for _ in ids] == ids
    assert len(relay_workspace.invocations()) == 100


def test_what_one_has_read_is_read_again_after_the_other_changes_it(api, alice, there):
    assert alice.get("/v1/agent")["persona"] is None
    there(api).patch("/v1/agents/alice", {"persona": "changed"})
    assert alice.get("/v1/agent")["persona"] == "changed"
    there(api).delete("/v1/agents/alice")
    assert alice.request("GET", "/v1/agent").status_code == 401


def test_a_sign_in_that_one_has_shown_and_the_other_denied_cannot_be_approved(relay_workspace, api, there):
    user = api.with_token(relay_workspace.user_token)
    code = api.request("POST", "/api/auth/device/code", {"client_id": "laptop"}).json()["user_code"]
    decision = {"user_code": code, "workspace": relay_workspace.slug}

    def is_shown():
        return "laptop" in api.request("GET", "/device", params={"user_code": code}).text

    assert is_shown()
    assert there(user).request("POST", "/api/auth/device/approve", decision | {"decision": "deny"}).is_success
    assert not is_shown()
    assert user.request("POST", "/api/auth/device/approve", decision).status_code == 404


def test_a_held_claim_a_lease_and_a_revocation_cross_over(relay_workspace, api, there, pool):
    crewx, about = relay_workspace.crewx, {"install_id": "i", "name": "m", "platform": "linux", "version": "1"}
    enrolled = Crew(api, None, "/api/bridge").call("POST", "/enroll", about | {"code": crewx.enrollment_code()})
    machine = Crew(there(api), enrolled["token"], "/api/bridge")
    place = {"machine_id": enrolled["machine_id"], "folder_id": "f", "adapter": "scripted", "permission": "standard"}
    agent = crewx.call("POST", "/agents", {"name": "a", **place})

    def claim_while(action):
        held = pool.submit(machine.request, "POST", "/commands/claim", wait_ms=60_000)
        with pytest.raises(TimeoutError):
            held.result(0.1)
        action()
        return held.result(15)

    assert claim_while(lambda: crewx.call("POST", f"/agents/{agent['id']}/start")).json()["command"]["attempt"] == 1
    assert claim_while(lambda: relay_workspace.clock.advance(31)).json()["command"]["attempt"] == 2
    assert claim_while(lambda: crewx.call("DELETE", f"/machines/{enrolled['machine_id']}")).status_code == 401


def test_faults_profiles_and_a_reset_reach_the_other(relay_workspace, api, there):
    node = there(api.node("builder"))
    socket = node.provider("run", instance="same")
    relay_workspace.faults.add("error", path="/v1/channels", times=1)
    assert [there(api).request("GET", "/v1/channels").status_code for _ in range(2)] == [503, 200]
    relay_workspace.faults.add("error", frame="node.heartbeat")
    eventually(lambda: not socket.heartbeat()["ok"])
    relay_workspace.faults.clear()
    for change in (lambda: relay_workspace.set_profile(relay="engine-12"), relay_workspace.reset):
        socket = node.provider("run", instance="same")
        change()
        with pytest.raises(ConnectionClosed, match="1012"):
            socket.next("never")


def test_a_timer_that_both_wait_for_fires_once(relay_workspace, api, alice, there):
    relay_workspace.set_timers(queue_expiry=0.2)
    api.node("builder").provider({"name": "run", "queue": True}).heartbeat(handlers_live=False)
    ids = [client.invoke("run", node="builder")["invocation_id"] for client in (alice, there(alice)) * 5]
    eventually(lambda: len(relay_workspace.invocations(status="failed")) == len(ids))
    events = api.get("/v1/workspace/events")["events"]
    assert sum(event["type"] == "action.failed" for event in events) == len(ids)


def test_a_killed_replica_loses_no_work_and_its_timers_pass_on(shell, url, relay_workspace, api, alice, there):
    doomed = shell.serve("--db", url)
    relay_workspace.set_timers(queue_expiry=1)
    node = api.node("builder")
    socket = there(node, doomed.url).provider("run", {"name": "queued", "queue": True})
    ack = alice.invoke("run", node="builder")
    socket.next("action.invoke")
    socket.heartbeat(handlers_live=False)
    queued = there(alice, doomed.url).invoke("queued", node="builder")
    doomed.end(signal.SIGKILL)
    eventually(lambda: alice.invocation(queued)["error"] == "never_dispatched_expired")
    eventually(lambda: not api.get("/v1/nodes/builder")["live"])
    node.provider("run").result(ack, output="kept")
    subset(alice.invocation(ack), status="completed", output="kept")


def test_a_notification_that_is_missed_loses_no_work(shell, cluster, url, relay_workspace, alice, monkeypatch):
    calls, deaf = [], shell.serve("--db", url)
    relay_workspace.connection = type(relay_workspace.connection)(deaf.url, relay_workspace.api_key, home=shell.home)
    node = define_node(name="builder", capabilities={"run": lambda: calls.append(1)})
    relay_workspace.serve(node, options=ServeOptions(max_reconnect_seconds=0.2))
    deaf.process.send_signal(signal.SIGSTOP)
    ours = "SELECT pid FROM pg_stat_activity WHERE application_name = 'relaylab' ORDER BY backend_start"
    (newest,) = cluster.execute(ours)[-1]
    with monkeypatch.context() as patch:  # or ours might find that the other has gone, and refuse the call
        patch.setattr(Replica, "check", lambda _: asyncio.sleep(0))
        (backend,) = cluster.execute(f"SELECT pg_terminate_backend({newest}, 5000)")
        ack = alice.invoke("run", node="builder")
    deaf.process.send_signal(signal.SIGCONT)
    assert (backend, ack["status"]) == ((True,), "dispatched")
    assert (relay_workspace.wait_for_invocation("run").status, calls) == ("completed", [1])
    assert "connection to the database was lost" in deaf.stderr


def test_it_says_so_while_the_database_is_away_and_then_goes_on(cluster):
    with Cluster() as own, Emulator(db=own.url()) as emulator, emulator.workspace() as workspace:
        workspace.serve(define_node(name="n", capabilities={"run": lambda: 1}))
        workspace.post("#general", "acknowledged")
        with (api := Api(emulator.url, workspace.api_key)).stack:
            assert api.request("GET", "/health").is_success
            own.stop()
            assert api.refusal("GET", "/health") == api.refusal("GET", "/v1/nodes") == (500, "internal_error")
            own.start()
            eventually(lambda: api.request("GET", "/health").is_success)
        workspace.wait_until(lambda: workspace.nodes()[0].live)
        assert (workspace.invoke("run").output, workspace.messages("#general")[0].text) == (1, "acknowledged")


def test_replicas_that_start_together_share_one_default_workspace(shell, cluster):
    url = cluster.database()
    replicas = [shell.start("broker-emulator", "serve", "--port", 0, "--db", url) for _ in range(3)]
    urls = [replica.prints(r"(?<=ready at )\S+") for replica in replicas]
    keys = [shell.json("broker-emulator", "env", "--url", each)["RELAY_API_KEY"] for each in urls]
    with ExitStack() as stack:
        assert len({Api(urls[0], key, stack).get("/v1/workspace")["id"] for key in keys}) == 1


def test_any_text_is_kept_and_an_overlong_key_is_refused(api, alice):
    text = "nul \0 and \uffff0 \uffff-"
    assert api.get(f"/v1/messages/{alice.say(text)['id']}")["text"] == text
    assert api.get(f"/v1/agents/{api.agent('a' + chr(0)).name.replace(chr(0), '%00')}")["name"] == "a\0"
    unrepeating = "".join(chr(0x20000 + n * 7919 % 40_000) for n in range(1000))
    assert api.refusal("POST", "/v1/agents", {"name": unrepeating}) == (400, "invalid_request")


def test_the_migrations_reach_the_same_schema(cluster, url, relay_emulator):
    migrated = cluster.database()
    engine = sa.create_engine(migrated.replace("://", "+psycopg://"), poolclass=sa.NullPool)
    with engine.begin() as connection:
        migrate(connection, None, "migrated")
        options = {"include_name": lambda name, *_: name != "message_search"}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), Table.metadata) == []
    indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename NOT LIKE 'alembic%' ORDER BY 1"
    assert cluster.execute(indexes, migrated) == cluster.execute(indexes, url)


def test_a_newer_or_foreign_database_is_refused_untouched(cluster):
    newer, foreign = cluster.database(), cluster.database()
    Emulator(db=newer).start().stop()
    cluster.execute("UPDATE alembic_version SET version_num = '9999'", newer)
    cluster.execute("CREATE TABLE mine (x int)", foreign)
    for url, cause in ((newer, "from a newer Relay Lab"), (foreign, "not an emulator database")):
        with pytest.raises(EmulatorError, match=cause):
            Emulator(db=url).start()
    assert cluster.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", foreign) == [("mine",)]
    assert cluster.execute("SELECT * FROM alembic_version", newer) == [("9999",)]


def test_a_held_call_that_is_stored_is_not_reported_as_failed(cluster, pool):
    with Emulator(db=(url := cluster.database())) as emulator:
        api = Api(emulator.url, emulator.workspace().api_key)
        with api.stack:
            socket = api.node("builder").provider("run")
            held = pool.submit(api.agent("alice").post, "/v1/nodes/builder/actions/run/invoke?wait_ms=60000")
            call = socket.next("action.invoke")
            assert cluster.drop_connections(url) == 1
            subset(held.result(15), invocation_id=call["invocation_id"], status="dispatched")
