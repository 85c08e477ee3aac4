"""`Workspace`: calling nodes, with and without the emulator's extensions."""

import asyncio
import dataclasses
import threading

import pytest

from relay_sdk.fleet import (
    BrokerError,
    BrokerUnreachable,
    ConfigurationError,
    Connection,
    FleetError,
    InvocationFailed,
    InvocationTimeout,
    Workspace,
    action,
    define_node,
)


def node(name="builder", **capabilities):
    return define_node(name=name, capabilities=capabilities or {"who": lambda ctx: ctx.node.name})


@pytest.fixture
async def workspace(relay_workspace, proxy):
    async with Workspace(dataclasses.replace(relay_workspace.connection, url=proxy.url)) as workspace:
        yield workspace


def as_hosted(data):
    return data.replace(b"x-relay-lab-extensions", b"x-says-nothing-of-this")


def losing_once(marker, then=lambda data: data):
    lost = []

    def pass_on(data):
        if marker in data and not lost:
            return lost.append(data)
        return then(data)

    return pass_on


async def test_calls_are_spread_over_live_nodes_and_follow_when_one_stops(relay_workspace, workspace):
    first, _ = relay_workspace.serve(node("a")), relay_workspace.serve(node("b"))
    assert sorted([(await workspace.invoke("who")).output for _ in range(4)]) == ["a", "a", "b", "b"]
    assert (await workspace.invoke("who", node="a")).output == "a"
    first.stop(deregister=False)
    assert [(await workspace.invoke("who")).output for _ in range(3)] == ["b"] * 3
    with pytest.raises(BrokerError, match="handler_unavailable"):
        await workspace.invoke("who", node="a")


async def test_an_unknown_action_or_node_says_what_there_is(relay_workspace, workspace):
    with pytest.raises(BrokerError, match="No node is online"):
        await workspace.invoke("who")
    relay_workspace.serve(node())
    with pytest.raises(BrokerError, match=r"Nothing can run 'what'\. Live nodes offer who"):
        await workspace.invoke("what")
    with pytest.raises(BrokerError, match="node_not_found"):
        await workspace.invoke("who", node="..")
    with pytest.raises(FleetError, match="not sent: it holds NaN"):
        await workspace.invoke("who", {"x": float("nan")})


async def test_a_failure_raises_unless_check_is_off(relay_workspace, workspace):
    relay_workspace.serve(node(**{"a/b?c": lambda: 1 / 0}))
    with pytest.raises(InvocationFailed, match="ZeroDivisionError") as failed:
        await workspace.invoke("a/b?c")
    assert failed.value.invocation.error == (await workspace.invoke("a/b?c", check=False)).error


@pytest.mark.parametrize("hosted", [False, True])
async def test_a_timeout_leaves_an_invocation_to_wait_for(relay_workspace, workspace, proxy, hosted):
    release = threading.Event()
    relay_workspace.serve(node(slow=lambda: release.wait(20)))
    if hosted:
        proxy.to_client = as_hosted
    asked = []
    proxy.to_server = lambda data: asked.append(data) or data
    with pytest.raises(InvocationTimeout, match="still dispatched") as waiting:
        await workspace.invoke("slow", timeout=0.1)
    release.set()
    assert (await workspace.wait(waiting.value.invocation)).output is True
    assert (b"wait_ms" in b"".join(asked)) != hosted


async def test_a_queueing_action_runs_when_its_node_returns(relay_workspace, workspace):
    definition = node(who=action(lambda: "back", queue=True))
    relay_workspace.serve(definition).stop(deregister=False)
    queued = await workspace.invoke("who", wait=False)
    relay_workspace.serve(definition)
    assert (queued.status, (await workspace.wait(queued)).output) == ("pending", "back")


async def test_a_lost_answer_is_asked_for_again_and_the_work_runs_once(relay_workspace, workspace, proxy):
    runs = []
    relay_workspace.serve(node(count=lambda: runs.append(1) or len(runs)))
    proxy.to_client = losing_once(b'"invocation_id"')
    assert ((await workspace.invoke("count")).output, runs) == (1, [1])
    proxy.to_client = losing_once(b'"text":"once"')
    await workspace.post("#general", "once")
    assert [message.text for message in await workspace.messages("#general")] == ["once"]
    assert [(await workspace.invoke("count", idempotency_key="mine")).output for _ in "ab"] == [2, 2]


async def test_an_invoke_is_not_repeated_where_its_key_would_be_ignored(relay_workspace, workspace, proxy):
    relay_workspace.serve(node())
    proxy.to_client = losing_once(b'"invocation_id"', as_hosted)
    with pytest.raises(BrokerUnreachable, match="It may have taken effect"):
        await workspace.invoke("who")
    with pytest.raises(FleetError, match="ignores idempotency keys"):
        await workspace.invoke("who", idempotency_key="mine")
    assert len(relay_workspace.invocations()) == 1


async def test_one_caller_is_registered_and_replaced_only_if_it_is_deleted(relay_workspace, api):
    async def post(text):
        async with Workspace(relay_workspace.connection) as workspace:
            return (await workspace.post("#general", text)).agent_name

    (name,) = set(await asyncio.gather(*(post(str(n)) for n in range(4))))
    api.delete(f"/v1/agents/{name}")
    assert [await post("again")] == [agent["name"] for agent in api.get("/v1/agents")]


async def test_a_missing_channel_is_made_only_on_request(workspace):
    with pytest.raises(BrokerError, match="channel_not_found"):
        await workspace.post("#deploys", "x")
    assert (await workspace.post("#deploys", "x", create=True)).channel_name == "deploys"


async def test_no_key_and_no_broker_are_told_apart(relay_workspace, proxy):
    async with Workspace(Connection(proxy.url)) as workspace:
        with pytest.raises(ConfigurationError, match="No workspace key"):
            await workspace.nodes()
    proxy.refusing = True
    async with Workspace(Connection(proxy.url, "rk_live_0")) as workspace:
        with pytest.raises(BrokerUnreachable):
            await workspace.nodes()
    assert proxy.refused == 1
