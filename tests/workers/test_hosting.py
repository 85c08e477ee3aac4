"""A worker's life: turns, answers, acknowledgements, exits and lost links."""

import asyncio
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters

from relay_sdk.fleet import Connection, ServeOptions, Workspace, define_node, spawn, start_serve_node
from relay_sdk.fleet.tools import messaging_tools
from relay_sdk.harness.tools.loopback import serve_tools
from support import children, eventually, processes_in, subset


def pending(api, name="w1"):
    return api.get(f"/v1/agents/{name}")["pending_deliveries"]


def texts(workspace, channel="#general", sender="w1"):
    return [each.text for each in workspace.messages(channel) if each.agent_name == sender]


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


def test_each_message_is_answered_where_it_came_from_and_then_acknowledged(relay_workspace, serve, api, alice, bob):
    serve()
    relay_workspace.spawn("scripted", name="w1", task="the task", reply_to="alice")
    root = alice.say("in the channel")
    alice.post(f"/v1/messages/{root['id']}/replies", {"text": "in a thread"})
    direct = alice.post("/v1/dm", {"to": "w1", "text": "in private"})["conversation_id"]
    group = alice.post("/v1/dm/group", {"participants": ["w1", "bob"]})["id"]
    alice.post(f"/v1/dm/{group}/messages", {"text": "in a group"})
    eventually(lambda: not pending(api))

    def said(messages):
        return sorted(each["text"] for each in messages if each["agent_name"] == "w1")

    assert texts(relay_workspace) == ["echo: in the channel"]
    assert said(alice.get(f"/v1/messages/{root['id']}/replies")["replies"]) == ["echo: in a thread"]
    assert said(alice.get(f"/v1/dm/{direct}/messages")) == ["echo: in private", "echo: the task"]
    assert said(bob.get(f"/v1/dm/{group}/messages")) == ["echo: in a group"]


def test_messages_wait_their_turn_in_one_conversation(relay_workspace, serve, api, ask):
    serve()
    relay_workspace.spawn("scripted", name="w1", task="!slow 0.2 first", channels=["#ops"])
    for n in range(20):
        relay_workspace.post("#ops", f"m{n}")
    relay_workspace.post("#general", "not for it")
    assert ask("!history").splitlines() == ["history:", "!slow 0.2 first", *(f"m{n}" for n in range(20))]
    assert texts(relay_workspace, "#ops") == ["echo: first", *(f"echo: m{n}" for n in range(20))]


def test_workers_do_not_answer_each_other_for_ever(relay_workspace, serve, api):
    serve()
    relay_workspace.spawn("scripted", name="w1")
    relay_workspace.spawn("scripted", name="w2")

    def settled(count):
        return len(relay_workspace.messages("#general")) == count and not pending(api) and not pending(api, "w2")

    relay_workspace.post("#general", "hello")
    eventually(lambda: settled(3))
    relay_workspace.post("#general", "talk @w1 @w2")
    eventually(lambda: settled(3 + 1 + 2 * 6))
    relay_workspace.spawn("scripted", name="w3", task="ping", reply_to="w1")
    eventually(lambda: len([e for e in relay_workspace.journal.entries() if "/v1/dm" in e.get("path", "")]) == 6)
    eventually(lambda: not pending(api) and not pending(api, "w3"))
    assert len([e for e in relay_workspace.journal.entries() if "/v1/dm" in e.get("path", "")]) == 6


def test_many_workers_that_mention_each_other_take_few_turns(relay_workspace, serve, api):
    serve()
    names = [relay_workspace.spawn("scripted", name=f"w{n}").name for n in range(4)]
    relay_workspace.post("#general", " ".join(f"@{name}" for name in names))
    eventually(lambda: len(relay_workspace.messages("#general")) > 4 * 6 and not any(pending(api, n) for n in names))
    assert len(relay_workspace.messages("#general")) == 1 + 4 * 6


async def test_a_post_by_tool_is_masked_as_an_answer_is_and_ordinary_words_are_not(
    relay_workspace, serve, fakes, folder, ask
):
    serve(
        "openclaw",
        env={"OPENAI_API_KEY": "the-model-key", "GIT_AUTHOR_NAME": "Jane Austen"},
        repo_paths={"a/b": folder},
    )
    relay_workspace.spawn("openclaw", name="w1", task="hello", channels=["#ops"])
    async with Client(StdioServerParameters(**fakes()[-1]["config"]["mcp"]["servers"]["agent-relay"])) as tools:
        await tools.call_tool("post_message", {"channel": "general", "text": f"Jane Austen: the-model-key in {folder}"})
    assert texts(relay_workspace) == ["Jane Austen: *** in <a/b>"]


def test_a_failed_turn_is_reported_and_the_worker_goes_on(relay_workspace, serve, ask):
    serve(turn_timeout=3)  # the other two turns must finish within it
    relay_workspace.spawn("scripted", name="w1")
    assert ask("!fail no luck") == "I could not answer. turn_failed: Scripted agent (no model) failed: no luck"
    assert ask("!slow 100 x").startswith("I could not answer. turn_timeout")
    assert ask("hello") == "echo: hello"


def test_a_long_answer_is_posted_in_parts(relay_workspace, serve, api, fakes):
    serve("gemini")
    relay_workspace.spawn("gemini", name="w1")
    relay_workspace.post("#general", "big")
    eventually(lambda: not pending(api))
    assert "".join(texts(relay_workspace)) == "x" * 5 * 2**20


def test_an_answer_that_is_refused_is_kept_in_the_log(relay_workspace, serve, ask, caplog):
    serve()
    relay_workspace.spawn("scripted", name="w1", task="the task", reply_to="nobody")
    assert ask("hello") == "echo: hello"
    assert 'An answer from "w1" was refused' in caplog.text
    assert "echo: the task" in next(relay_workspace.connection.home.glob("logs/workers/w1-*.log")).read_text()


@pytest.mark.parametrize("when", ["in a turn", "idle"])
def test_an_exit_is_reported_and_frees_the_slot(relay_workspace, serve, folder, ask, wire, caplog, when):
    serve(max_agents=1)
    relay_workspace.spawn("scripted", name="w1")
    if when == "idle":
        children(os.getpid(), "scripted.py")[0].kill()
    else:
        assert "exited with status 7 before it had finished its turn" in ask("!exit 7")
    eventually(lambda: 'Worker "w1" exited' in caplog.text)
    assert eventually(lambda: [event["agent_name"] for event in wire.events if event["type"] == "agent.exited"]) == [
        "w1"
    ]
    assert relay_workspace.spawn("scripted", name="w1").ready


def test_a_release_stops_a_turn_and_all_that_it_started(relay_workspace, serve, api, folder, fakes, ask):
    serve("pi", permission="full_access")
    worker = relay_workspace.spawn("pi", name="w1")
    ask("daemon")
    eventually(lambda: ["sleep", "1000"] in processes_in(folder))
    relay_workspace.post("@w1", "hang")
    eventually(lambda: len(fakes()) == 3)
    relay_workspace.release(worker, delete_agent=True)
    assert processes_in(folder) == []
    assert api.refusal("GET", "/v1/agents/w1") == (404, "agent_not_found")
    eventually(lambda: relay_workspace.nodes()[0].active_agents == 0)


def test_a_worker_has_its_own_token_and_none_of_the_nodes(relay_workspace, serve, api, fakes, monkeypatch):
    monkeypatch.setenv("RELAY_WORKSPACE_KEY", relay_workspace.api_key)
    monkeypatch.setenv("BUILD_FLAVOUR", "debug")
    serve("gemini", inherit_env=["RELAY_*", "BUILD_*"])
    relay_workspace.spawn("gemini", name="w1")
    env = fakes()[0]["env"]
    assert api.with_token(env["RELAY_AGENT_TOKEN"]).get("/v1/agent")["name"] == env["RELAY_AGENT_NAME"] == "w1"
    assert (env["BUILD_FLAVOUR"], "rk_live_" in json.dumps(env), "nt_live_" in json.dumps(env)) == (
        "debug",
        False,
        False,
    )


def test_a_stopping_node_lets_a_turn_finish_and_takes_no_other(relay_workspace, serve, api, folder, fakes):
    node = serve("gemini", options={"grace_seconds": 20})
    relay_workspace.spawn("gemini", name="w1", task="gated")
    relay_workspace.post("#general", "too late")
    with ThreadPoolExecutor(1) as pool:
        stopping = pool.submit(node.stop)
        eventually(lambda: not relay_workspace.nodes()[0].handlers_live)
        (folder / "gate").touch()
        stopping.result()
    assert (texts(relay_workspace), len(pending(api))) == (["turn 1: 5 characters"], 1)
    assert [agent.node for agent in relay_workspace.agents() if agent.name == "w1"] == [None]


def test_a_worker_whose_agent_is_deleted_is_stopped(relay_workspace, serve, api, folder):
    serve(options={"heartbeat_seconds": 0.2})
    relay_workspace.spawn("scripted", name="w1")
    api.delete("/v1/agents/w1")
    eventually(lambda: not processes_in(folder))


@pytest.fixture
async def behind_proxy(relay_workspace, proxy, folder):
    capabilities = {"spawn:scripted": spawn("scripted", cwd=folder)}
    node = define_node(name="n", capabilities=capabilities, repo_paths={"acme/api": folder})
    options = ServeOptions(heartbeat_seconds=0.5, max_reconnect_seconds=0.1, grace_seconds=0.1)
    async with start_serve_node(node, Connection(proxy.url, relay_workspace.api_key), options=options) as running:
        yield running
    assert processes_in(folder) == []


async def test_after_a_dead_link_the_roster_has_the_worker_once_and_it_gets_what_it_missed(
    relay_workspace, behind_proxy, proxy, client, api
):
    await client.spawn("scripted", name="w1")
    proxy.freeze()
    await asyncio.gather(behind_proxy.connection_changed(), client.post("#general", "while away"))
    await until(lambda: texts(relay_workspace) and not pending(api))
    (node,) = relay_workspace.nodes()
    assert ([each.name for each in node.capabilities], node.repo_keys) == (["spawn:scripted"], ["acme/api"])
    assert [each["agent_name"] for each in api.get("/v1/nodes/n/agents")] == ["w1"]
    assert (api.get("/v1/agents/w1")["status"], texts(relay_workspace)) == ("online", ["echo: while away"])


async def test_an_answer_outlasts_an_outage_and_its_message_gets_one_turn(
    relay_workspace, behind_proxy, proxy, client, api, wire
):
    await client.spawn("scripted", name="w1")
    cuts = []

    def lose_the_first_answers_receipt(data):
        if b"echo: once" in data and not cuts:
            cuts.append(data)
            proxy.cut()
            return None
        return data

    proxy.to_client = lose_the_first_answers_receipt
    await client.post("#general", "once")
    await until(lambda: cuts and not pending(api))
    await client.post("#general", "!history")
    await until(lambda: not pending(api))
    assert texts(relay_workspace) == ["echo: once", "history:\nonce"]


@pytest.mark.parametrize("lost", [b'"action_name":"spawn"', b'"action":"spawn:relaylab.n"', b'"token":"at_live_'])
async def test_a_link_lost_during_a_spawn_makes_one_worker(relay_workspace, behind_proxy, proxy, client, folder, lost):
    cuts = []

    def cut_once(data):
        if lost in data and not cuts:
            cuts.append(data)
            return None
        return data

    proxy.to_client = cut_once
    assert (await client.spawn("scripted", name="w1", task="hello")).ready
    await until(lambda: texts(relay_workspace))
    assert (len(cuts), len(processes_in(folder)), texts(relay_workspace)) == (1, 1, ["echo: hello"])
    await until(lambda: all(each.finished for each in relay_workspace.invocations()))


async def test_the_messaging_tools_act_as_the_worker_and_only_for_it(relay_workspace, api, alice):
    connection = Connection(relay_workspace.url, agent_token=api.agent("w1").token)
    async with (
        Workspace(connection) as workspace,
        serve_tools(messaging_tools(workspace, lambda: {"hop": 1})) as server,
    ):
        assert server.command == sys.executable
        async with Client(StdioServerParameters(command=server.command, args=[*server.args], env=server.env)) as tools:
            assert "spawn" not in [tool.name for tool in (await tools.list_tools()).tools]
            await tools.call_tool("send_dm", {"to": "alice", "text": "hello"})
            root = alice.say("a question for @w1")
            inbox = (await tools.call_tool("check_inbox")).structured_content
            await tools.call_tool("reply_to_thread", {"message_id": inbox["mentions"][0]["id"], "text": "an answer"})
            subset(alice.get(f"/v1/messages/{root['id']}/replies")["replies"][0], agent_name="w1", metadata={"hop": 1})
            read = await tools.call_tool("read_messages", {"channel": "@alice"})
            assert [(each["agent_name"], each["text"]) for each in read.structured_content["messages"]] == [
                ("w1", "hello")
            ]
            refused = await tools.call_tool("post_message", {"channel": "absent", "text": "hello"})
            assert (refused.is_error, "channel_not_found" in refused.content[0].text) == (True, True)
            listed = (await tools.call_tool("list_agents")).structured_content["agents"]
            assert listed.keys() == {"alice", "w1"}
        with socket.create_connection(("127.0.0.1", int(server.args[-1]))) as stranger:
            stranger.sendall(b"0" * 48)
            assert await asyncio.to_thread(stranger.recv, 100) == b""
