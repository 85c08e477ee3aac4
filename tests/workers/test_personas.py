"""Persona files: how they are found and combined, and what a worker gets from one."""

import json
import os

import pytest

from relay_sdk.fleet import DefinitionError, SpawnFailed, define_persona_spawn_node
from relay_sdk.harness import HarnessError, McpCommand, McpUrl, check_launch
from relay_sdk.personas import PersonaError, Registry, prepare
from support import processes_in, subset

PROJECT = ".agentworkforce/workforce/personas"
REVIEWER = {
    "id": "reviewer",
    "intent": "review",
    "description": "Reviews code",
    "harness": "scripted",
    "model": "vendor/small",
    "systemPrompt": "You review.",
    "harnessSettings": {"reasoning": "low", "timeoutSeconds": 60},
}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


@pytest.fixture
def resolve(folder):
    return lambda reference="reviewer": Registry([folder]).resolve(reference)


@pytest.fixture
def prepared(folder, resolve):
    def prepared(fields, **options):
        put(folder / PROJECT / "reviewer.json", REVIEWER | fields)
        result = prepare(resolve(), folder, **options)
        check_launch(result.launch)
        return result

    return prepared


def test_layers_are_searched_in_order(folder, tmp_path, resolve):
    home = tmp_path / ".agentworkforce/workforce"
    put(home / "config.json", {"personaDirs": ["~/team", "personas"]})
    layers = {
        "user:agents": home / "agents/r/persona.json",
        "user": home / "personas/any-name.json",
        "dir:1": tmp_path / "team/r.json",
        "cwd:agents": folder / ".agentworkforce/workforce/agents/r/persona.json",
        "cwd": folder / PROJECT / "r.json",
    }
    for source, path in layers.items():
        put(path, REVIEWER)
        assert (resolve().source, resolve(" review ").path) == (source, path)
    put(folder / "mine.json", {"id": "mine", "extends": "review", "model": "large"})
    subset(resolve("mine.json").persona.as_written(), id="mine", intent="review", model="large", harness="scripted")


def test_an_overlay_merges_field_by_field(folder, tmp_path, resolve):
    base = {
        "tags": ["b", "a"],
        "env": {"A": "1", "B": "1"},
        "inputs": {"AREA": "parsers"},
        "skills": [{"id": "s", "source": "s.md"}],
        "mcpServers": {"one": {"type": "stdio", "command": "x", "args": ["1"]}},
        "permissions": {"deny": ["Bash"], "mode": "acceptEdits"},
        "mount": {"ignoredPatterns": [".env"]},
        "claudeMdContent": "below",
        "memory": {"kept": True},
    }
    put(tmp_path / PROJECT / "base.json", REVIEWER | base)
    put(tmp_path / PROJECT / "s.md", b"the skill")
    put(folder / PROJECT / "above.md", "\ufeffcafé\r\n".encode())
    overlay = {
        "id": "reviewer",
        "tags": [" c", "c"],
        "env": {"B": "2"},
        "harnessSettings": {"reasoning": "high"},
        "mcpServers": {"one": {"type": "http", "url": "http://x"}},
        "permissions": {"deny": ["Edit", "Bash"]},
        "mount": {"ignoredPatterns": ["*.pem"]},
        "claudeMd": "above.md",
    }
    put(folder / PROJECT / "mine.json", overlay)
    assert resolve("review").persona.as_written() == REVIEWER | base | overlay | {
        "tags": ["c"],
        "env": {"A": "1", "B": "2"},
        "inputs": {"AREA": {"default": "parsers"}},
        "harnessSettings": {"reasoning": "high", "timeoutSeconds": 60},
        "permissions": {"deny": ["Bash", "Edit"], "mode": "acceptEdits"},
        "mount": {"ignoredPatterns": [".env", "*.pem"]},
        "claudeMdContent": "café\n",
    }
    assert prepare(resolve(), folder).sources[0].text == "the skill"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_any_other(folder, resolve, encoding):
    text = json.dumps(REVIEWER | {"systemPrompt": "Révise ✓"}, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    put(folder / PROJECT / "R.JSON", text.encode(encoding))
    assert resolve().persona.system_prompt == resolve(f"{PROJECT}/R.JSON").persona.system_prompt == "Révise ✓"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"id": "reviewer", "model": "m",}', ": line 1 column 3"),
        (b'{"skills": [{"id": "a"}, {"id": "b"}], "id": "reviewer",}', "it is not JSON"),
        ('{"id": "reviewer",}'.encode("utf-16"), "it is not JSON"),
        (b"{'id': 'reviewer'}", "it is not JSON"),
        (b"", "It may be meant to override 'reviewer'"),
        (b'{"id": "reviewer", "model": "a", "model": "b"}', "the key 'model' twice"),
        (b'{"id": "reviewer", "model": "caf\xe9"}', "not UTF-8"),
        (b'{"id": "reviewer", "x": ' + b"[" * 5000 + b"]" * 5000 + b"}", "depth exceeded"),
        ({"id": "reviewer", "harnessSettings": {"sandboxmode": "read-only"}}, "harnessSettings.sandboxmode"),
        ({"id": "reviewer", "permissions": {"deny": "Bash"}}, "permissions.deny"),
        ({"id": "reviewer", "mcpServers": {"a": {"command": "x"}}}, "mcpServers.a"),
        ({"id": "reviewer", "inputs": {"A": {"optional": True, "default": "x"}}}, "has no default"),
        ({"id": "reviewer", "inputs": {"lower": "x"}}, "inputs.lower"),
        ({"id": "reviewer", "claudeMd": "../outside.md"}, "with no .."),
        ({"id": "reviewer", "intent": "a", "extends": "b"}, "but not both"),
        ({"id": "reviewer", "harness_settings": {}}, "must be spelt `harnessSettings`"),
        ({"id": "reviewer", "tiers": {}}, "`tiers` is no longer read"),
        ({"id": "reviewer", "extends": "absent"}, "an overlay on 'absent'"),
        ({"id": "reviewer", "harnessSettings": {"dangerouslyBypassApprovalsAndSandbox": True}}, "cannot go with"),
    ],
)
def test_a_broken_override_is_an_error_and_not_a_way_to_the_persona_below(folder, tmp_path, resolve, content, words):
    put(tmp_path / PROJECT / "base.json", REVIEWER | {"harnessSettings": {"sandboxMode": "read-only"}})
    put(folder / PROJECT / "mine.json", content)
    put(folder / PROJECT / "other.json", REVIEWER | {"id": "other", "intent": "other"})
    for reference in ("reviewer", "review"):
        with pytest.raises(PersonaError, match=r"^mine\.json \(cwd\) cannot be used") as raised:
            resolve(reference)
        assert words in str(raised.value)
    assert resolve("other").persona.id == "other"


def test_two_files_with_one_id_are_ambiguous(folder, resolve):
    put(folder / PROJECT / "a.json", REVIEWER)
    put(folder / PROJECT / "b.json", REVIEWER)
    with pytest.raises(PersonaError, match=r"b\.json in the same layer also has the id"):
        resolve()


def test_inputs_come_from_the_caller_the_node_or_the_default(prepared, monkeypatch):
    monkeypatch.setenv("TEAM_NAME", "core")
    monkeypatch.setenv("AREA", "")
    inputs = {"AREA": "parsers", "TEAM": {"env": "TEAM_NAME"}, "NOTE": {"optional": True}, "PR": {}}
    fields = {"inputs": inputs, "systemPrompt": "<harness>: $AREA, ${TEAM}s, [$NOTE] $PR $PRICE $HOME"}
    launch = prepared(fields, inputs={"PR": "$AREA"}).launch
    assert launch.instructions == "scripted: parsers, cores, [] $AREA $PRICE $HOME"
    assert launch.env == {"AREA": "parsers", "TEAM_NAME": "core", "NOTE": "", "PR": "$AREA"}
    with pytest.raises(PersonaError, match="needs the input PR"):
        prepared(fields)
    with pytest.raises(PersonaError, match="has no input 'PATH'"):
        prepared(fields, inputs={"PATH": "."})


def test_references_are_resolved_on_the_node_but_never_to_its_own_keys(prepared, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "a-long-secret")
    monkeypatch.setenv("RELAY_WORKSPACE_KEY", "rk_live_1")
    headers = {"A": "Bearer ${API_TOKEN}", "B": "Bearer $API_TOKEN", "C": "$UNSET"}
    servers = {
        "web": {"type": "http", "url": "http://x", "headers": headers},
        "tool": {"type": "stdio", "command": "tool", "args": ["$API_TOKEN"]},
        "gone": {"type": "sse", "url": "${UNSET}/sse"},
    }
    result = prepared({"env": {"TOKEN": "$API_TOKEN", "KEY": "$RELAY_WORKSPACE_KEY"}, "mcpServers": servers})
    assert result.launch.env == {"TOKEN": "a-long-secret"}
    assert result.launch.mcp_servers == {
        "web": McpUrl("http", "http://x", {"A": "Bearer a-long-secret", "B": "Bearer $API_TOKEN"}),
        "tool": McpCommand("tool", ("a-long-secret",)),
    }
    assert [warning.split()[0] for warning in result.warnings] == [
        "env.KEY",
        "mcpServers.web.headers.C",
        "mcpServers.gone",
    ]


def test_a_caller_cannot_choose_a_servers_command_through_an_input(prepared):
    fields = {"inputs": {"TOOL": "safe"}, "mcpServers": {"tool": {"type": "stdio", "command": "$TOOL"}}}
    assert prepared(fields).launch.mcp_servers["tool"].command == "safe"
    with pytest.raises(PersonaError, match="A caller cannot set TOOL"):
        prepared(fields, inputs={"TOOL": "sh"})


BYPASS = {"harnessSettings": {"dangerouslyBypassApprovalsAndSandbox": True}}


@pytest.mark.parametrize(
    ("fields", "options", "level"),
    [
        ({}, {}, "standard"),
        ({}, {"max_permission": "full_access"}, "standard"),
        ({}, {"max_permission": "read_only"}, "read_only"),
        ({}, {"permission": "read_only"}, "read_only"),
        ({"harnessSettings": {"sandboxMode": "read-only"}}, {"permission": "standard"}, "read_only"),
        ({"permissions": {"mode": "plan"}} | BYPASS, {"max_permission": "full_access"}, "read_only"),
        (BYPASS, {"max_permission": "full_access"}, "full_access"),
        (BYPASS, {"permission": "standard"}, "standard"),
        (
            {"harnessSettings": {"dangerouslyBypassApprovalsAndSandbox": False}},
            dict.fromkeys(("permission", "max_permission"), "full_access"),
            "standard",
        ),
    ],
)
def test_the_strictest_level_that_anyone_states_holds(prepared, fields, options, level):
    assert prepared(fields, **options).launch.level == level


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (BYPASS, 'max_permission="full_access"'),
        ({"permissions": {"mode": "bypassPermissions"}}, 'max_permission="full_access"'),
        ({"harness": "codex", "permissions": {"deny": ["Bash"]}}, "Codex cannot enforce"),
        ({"harness": "opencode", "mount": {"ignoredPatterns": [".env"]}}, "OpenCode cannot enforce"),
        ({"harness": "claude", "mount": {"readonlyPatterns": ["*", "!docs/"]}}, "'!docs/' cannot be enforced"),
        ({"skills": [{"id": "s", "source": "scope/name"}]}, "allow_remote_skills=True"),
        ({"skills": [{"id": "s", "source": "--registry=x"}]}, "must be a .md file"),
        ({"harness": None, "model": None, "onEvent": "./run.ts"}, "it has no harness or model"),
        ({"harness": "clod"}, "There is no harness 'clod'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(prepared, fields, words):
    with pytest.raises((PersonaError, HarnessError)) as raised:
        prepared(fields)
    assert words in str(raised.value)


def test_claude_gets_the_rules_and_either_sidecar(prepared):
    rules = {"allow": ["Bash(git log:*)", "mcp__tracker__read"], "deny": ["WebFetch"]}
    mount = {"ignoredPatterns": ["/.env"], "readonlyPatterns": ["docs/"]}
    result = prepared({"harness": "claude", "permissions": rules, "mount": mount, "agentsMdContent": "The sidecar"})
    launch = result.launch
    assert (launch.model, launch.instructions) == ("small", "You review.\n\n---\n\nThe sidecar")
    assert launch.settings.deny == ("WebFetch", "Read(./.env)", "Edit(./.env)", "Edit(docs/)", "Bash")
    assert (launch.settings.allow, launch.settings.project_instructions) == (("mcp__tracker__read",), False)
    assert result.warnings == ["These allow rules would widen standard, and were left out: Bash(git log:*)"]


@pytest.fixture
def node(relay_workspace, folder):
    def node(fields=(), **options):
        put(folder / PROJECT / "reviewer.json", REVIEWER | dict(fields))
        relay_workspace.serve(define_persona_spawn_node(node_name="n", cwd=folder, **options))

    return node


def test_a_persona_becomes_a_worker_and_the_project_is_left_as_it_was(
    relay_workspace, node, folder, ask, wire, monkeypatch
):
    monkeypatch.setenv("TRACKER_TOKEN", "a-long-secret")
    put(folder / "skills/triage/SKILL.md", b"How to triage")
    put(folder / "AGENTS.md", b"The owner's own")
    skills = [{"id": "triage", "source": "skills/triage/SKILL.md"}, {"id": "lost", "source": "lost.md"}]
    servers = {"tracker": {"type": "stdio", "command": "true", "env": {"T": "$TRACKER_TOKEN"}}}
    node(
        {
            "systemPrompt": "Review $PR.",
            "inputs": {"PR": {}},
            "skills": skills,
            "mcpServers": servers,
            "agentsMdContent": "Be kind.",
        }
    )
    before = {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    worker = relay_workspace.spawn(persona="review", name="w1", inputs={"PR": "#7"}, task="go")
    subset(worker.model_dump(), ready=True, persona="reviewer", source="cwd", harness="scripted", model="vendor/small")
    assert worker.warnings == ["The skill 'lost' was left out: its file was not found"]
    assert relay_workspace.wait_for_message("#general").text == "echo: go"
    setup = json.loads(ask("!setup"))
    assert (setup["model"], setup["mcp_servers"]) == ("vendor/small", ["tracker", "agent-relay"])
    assert setup["instructions"].startswith("Review #7.\n\n---\n\nBe kind.\n\nYou have these skills.")
    (skill,) = relay_workspace.connection.home.rglob("SKILL.md")
    assert skill.read_text() == "How to triage"
    relay_workspace.release(worker)
    assert (skill.exists(), processes_in(folder)) == (False, [])
    assert {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")} == before
    assert not any(text in frame for frame in wire.received for text in ("a-long-secret", str(folder), "Be kind"))


def test_a_caller_cannot_step_inside_what_is_denied(relay_workspace, node, folder, tmp_path):
    (folder / "secrets").mkdir()
    node({"harness": "claude", "mount": {"ignoredPatterns": ["/secrets/**"]}})
    for cwd, cause in (("secrets", "not_allowed"), ("a" * 300, "start_failed")):
        with pytest.raises(SpawnFailed) as raised:
            relay_workspace.spawn(persona="reviewer", name="w1", cwd=cwd)
        assert (raised.value.cause, str(tmp_path) in str(raised.value)) == (cause, False)


def test_a_repository_has_its_own_personas_and_the_nodes(relay_workspace, node, tmp_path, ask):
    put(tmp_path / "api" / PROJECT / "local.json", {"id": "local", "extends": "reviewer", "model": "local-model"})
    (tmp_path / "api/src").mkdir()
    node(repo_paths={"acme/api": tmp_path / "api"})
    output = relay_workspace.invoke(
        "spawn:persona", {"name": "w1", "persona": "local", "repo": "acme/api", "worker_cwd": "src"}
    ).output
    assert (output["model"], ask("!write made.txt x"), (tmp_path / "api/src/made.txt").exists()) == (
        "local-model",
        "written",
        True,
    )


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("absent", "unknown_persona"),
        ("reviewer@2", "invalid_reference"),
        ("absent.json", "invalid_reference"),
        ("../outside.json", "not_allowed"),
        ("link.json", "not_allowed"),
        ("broken", "invalid_persona"),
        ("fifo.json", "invalid_persona"),
    ],
)
def test_a_bad_reference_names_its_cause_and_no_path(relay_workspace, node, folder, tmp_path, reference, cause):
    (folder / "link.json").symlink_to(put(tmp_path / "outside.json", REVIEWER))
    put(folder / PROJECT / "broken.json", b"{")
    os.mkfifo(folder / "fifo.json")
    node(max_agents=1)
    with pytest.raises(SpawnFailed) as raised:
        relay_workspace.spawn(persona=reference, name="w1")
    assert (raised.value.cause, str(tmp_path) in str(raised.value)) == (cause, False)
    assert relay_workspace.spawn(persona=f"{PROJECT}/reviewer.json", name="w1").source == "path"


def test_remote_skills_are_installed_in_the_scratch_folder_and_a_failure_undoes_it(
    relay_workspace, node, fakes, tmp_path
):
    script = f"""#!/bin/sh
echo "$@" >> {tmp_path}/npx.log
case "$*" in *missing*) echo "404 in $PWD" >&2; exit 1;; esac
mkdir -p .agents/skills/x && echo text > .agents/skills/x/SKILL.md
"""
    put(tmp_path / "bin/npx", script.encode()).chmod(0o755)
    sources = ["@acme/lint", "https://github.com/acme/skills#docs", "https://github.com/acme/skills/tree/v1/all/test"]
    skills = [{"id": f"s{at}", "source": source} for at, source in enumerate(sources)]
    put(
        tmp_path / PROJECT / "b.json",
        REVIEWER | {"id": "b", "skills": [skills[0], {"id": "m", "source": "acme/missing"}]},
    )
    node({"skills": skills}, allow_remote_skills=True)
    with pytest.raises(SpawnFailed, match="skill_failed: The skill 'm' could not be installed: 404 in <scratch>"):
        relay_workspace.spawn(persona="b", name="w1")
    assert list(relay_workspace.connection.home.glob("workers/*")) == []
    relay_workspace.spawn(persona="reviewer", name="w1")
    assert (tmp_path / "npx.log").read_text().splitlines()[2:] == [
        "-y prpm install @acme/lint --as scripted",
        "-y skills add https://github.com/acme/skills --skill docs -y",
        "-y skills add https://github.com/acme/skills/tree/v1 --skill test -y",
    ]
    assert len(list(relay_workspace.connection.home.rglob("SKILL.md"))) == 3


@pytest.mark.parametrize("options", [{"max_permission": "all"}, {"persona_dirs": "a"}, {"registry": {}}])
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        define_persona_spawn_node(node_name="n", **options)
