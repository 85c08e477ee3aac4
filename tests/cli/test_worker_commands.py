"""Workers from the command line and from an MCP client, on a node that `agent-relay node up` serves."""

import json
import signal

import pytest
from mcp import Client, StdioServerParameters

from support import eventually, processes_in, subset
from support.programs import BIN

CONFIG = """
from relay_sdk.fleet import define_node, persona_spawn, spawn

node = define_node(
    name="builder",
    capabilities={{
        "add": lambda input: input["a"] + input["b"],
        "spawn:scripted": spawn("scripted"),
        "spawn:slow": spawn("scripted", env={{"SCRIPTED_AGENT_START": "!slow 2"}}),
        "spawn:codex": spawn("codex"),
        "spawn:persona": persona_spawn(),
    }},
    repo_paths={{"acme/api": {folder!r}}},
)
"""
PERSONA = {
    "id": "reviewer",
    "intent": "review",
    "description": "Reviews \x1b[31mcode",
    "harness": "scripted",
    "model": "small",
    "systemPrompt": "Review $AREA.",
    "inputs": {"AREA": {"description": "What to review"}},
    "env": {"TOKEN": "$HOME"},
}


@pytest.fixture
def personas(shell):
    personas = shell.project / ".agentworkforce/workforce/personas"
    personas.mkdir(parents=True)
    (personas / "reviewer.json").write_text(json.dumps(PERSONA))
    return personas


@pytest.fixture
def node(shell, relay_workspace, folder, personas):
    shell.env |= relay_workspace.env
    (shell.project / "agent-relay.py").write_text(CONFIG.format(folder=str(folder)))
    node = shell.start("agent-relay", "node", "up", "--log-level", "debug")
    node.prints("Serving builder")
    return node


def test_spawn_talk_list_and_release(shell, node, relay_workspace, folder, wire):
    def fleet(*arguments, **options):
        return shell.run("agent-relay", "fleet", *arguments, **options).stdout

    said = fleet("spawn", "scripted", "--name", "w1", "--repo", "acme/api", "--task", "!write made.txt x")
    assert said == "w1 is ready on builder (scripted, standard)\n"
    assert relay_workspace.wait_for_message("#general").text == "written"
    assert (folder / "made.txt").exists()
    fleet("post", "@w1", "hello")
    eventually(lambda: fleet("messages", "@w1").endswith("w1: echo: hello\n"))
    spawned = json.loads(fleet("spawn", "--persona", "reviewer", "--name", "w2", "--input", "AREA=a=b", "--json"))
    subset(spawned, ready=True, persona="reviewer")
    rows = [line.split()[:5] for line in fleet("agents").splitlines()[1:]]
    assert rows == [["w1", "builder", "online", "scripted", "-"], ["w2", "builder", "online", "scripted", "reviewer"]]
    assert fleet("release", "w1") == "Released w1\n"
    assert processes_in(folder) == []
    assert [agent["name"] for agent in json.loads(fleet("agents", "--json"))["agents"]] == ["w2"]
    assert node.end(signal.SIGTERM) == 0
    assert processes_in(shell.project) == []
    assert str(folder) not in "".join([*wire.received, *wire.sent, node.stdout, node.stderr])


def test_failed_unconfirmed_and_unverified_are_told_apart(shell, node):
    spawn = ["agent-relay", "fleet", "spawn", "--name", "w1"]
    subset(shell.json(*spawn, "codex", status=1), ready=False, readiness="failed", cause="runtime_missing")
    assert "unmapped_repo" in shell.run(*spawn, "scripted", "--repo", "acme/web", status=1).stderr
    assert "either a harness or a persona" in shell.run(*spawn, status=2).stderr
    unconfirmed = shell.json(*spawn, "slow", "--timeout", "0.1", status=4)
    assert unconfirmed["readiness"] == "unconfirmed"
    assert shell.json("agent-relay", "fleet", "spawn-status", unconfirmed["invocation_id"])["ready"] is True
    said = shell.run(*spawn[:3], "scripted", "--name", "w2", "--no-confirm").stdout
    assert said.startswith("Unverified: ")
    assert shell.run(*said.partition("To find out: ")[2].split()).stdout.startswith("w2 is ready")


def test_a_node_that_was_killed_clears_up_and_takes_its_workers_name_again(shell, node, relay_workspace, folder):
    relay_workspace.spawn("scripted", name="w1", repo="acme/api")
    (left,) = relay_workspace.connection.home.glob("workers/*")
    node.end(signal.SIGKILL)
    eventually(lambda: not processes_in(folder))
    relay_workspace.set_timers(provider_attach=0.01)
    shell.start("agent-relay", "node", "up").prints("Serving builder")
    eventually(lambda: not left.exists())
    assert relay_workspace.spawn("scripted", name="w1").ready


def test_persona_list_and_show(shell, personas):
    (personas / "broken.json").write_text("{")
    listed = shell.run("agent-relay", "persona", "list")
    assert listed.stdout.splitlines()[1].split() == ["reviewer", "scripted", "small", "cwd", "Reviews", "\\x1b[31mcode"]
    assert f"[{personas / 'broken.json'}]" in listed.stderr
    assert shell.json("agent-relay", "persona", "show", "reviewer") == PERSONA | {"source": "cwd"}
    assert (
        "systemPrompt: Review $AREA." in shell.run("agent-relay", "persona", "show", personas / "reviewer.json").stdout
    )
    assert "it is not JSON" in shell.run("agent-relay", "persona", "show", "broken", status=2).stderr
    assert "There are reviewer" in shell.run("agent-relay", "persona", "show", "absent", status=2).stderr


async def test_a_real_mcp_client_spawns_by_cli_and_by_persona(shell, node, relay_workspace):
    async with Client(StdioServerParameters(command=str(BIN / "agent-relay"), args=["mcp"], env=shell.env)) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else result.structured_content

        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert {"cli", "persona"} < tools["spawn"].input_schema["properties"].keys()
        assert (await call("query_nodes", capability="spawn:persona"))["nodes"][0]["repo_keys"] == ["acme/api"]
        by_cli = await call("spawn", name="w1", cli="scripted", task="hello", channel="ops", role="dev")
        subset(by_cli["worker"], name="w1", spawned=True, ready=True)
        by_persona = await call("spawn", name="w2", persona="reviewer", inputs={"AREA": "docs"}, target_node="builder")
        subset(by_persona["worker"], name="w2", ready=True, persona="reviewer")
        assert await call("confirm_spawn", invocation_id=by_cli["worker"]["invocation_id"]) == by_cli

        await call("post_message", channel="#ops", text="again")
        eventually(lambda: len(relay_workspace.messages("#ops")) == 3)
        assert (await call("read_messages", channel="ops", limit=1))["messages"][0]["text"] == "echo: again"
        assert (await call("invoke_action", action="add", input={"a": 1, "b": 2}))["invocation"]["output"] == 3
        assert await call("release", name="w1") == {"released": "w1"}

        assert (
            await call("spawn", name="x", cli="scripted", persona="reviewer") == "Give exactly one of cli and persona"
        )
        assert "has its own model" in await call("spawn", name="x", persona="reviewer", model="large")
        assert (await call("spawn", name="x", cli="codex")).startswith("spawn_failed: ")
        assert await call("spawn", cli="codex") == "name: Field required"
