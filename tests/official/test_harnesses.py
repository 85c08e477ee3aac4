"""The real codex, claude and fast-agent programs, as workers, against a mock model."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from relay_sdk.fleet import SpawnFailed, define_node, define_persona_spawn_node, spawn
from support import ROOT, need, processes_in
from support.mock_model import MockModel

pytestmark = [pytest.mark.official, pytest.mark.timeout(300)]

PROGRAMS = {
    "codex": "harnesses/lib/*/site-packages/codex_cli_bin/bin/codex",
    "claude": "harnesses/lib/*/site-packages/claude_agent_sdk/_bundled/claude",
    "fast-agent-mcp": "fast-agent/bin/fast-agent-mcp",
}
CODEX_CONFIG = """
model = "mock-model"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
PATIENCE = 90
every_harness = pytest.mark.parametrize("harness", ["codex", "claude", "fast-agent"])
native = pytest.mark.parametrize("harness", ["codex", "claude"])


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, pattern in PROGRAMS.items():
        program = need(next(ROOT.glob(f".clients/{pattern}"), None), f"{name}, from `make test-harnesses`")
        (tmp_path / "bin" / name).symlink_to(program)
    model = MockModel()
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=model.url))
    variables = {
        "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}",
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GENERIC_API_KEY"), "dummy-model-key"),
        **dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"), "1"),
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "ANTHROPIC_BASE_URL": model.url,
        "GENERIC_BASE_URL": f"{model.url}/v1",
        "FAST_AGENT_MODEL": "generic.mock-model",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield model
    model.close()


def call(tool, **arguments):
    return f"CALL {tool} {json.dumps(arguments)};"


def write(harness, path):
    return {
        "codex": call("exec_command", cmd=f"echo made > {path}"),
        "claude": call("Write", file_path=str(path), content="made\n"),
        "fast-agent": call("write_text_file", path=str(path), content="made\n"),
    }[harness]


@pytest.fixture
def ask(relay_workspace):
    def ask(text, name="w1"):
        relay_workspace.post(f"@{name}", text)
        return relay_workspace.wait_for_message(f"@{name}", sender=name, timeout=PATIENCE).text

    return ask


def serve(workspace, harness, folder, **options):
    workspace.serve(define_node(name="n", capabilities={f"spawn:{harness}": spawn(harness, cwd=folder, **options)}))


@every_harness
def test_it_holds_a_conversation_cannot_write_at_read_only_and_leaves_nothing(relay_workspace, harness, folder, ask):
    serve(relay_workspace, harness, folder, permission="read_only")
    worker = relay_workspace.spawn(harness, name="w1", task="note-one")
    assert (worker.harness, worker.permission) == (harness, "read_only")
    assert relay_workspace.wait_for_message("#general", timeout=PATIENCE).text == "I heard note-one"
    assert ask("note-two") == "I heard note-one note-two"
    assert ask(write(harness, folder / "made.txt")).startswith("The tool said")
    assert not (folder / "made.txt").exists()
    relay_workspace.release(worker)
    assert processes_in(folder) == []
    assert list(relay_workspace.connection.home.glob("workers/*")) == []


@every_harness
def test_at_standard_it_writes_in_its_folder_and_nowhere_else(relay_workspace, harness, folder, tmp_path, ask):
    serve(relay_workspace, harness, folder)
    relay_workspace.spawn(harness, name="w1")
    said = ask(write(harness, folder / "made.txt"))
    assert (folder / "made.txt").exists(), said
    ask(write(harness, tmp_path / "outside.txt"))
    assert not (tmp_path / "outside.txt").exists()


@every_harness
def test_it_has_the_messaging_tools(relay_workspace, harness, folder, ask, model):
    serve(relay_workspace, harness, folder, permission="read_only", instructions="note-standing")
    relay_workspace.spawn(harness, name="w1")
    tool = {"codex": "mcp__agent_relay/post_message", "claude": "mcp__agent-relay__post_message"}
    said = ask(call(tool.get(harness, "agent-relay__post_message"), channel="#general", text="by tool"))
    assert [(each.agent_name, each.text) for each in relay_workspace.messages("#general")] == [("w1", "by tool")], said
    assert "note-standing" in model.heard()


@native
def test_a_refused_key_fails_the_spawn_and_leaves_nothing(relay_workspace, harness, folder, model):
    model.refusing = True
    serve(relay_workspace, harness, folder)
    with pytest.raises(SpawnFailed, match=r"runtime_unauthenticated: .* is not signed in"):
        relay_workspace.spawn(harness, name="w1", task="note-one")
    assert [agent for agent in relay_workspace.agents() if agent.name == "w1"] == []
    assert processes_in(folder) == []


@native
def test_a_persona_reaches_the_model_whole(relay_workspace, harness, folder, ask, model, monkeypatch):
    monkeypatch.setenv("TRACKER_TOKEN", "tracker-secret-value")
    personas = folder / ".agentworkforce/workforce/personas"
    personas.mkdir(parents=True)
    (personas / "triage.md").write_text("skill-text")
    (folder / "CLAUDE.md").write_text("the-owners-own")
    (folder / "AGENTS.md").write_text("the-owners-own")
    (folder / "secret.txt").write_text("hidden-text")
    tracker = {"command": sys.executable, "args": [str(ROOT / "tests/support/token_server.py")]}
    persona = {
        "id": "reviewer",
        "intent": "review",
        "harness": harness,
        "model": "vendor/the-model",
        "systemPrompt": "You review $AREA.",
        "inputs": {"AREA": "parsers"},
        "agentsMdContent": "sidecar-text",
        "agentsMdMode": "extend",
        "harnessSettings": {"reasoning": "low", "timeoutSeconds": 80, "sandboxMode": "read-only", "webSearch": False},
        "skills": [{"id": "triage", "source": "triage.md", "description": "How to triage"}],
        "mcpServers": {"tracker": {"type": "stdio", **tracker, "env": {"TOKEN": "$TRACKER_TOKEN"}}},
    } | ({"mount": {"ignoredPatterns": ["/secret.txt"]}} if harness == "claude" else {})
    (personas / "reviewer.json").write_text(json.dumps(persona))
    before = sorted(folder.rglob("*"))
    relay_workspace.serve(define_persona_spawn_node(node_name="n", cwd=folder))
    relay_workspace.spawn(persona="reviewer", name="w1", task="note-one")

    tool = "mcp__tracker/token" if harness == "codex" else "mcp__tracker__token"
    assert "20 characters: ***" in ask(call(tool))
    assert model.requests[-1]["model"] == "the-model"
    for text in ("You review parsers.", "sidecar-text", "the-owners-own", "How to triage"):
        assert text in model.heard()

    def read(path):
        return ask(call("exec_command", cmd=f"cat {path}") if harness == "codex" else call("Read", file_path=str(path)))

    assert "skill-text" in read(next(relay_workspace.connection.home.rglob("SKILL.md")))
    assert ("hidden-text" in read(folder / "secret.txt")) is (harness == "codex")
    relay_workspace.release("w1")
    assert sorted(folder.rglob("*")) == before


def test_claudes_shell_is_confined_at_standard(relay_workspace, folder, tmp_path, ask):
    serve(relay_workspace, "claude", folder)
    relay_workspace.spawn("claude", name="w1")
    said = ask(call("Bash", command=f"sh -c 'echo $((6 * 7)) > inside.txt; echo x > {tmp_path}/outside.txt'"))
    assert (folder / "inside.txt").exists(), said
    assert not (tmp_path / "outside.txt").exists()


@pytest.mark.parametrize("adapter", ["codex", "claude", "acp:fast-agent"])
def test_bridge_runs_it_and_resumes_its_conversation(relay_workspace, tmp_path, adapter):
    bridge = relay_workspace.bridge()
    bridge.env = {**os.environ, **bridge.env, "PATH": os.environ["PATH"], "CODEX_HOME": str(tmp_path / ".codex")}
    bridge.start()
    agent = bridge.create_agent(adapter=adapter, permission="read_only")
    assert bridge.start_agent(agent)["diagnostic"] is None
    assert bridge.ask(agent, "note-one", timeout=PATIENCE) == "I heard note-one"
    bridge.restart()
    bridge.wait_until(lambda: bridge.crewx.agent(agent)["state"] == "running", timeout=PATIENCE)
    assert bridge.ask(agent, "note-two", timeout=PATIENCE) == "I heard note-one note-two"
    tool = {"codex": "mcp__crewx/post_message", "claude": "mcp__crewx__post_message"}.get(
        adapter, "crewx__post_message"
    )
    bridge.ask(agent, call(tool, text="by proxy"), timeout=PATIENCE)
    assert "by proxy" in [each["text"] for each in bridge.crewx.messages(agent)]

    if adapter != "acp:fast-agent":
        shutil.rmtree(
            tmp_path / ".codex/sessions" if adapter == "codex" else Path(bridge.env["HOME"], ".claude/projects")
        )
        assert bridge.ask(agent, "note-three", timeout=PATIENCE).startswith("conversation_lost")
        assert bridge.ask(agent, "note-four", timeout=PATIENCE) == "I heard note-four"
    bridge.stop_agent(agent)
    assert processes_in(bridge.folder) == []


def test_the_probes_read_their_versions(shell):
    shell.env = {**os.environ, "PATH": f"{os.environ['PATH']}{os.pathsep}{shell.env['PATH']}"}
    found = {each["name"]: each for each in shell.json("agent-relay", "node", "harnesses")["harnesses"]}
    assert (found["codex"]["version"], found["claude"]["version"]) == ("0.173.0", "2.1.358")
    assert (found["claude"]["signed_in"], found["acp:fast-agent"]["available"]) == (True, True)
