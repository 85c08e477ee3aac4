"""From a caller's request to a ready worker, or to an error that names the cause."""

import asyncio
import json
import logging

import pytest

from relay_sdk.fleet import (
    Connection,
    DefinitionError,
    McpCommand,
    SpawnFailed,
    SpawnUnconfirmed,
    UnverifiedSpawn,
    acp_command,
    define_node,
    on_message,
    spawn,
    start_serve_node,
)
from support import eventually, processes_in, subset

GATED = {"env": {"FAKE_START": "gate"}}


def workers(workspace):
    return {agent.name: agent.node for agent in workspace.agents() if agent.type == "agent"}


async def failure(spawning, kind=SpawnFailed):
    with pytest.raises(kind) as raised:
        await spawning
    return raised.value


def test_a_spawn_finishes_with_the_proof_that_the_broker_holds(relay_workspace, serve, api):
    serve(model="small")
    worker = relay_workspace.spawn("scripted", name="w1", task="hello", metadata={"role": "dev"})
    subset(worker.model_dump(), spawned=True, ready=True, name="w1", node="n", model="small", permission="standard")
    child = api.get(f"/v1/actions/spawn/invocations/{worker.invocation_id}")
    assert (child["status"], child["output"]["ready"], child["input"]["verify_ready"]) == ("completed", True, True)
    assert relay_workspace.wait_for_message("#general", sender="w1").text == "echo: hello"
    assert api.get("/v1/agents/w1")["metadata"]["role"] == "dev"
    assert [each.name for each in relay_workspace.nodes()[0].capabilities] == ["spawn:scripted"]
    eventually(lambda: relay_workspace.nodes()[0].active_agents == 1)


def test_the_official_ways_to_ask_work(relay_workspace, serve, alice, fakes):
    serve("gemini")
    ack = alice.post("/v1/agents/spawn", {"name": "w1", "cli": "gemini", "task": "hello", "channel": "ops"})
    subset(alice.get(f"/v1/actions/spawn/invocations/{ack['invocation_id']}", wait_ms=20_000)["output"], ready=True)
    assert relay_workspace.wait_for_message("#ops").text == "turn 1: 5 characters"
    assert relay_workspace.invoke("spawn:gemini", {"agent": "w2", "unknown": 1}, timeout=20).output["name"] == "w2"


@pytest.mark.parametrize(
    ("harness", "start", "cause", "words"),
    [
        ("codex", None, "runtime_missing", "Install @openai/codex"),
        ("gemini", "exit-3", "harness_exited", "status 3 before it was ready. It last printed: a bad flag"),
        ("openclaw", "exit-3", "harness_exited", "status 3 when asked for its version"),
        ("gemini", "signed-out", "runtime_unauthenticated", "Sign in to it"),
        ("openclaw", "signed-out", "runtime_unauthenticated", "Sign in to it"),
        ("gemini", "mute", "start_timeout", "had not started after 1 s"),
        ("pi", None, "start_timeout", "no answer from its model after 3 s"),
    ],
)
async def test_a_failed_start_names_its_cause_and_frees_the_name_and_the_slot(
    relay_workspace, client, folder, fakes, harness, start, cause, words
):
    seconds = 3 if harness == "pi" else 1 if "timeout" in cause else 60  # pi must first print its version within them
    options = {"env": {"FAKE_START": start or ""}, "start_timeout": seconds}
    broken = spawn(harness, cwd=folder, permission="read_only", **options)
    capabilities = {"spawn:broken": broken, "spawn:scripted": spawn("scripted")}
    relay_workspace.serve(define_node(name="n", capabilities=capabilities, max_agents=1))
    error = await failure(client.spawn("broken", name="w1", task="hang"))
    assert (error.cause, words in error.detail) == (cause, True), error
    assert (workers(relay_workspace), processes_in(folder)) == ({}, [])
    assert list(relay_workspace.connection.home.glob("workers/*")) == []
    assert (await client.spawn("scripted", name="w1")).ready


async def test_a_late_worker_is_unconfirmed_then_found_and_never_doubled(relay_workspace, serve, client, folder, fakes):
    serve("gemini", options={"spawn_confirmation_seconds": 2.5}, **GATED)  # it must be placed within them
    error = await failure(client.spawn("gemini", name="w1", task="hello"), SpawnUnconfirmed)
    assert relay_workspace.invocations(status="failed")[0].error.startswith(f"{error.code}: {error.invocation_id} ")
    assert error.code == "spawn_confirmation_interrupted"
    again = await failure(client.spawn("gemini", name="w1", task="hello"), SpawnUnconfirmed)
    still = await failure(client.confirm_spawn(error.invocation_id, timeout=0), SpawnUnconfirmed)
    assert again.invocation_id == still.invocation_id == error.invocation_id
    (folder / "gate").touch()
    parent = relay_workspace.invocations(status="failed")[0].invocation_id
    assert await client.confirm_spawn(error.invocation_id) == await client.confirm_spawn(parent)
    assert (await failure(client.spawn("gemini", name="w1", task="hello"))).cause == "spawn_agent_name_in_use"
    assert (len(fakes()), workers(relay_workspace)) == (1, {"w1": "n"})


async def test_a_caller_that_stops_waiting_can_come_back(serve, client, folder, fakes):
    serve("gemini", **GATED)
    error = await failure(client.spawn("gemini", name="w1", timeout=0.1), SpawnUnconfirmed)
    (folder / "gate").touch()
    assert (await client.confirm_spawn(error.invocation_id)).name == "w1"


async def test_stopping_the_node_interrupts_the_confirmation_and_the_child_says_why(serve, client, fakes):
    node = serve("gemini", **GATED)
    spawning = asyncio.create_task(client.spawn("gemini", name="w1"))
    await asyncio.to_thread(eventually, fakes)
    await asyncio.to_thread(node.stop)
    error = await failure(spawning, SpawnUnconfirmed)
    assert "node_stopped" in str(await failure(client.confirm_spawn(error.invocation_id)))


async def test_a_release_before_ready_fails_the_spawn(relay_workspace, serve, client, fakes):
    serve("gemini", **GATED)
    spawning = asyncio.create_task(client.spawn("gemini", name="w1"))
    await asyncio.to_thread(eventually, fakes)
    await client.release("w1")
    assert (await failure(spawning)).cause == "spawn_released_before_ready"
    assert workers(relay_workspace) == {}


async def test_an_unverified_spawn_proves_nothing(relay_workspace, serve, client, folder, fakes):
    serve("gemini", verify_ready=False, **GATED)
    output = relay_workspace.invoke("spawn:gemini", {"name": "w0"}).output
    assert output == {"placement": output["placement"], "ready": False, "readiness": "unverified"}
    placed = await client.spawn("gemini", name="w1", verify_ready=False)
    assert isinstance(placed, UnverifiedSpawn)
    with pytest.raises(TypeError, match="known to be ready"):
        await client.subscribe(placed, "#ops")
    await failure(client.spawn("gemini", name="w2", timeout=0.3), SpawnUnconfirmed)
    (folder / "gate").touch()
    await client.subscribe(await client.confirm_spawn(placed.invocation_id), "#ops")
    relay_workspace.post("#ops", "hello")
    assert relay_workspace.wait_for_message("#ops", sender="w1").text == "turn 1: 5 characters"
    assert (await client.spawn("gemini", name="w3")).ready


async def test_an_engine_with_no_status_reads_is_said_to_need_upgrading(relay_workspace, proxy, client, folder):
    proxy.to_server = lambda data: data.replace(
        b"GET /v1/actions/spawn/invocations/", b"GET /v1/actions/other/invocations/"
    )
    node = define_node(name="n", capabilities={"spawn:scripted": spawn("scripted", cwd=folder)})
    async with start_serve_node(node, Connection(proxy.url, relay_workspace.api_key)):
        error = await failure(client.spawn("scripted", name="w1"))
        assert "engine must support node-owned spawn status reads, so it needs upgrading" in str(error)
        assert (workers(relay_workspace), processes_in(folder)) == ({}, [])


async def test_spawns_spread_over_nodes_and_a_full_fleet_says_so(relay_workspace, serve, client):
    for name in "abc":
        serve(name=name, max_agents=1)
    spawns = (client.spawn("scripted", name=f"w{n}") for n in range(5))
    outcomes = await asyncio.gather(*spawns, return_exceptions=True)
    assert sorted(getattr(each, "node", None) or each.cause for each in outcomes) == [*"abc", "node_full", "node_full"]
    assert "node_full" in relay_workspace.invoke("spawn:scripted", {"name": "w9"}, node="a").error
    assert len(workers(relay_workspace)) == 3
    await client.release(next(name for name, node in workers(relay_workspace).items() if node == "b"))
    assert (await client.spawn("scripted", name="w9")).node == "b"


async def test_equal_requests_at_once_share_one_worker(serve, client, folder, fakes, relay_workspace):
    serve("gemini", **GATED)
    both = asyncio.gather(*(client.spawn("gemini", name="w1", task="hello") for _ in range(2)))
    await asyncio.to_thread(eventually, lambda: len(relay_workspace.invocations()) == 3 and fakes())
    assert (await failure(client.spawn("gemini", name="w1", task="other"))).cause == "spawn_agent_name_in_use"
    (folder / "gate").touch()
    first, second = await both
    assert (first == second, len(fakes())) == (True, 1)


async def test_a_name_is_taken_back_only_from_a_worker_that_has_gone(relay_workspace, serve, client, alice, ask):
    serve(name="a")
    serve(name="b")
    await client.spawn("scripted", name="w1", node="a")
    for name in ("w1", "alice"):
        assert (await failure(client.spawn("scripted", name=name, node="b"))).cause == "spawn_agent_name_in_use"
    assert ask("first") == "echo: first"
    await client.release("w1")
    await client.spawn("scripted", name="w1", node="b")
    assert ask("!history") == "history:"


async def test_a_repository_picks_the_node_and_the_checkout(relay_workspace, serve, client, folder, wire, caplog, ask):
    caplog.set_level(logging.DEBUG, "relay_sdk.fleet")
    (folder / "api/src").mkdir(parents=True)
    serve(name="other")
    node = serve(name="holder", repo_paths={"acme/api": folder / "api"})
    for n in range(3):
        assert (await client.spawn("scripted", name=f"w{n}", repo="acme/api", cwd="src")).node == "holder"
    assert ask("!write made.txt text") == "written"
    assert (folder / "api/src/made.txt").exists()
    assert str(folder) not in "".join(
        [*wire.received, *wire.sent, caplog.text, json.dumps(relay_workspace.journal.entries())]
    )
    assert ask(f"I am in {folder}/api/src") == "echo: I am in <acme/api>/src"

    assert (await failure(client.spawn("scripted", name="x", repo="acme/web"))).cause == "unmapped_repo"
    assert (
        "unmapped_repo"
        in relay_workspace.invoke("spawn:scripted", {"name": "x", "repo": "acme/api"}, node="other").error
    )
    assert (await failure(client.spawn("scripted", name="x", node="absent"))).cause == "node_not_found"
    assert (await failure(client.spawn("codex", name="x"))).cause == "capability_mismatch"
    node.stop()
    assert (await failure(client.spawn("scripted", name="x", repo="acme/api"))).cause == "node_offline"
    assert (await failure(client.spawn("scripted", name="x", node="holder"))).cause == "node_offline"


@pytest.mark.parametrize(
    ("input", "words"),
    [
        ({"args": ["--yolo"]}, "only the node's definition can set args"),
        ({"env": {"PATH": "."}}, "only the node's definition can set env"),
        ({"harness_config": {"command": "sh"}}, "can set harness_config"),
        ({"permission": "full_access"}, "allows at most standard"),
        ({"cwd": ".."}, "cwd must be inside"),
        ({"worker_cwd": "/etc"}, "cwd must be inside"),
        ({"cwd": "link"}, "cwd must be inside"),
        ({"cwd": ".git"}, "inside .git"),
        ({"cwd": "a" * 300}, "folder does not exist"),
        ({"permissions": "read_only"}, "there is no `permissions`"),
        ({"cwd": "absent"}, "folder does not exist"),
        ({"cwd": "a\0b"}, "invalid_input: cwd"),
        ({"model": "--flag"}, "is not a model"),
        ({"session_ref": "abc"}, "allow_resume=True"),
        ({"persona": "reviewer"}, "through spawn:persona"),
        ({"channels": ["No Good"]}, "lower-case letters"),
        ({"name": " "}, "invalid_input: name"),
        ({"name": "a\nb"}, "invalid_input: name"),
    ],
)
def test_a_caller_stays_within_the_definition(relay_workspace, serve, folder, input, words):
    (folder / "link").symlink_to(folder.parent)
    serve()
    assert words in relay_workspace.invoke("spawn:scripted", {"name": "w1", **input}).error
    assert workers(relay_workspace) == {}


def test_a_caller_can_lower_the_level_and_choose_a_model(relay_workspace, serve, ask):
    serve(instructions="Be brief.", allow_resume=True)
    relay_workspace.spawn("scripted", name="w1", permission="read_only", model="large")
    setup = json.loads(ask("!setup"))
    assert (setup["model"], setup["mcp_servers"]) == ("large", ["agent-relay"])
    assert setup["instructions"].startswith("Be brief.\n\nYou are w1, an agent")
    assert ask("!write a.txt text") == "refused"
    relay_workspace.spawn("scripted", name="w2", session_ref="earlier")
    assert json.loads(ask("!setup", "w2"))["instructions"].startswith("Be brief.")


async def test_a_harness_that_answers_only_at_the_end_is_not_cut_off_by_the_start_timeout(serve, client, fakes):
    serve("openclaw", start_timeout=3, turn_timeout=4, allow_resume=True)
    assert (await failure(client.spawn("openclaw", name="w1", task="hang"))).cause == "turn_timeout"
    assert (await failure(client.spawn("openclaw", name="w1", session_ref="earlier"))).cause == "invalid_setting"


async def test_two_nodes_that_take_back_one_name_make_one_worker(serve, client, relay_workspace):
    for name in "ab":
        serve(name=name)
    await client.release(await client.spawn("scripted", name="w1"))
    late = relay_workspace.faults.add("delay", method="DELETE", delay_ms=60_000, times=1)
    slow = asyncio.create_task(client.spawn("scripted", name="w1", node="a"))
    await asyncio.to_thread(eventually, lambda: relay_workspace.faults.hits(late))
    await client.spawn("scripted", name="w1", node="b")
    relay_workspace.faults.clear()
    assert ((await failure(slow)).cause, workers(relay_workspace)) == ("spawn_agent_name_in_use", {"w1": "b"})


async def test_a_name_that_cannot_be_looked_up_leaks_no_slot(serve, client):
    serve(max_agents=1)
    await client.release(await client.spawn("scripted", name="presence"))
    assert (await failure(client.spawn("scripted", name="presence"))).cause == "spawn_agent_name_in_use"
    assert (await client.spawn("scripted", name="w1")).ready


@pytest.mark.parametrize(
    ("harness", "options", "words"),
    [
        ("clod", {}, "There is no harness 'clod'"),
        ({"command": "claude"}, {}, "A harness is a name"),
        ("pi", {}, "Pi cannot be kept inside a folder"),
        ("claude", {"permission": "yolo"}, "one of read_only, standard, full_access"),
        ("claude", {"args": ["-x"]}, "no option 'args'"),
        ("claude", {"channels": "general"}, "channels is a list"),
        ("claude", {"env": {"A": 1}}, "env maps names to strings"),
        ("claude", {"mcp_servers": {"a": {"command": "x"}}}, "McpCommand"),
        ("pi", {"permission": "read_only", "mcp_servers": {"a": McpCommand("x")}}, "takes no MCP servers"),
        ("claude", {"turn_timeout": 0}, "above 0"),
    ],
)
def test_a_bad_definition_is_refused_at_once(harness, options, words):
    with pytest.raises(DefinitionError, match=words):
        spawn(harness, **options)


def test_any_handler_can_spawn(relay_workspace, folder, fakes, tmp_path):
    async def from_a_trigger(input, ctx):
        return await ctx.spawn_agent("scripted", name="w1", task=ctx.message.text, channels=["#ops"], cwd=folder)

    def from_a_thread(input, ctx):
        return (
            ctx.spawn_agent(acp_command([tmp_path / "bin/gemini"], name="mine"), name="w2", cwd=folder).result().harness
        )

    def failing(ctx):
        ctx.spawn_agent("codex", name="w3")

    capabilities = {"trigger": from_a_trigger, "thread": from_a_thread, "failing": failing}
    triggers = [on_message("trigger", channel="#ops", match="fix")]
    relay_workspace.serve(define_node(name="n", capabilities=capabilities, triggers=triggers))
    relay_workspace.post("#ops", "fix it")
    assert relay_workspace.wait_for_invocation("trigger").output["ready"] is True
    assert relay_workspace.wait_for_message("#ops", sender="w1").text == "echo: fix it"
    assert relay_workspace.invoke("thread").output == "mine"
    assert relay_workspace.invoke("failing").error.startswith("spawn_failed: runtime_missing: Codex is not installed")
    assert len(relay_workspace.invocations("trigger")) == 1  # the answer matches too, and fires nothing
