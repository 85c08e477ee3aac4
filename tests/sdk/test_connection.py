"""A node through dropped links, restarts, rivals and shutdown."""

import asyncio
import dataclasses
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay_sdk.fleet import (
    BrokerError,
    BrokerUnreachable,
    ConfigurationError,
    Connection,
    ServeOptions,
    Workspace,
    action,
    define_node,
    on_message,
    serve_node,
    start_serve_node,
)
from support import eventually

QUICK = ServeOptions(heartbeat_seconds=0.3, max_reconnect_seconds=0.01, grace_seconds=10)


class Gate:
    """A handler that counts its runs, and finishes when told."""

    def __init__(self):
        self.runs, self.finished = [], []
        self.release = threading.Event()

    def __call__(self, ctx):
        self.runs.append(ctx.invocation_id)
        self.release.wait(30)
        self.finished.append(ctx.invocation_id)
        return len(self.runs)


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.release.set()


@pytest.fixture
def node(gate):
    return define_node(name="builder", capabilities={"run": gate}, repo_paths={"acme/api": "/srv/api"})


@pytest.fixture
def proxied(relay_workspace, proxy):
    return dataclasses.replace(relay_workspace.connection, url=proxy.url)


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


def registrations(workspace):
    return len(workspace.journal.entries(frame="node.register"))


async def test_a_link_that_goes_silent_is_dropped_and_made_again(relay_workspace, proxy, proxied, node, gate, caplog):
    caplog.set_level(logging.INFO)
    async with start_serve_node(node, proxied, options=QUICK, logger=logging.getLogger("node")):
        proxy.freeze()
        await until(lambda: "reconnected" in caplog.text)
        assert "keepalive ping timeout" in caplog.text
        proxy.cut(frozen_too=False)
        await until(lambda: caplog.text.count("reconnected") == 2)
        (entry,) = relay_workspace.nodes()
        assert ([c.name for c in entry.capabilities], entry.repo_keys, len(entry.providers)) == (
            ["run"],
            ["acme/api"],
            1,
        )
        gate.release.set()
        assert (await asyncio.to_thread(relay_workspace.invoke, "run")).output == 1


@pytest.mark.parametrize("down_at_start", [True, False])
async def test_a_node_outlasts_twenty_failed_attempts(relay_workspace, proxy, proxied, node, down_at_start):
    proxy.refusing, warnings = down_at_start, []
    running = start_serve_node(node, proxied, options=QUICK, warn=warnings.append)
    if not down_at_start:
        await running.ready()
        proxy.refusing = True
        proxy.cut()
    await until(lambda: proxy.refused >= 20)
    assert not running.connected
    proxy.refusing = False
    await until(lambda: running.connected)
    assert relay_workspace.nodes()[0].live
    assert warnings[0].startswith("Fleet node error: ")
    assert len(warnings) < 10
    await running.stop()


async def test_stop_interrupts_any_wait_and_may_be_repeated(proxy, proxied, node):
    proxy.to_client = lambda data: b""
    running = start_serve_node(node, proxied)
    with pytest.raises(BrokerUnreachable, match=r"not ready after 0\.1 s"):
        await running.ready(0.1)
    async with asyncio.timeout(5):
        await running.stop()
        await running.stop()
    assert await running.done is None


async def test_stopping_before_it_has_started_connects_to_nothing(relay_workspace, node):
    await start_serve_node(node, relay_workspace.connection).stop()
    assert relay_workspace.journal.entries() == []


@pytest.mark.parametrize(
    ("credential", "code"),
    [({"api_key": "rk_live_0"}, "unauthorized"), ({"node_token": "nt_live_0"}, "node_token_invalid")],
)
async def test_a_refused_credential_ends_the_node_with_the_reason(relay_workspace, node, credential, code):
    with pytest.raises(BrokerError, match=code):
        await serve_node(node, Connection(relay_workspace.url, **credential))


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/v1/workspace", "unauthorized"),
        ("/v1/nodes/builder?force=true", "node_deleted"),
        ("/v1/nodes/builder/providers/builder", "provider_removed"),
    ],
)
async def test_a_node_that_is_removed_ends_with_the_reason(relay_workspace, api, node, path, code):
    running = start_serve_node(node, relay_workspace.connection)
    await running.ready()
    api.delete(path)
    with pytest.raises(BrokerError, match=code):
        await running.done


async def test_an_error_page_from_an_intermediary_is_not_a_refusal(proxy, proxied, node):
    warnings = []
    proxy.to_client = lambda data: b"HTTP/1.1 403 Forbidden\r\nContent-Length: 6\r\nConnection: close\r\n\r\n<html>"
    running = start_serve_node(node, proxied, options=QUICK, warn=warnings.append)
    await until(lambda: warnings)
    assert "answered HTTP 403, but not as an Agent Relay broker does" in warnings[0]
    proxy.to_client = lambda data: data
    async with running:
        assert running.connected


async def test_without_reconnect_the_first_drop_ends_it(proxy, proxied, node):
    running = start_serve_node(node, proxied, options=ServeOptions(reconnect=False))
    await running.ready()
    proxy.cut()
    with pytest.raises(BrokerUnreachable, match="lost"):
        await running.done


async def test_an_invocation_delivered_three_times_runs_once(relay_workspace, proxy, proxied, node, gate):
    async with start_serve_node(node, proxied, options=QUICK) as running:
        invocation = relay_workspace.invoke("run", wait=False)
        await until(lambda: gate.runs)
        proxy.cut()  # delivered again while it runs
        await until(lambda: len(relay_workspace.journal.entries(frame="action.invoke")) == 2 and running.connected)
        proxy.freeze()  # its result is lost, and it is delivered again after that
        gate.release.set()
        finished = await asyncio.to_thread(relay_workspace.wait_for_invocation, "run")
    assert len(relay_workspace.journal.entries(frame="action.invoke")) == 3
    assert (gate.runs, finished.output, len(relay_workspace.invocations())) == ([invocation.invocation_id], 1, 1)


@pytest.mark.parametrize("stopping", [False, True])
async def test_a_result_finished_while_disconnected_is_delivered(relay_workspace, proxy, proxied, node, gate, stopping):
    async with start_serve_node(node, proxied, options=QUICK) as running:
        relay_workspace.invoke("run", wait=False)
        await until(lambda: gate.runs)
        proxy.refusing = True
        proxy.cut()
        await until(lambda: not running.connected)
        stop = asyncio.create_task(running.stop() if stopping else asyncio.sleep(0))
        gate.release.set()
        await until(lambda: gate.finished)
        relay_workspace.clock.advance(60)  # past the grace, so the broker has taken it back
        proxy.refusing = False
        assert (await asyncio.to_thread(relay_workspace.wait_for_invocation, "run")).output == 1
        await stop
    assert len(gate.runs) == 1


async def test_stopping_finishes_what_has_started_and_hands_back_the_rest(relay_workspace, gate):
    node = define_node(name="builder", capabilities={"run": action(gate, max_concurrency=1)})
    # Not QUICK: the calls below block the node's loop, for longer than it would wait for a pong.
    serving = asyncio.create_task(serve_node(node, relay_workspace.connection, options=ServeOptions(grace_seconds=10)))
    await until(lambda: [each for each in relay_workspace.nodes() if each.live])
    started, waiting = (relay_workspace.invoke("run", wait=False) for _ in "ab")
    await until(lambda: gate.runs)
    serving.cancel()
    await until(lambda: not relay_workspace.nodes()[0].handlers_live)
    with pytest.raises(BrokerError, match="handler_unavailable"):
        relay_workspace.invoke("run")
    gate.release.set()
    await asyncio.wait([serving])
    relay_workspace.serve(define_node(name="spare", capabilities={"run": lambda: "elsewhere"}))
    await until(lambda: all(each.finished for each in relay_workspace.invocations()))
    outputs = {each.invocation_id: each.output for each in relay_workspace.invocations(status="completed")}
    assert outputs == {started.invocation_id: 1, waiting.invocation_id: "elsewhere"}
    assert relay_workspace.nodes()[0].providers == []


def test_a_handler_that_outlasts_the_grace_is_reported_failed(relay_workspace, node, gate):
    served = relay_workspace.serve(node, options=ServeOptions(grace_seconds=0.05))
    relay_workspace.invoke("run", wait=False)
    eventually(lambda: gate.runs)
    served.stop()
    assert relay_workspace.wait_for_invocation("run").error_code == "node_stopped"


@pytest.mark.parametrize(("same_machine", "message"), [(True, "Another process is serving"), (False, "already online")])
async def test_a_second_process_stops_and_the_first_carries_on(
    relay_workspace, node, gate, tmp_path, same_machine, message
):
    first = relay_workspace.serve(node)
    connection = (
        relay_workspace.connection if same_machine else dataclasses.replace(relay_workspace.connection, home=tmp_path)
    )
    with pytest.raises((BrokerError, ConfigurationError), match=message):
        await serve_node(node, connection)
    gate.release.set()
    assert (relay_workspace.invoke("run").output, first.error) == (1, None)
    assert not [
        entry for entry in relay_workspace.journal.entries(direction="in") if entry["frame"] == "node.deregister"
    ]


async def test_two_that_start_together_enroll_once_and_one_serves(relay_workspace, node):
    rivals = [start_serve_node(node, relay_workspace.connection) for _ in "ab"]
    outcomes = await asyncio.gather(*(rival.ready() for rival in rivals), return_exceptions=True)
    assert sorted(getattr(outcome, "code", "serving") for outcome in outcomes) == [
        "provider_instance_conflict",
        "serving",
    ]
    assert len(relay_workspace.journal.entries(method="POST", path="/v1/nodes")) == 1
    for rival in rivals:
        await rival.stop()


async def test_the_late_close_of_its_own_old_socket_leaves_the_node_online(relay_workspace, proxy, proxied, node):
    async with start_serve_node(node, proxied, options=QUICK) as running:
        proxy.freeze()
        old = list(proxy._pairs)
        await until(lambda: registrations(relay_workspace) == 2 and running.connected)
        for pair in old:
            proxy._shut(pair)
        await until(lambda: relay_workspace.journal.entries(kind="socket", note="closed"))
        assert relay_workspace.nodes()[0].handlers_live
        assert not running.done.done()


def test_the_token_is_kept_privately_and_replaced_when_it_stops_working(relay_workspace, api, node):
    def enrollments():
        relay_workspace.serve(node).stop()
        return len(relay_workspace.journal.entries(method="POST", path="/v1/nodes"))

    assert [enrollments(), enrollments()] == [1, 1]
    api.node("builder")
    assert enrollments() == 3
    (state,) = relay_workspace.connection.home.glob("workspaces/*.json")
    assert state.stat().st_mode & 0o077 == state.parent.stat().st_mode & 0o077 == 0
    assert relay_workspace.api_key not in state.read_text()
    state.write_text("{")
    with pytest.raises(ConfigurationError, match=f"{state.name} is damaged"):
        relay_workspace.serve(node)
    assert state.read_text() == "{"


async def test_a_given_token_joins_its_node_under_the_name_it_has(relay_workspace, api, monkeypatch):
    enrolled, warnings = api.node("existing"), []
    enrolled.provider("spawn:claude", provider="broker", tags=["gpu"])
    monkeypatch.setenv("RELAY_BASE_URL", relay_workspace.url)
    monkeypatch.setenv("RELAY_NODE_TOKEN", enrolled.token)
    node = define_node(name="tools", capabilities={"who": lambda ctx: ctx.node.name}, triggers=[on_message("who")])
    async with start_serve_node(node, warn=warnings.append), Workspace(relay_workspace.connection) as workspace:
        assert (await workspace.invoke("who")).output == "existing"
        (entry,) = await workspace.nodes()
    assert ([provider.name for provider in entry.providers], entry.tags) == (["broker", "tools"], ["gpu"])
    assert warnings == ["Fleet trigger sync skipped: it needs the key of the node's workspace, in RELAY_WORKSPACE_KEY"]
    with pytest.raises(ConfigurationError, match="belongs to"):
        await serve_node(node, Connection(node_id="node_other"))


def test_credentials_from_the_environment_are_not_mixed_or_sent_elsewhere(monkeypatch):
    def credentials(connection):
        settings = connection.resolve()
        return settings.url, settings.api_key, settings.node_token

    assert credentials(Connection()) == ("http://127.0.0.1:8787", None, None)
    for name, value in {
        "BASE_URL": "https://relay.example/",
        "WORKSPACE_KEY": "rk_live_a\r\n",
        "NODE_TOKEN": "nt_live_a",
    }.items():
        monkeypatch.setenv(f"RELAY_{name}", value)
    assert (
        credentials(Connection())
        == credentials(Connection("wss://relay.example"))
        == ("https://relay.example", "rk_live_a", "nt_live_a")
    )
    assert credentials(Connection("http://localhost:1")) == ("http://localhost:1", None, None)
    assert credentials(Connection(api_key="rk_live_b")) == ("https://relay.example", "rk_live_b", None)
    assert "live" not in repr([Connection(api_key="rk_live_b"), Connection().resolve()])


@pytest.mark.parametrize(
    "url", ["localhost:8787", "ftp://host", "http://", "http://host:port", "http://user:hush@host"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(ConfigurationError, match="is not a broker's URL") as refused:
        Connection(url).resolve()
    assert "hush" not in str(refused.value)


def test_loopback_traffic_ignores_proxy_variables(relay_workspace, proxy, node, gate, monkeypatch):
    proxy.refusing = True
    for name in ("http_proxy", "https_proxy", "all_proxy", "ws_proxy"):
        monkeypatch.setenv(name, proxy.url)
    monkeypatch.setenv("no_proxy", "")
    gate.release.set()
    relay_workspace.serve(node)
    assert (relay_workspace.invoke("run").output, proxy.refused) == (1, 0)


def test_a_node_that_restarts_before_its_old_socket_is_noticed_gone_gets_in(relay_workspace, api):
    node = api.node("builder")
    old = node.provider("run", provider="builder")
    relay_workspace.connection = Connection(relay_workspace.url, node_token=node.token)
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(relay_workspace.serve, define_node(name="builder", capabilities={"run": lambda: 1}))
        relay_workspace.wait_until(lambda: relay_workspace.journal.entries(frame="error"))
        old.close()
        serving.result()
    assert relay_workspace.invoke("run").output == 1
