"""Each driver against a child process: fakes of pi, openclaw and gemini, and the scripted agent."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import pytest

from relay_sdk.harness import (
    CATALOG,
    HarnessError,
    Launch,
    McpCommand,
    Redactor,
    RunLog,
    acp_command,
    find_harness,
    load_driver,
    scripted,
)
from relay_sdk.harness.family import MARK, Family
from relay_sdk.harness.probes import Probe, probe
from support import eventually, processes_in

KEY = "the-model-key-0123456789"
every_fake = pytest.mark.parametrize("name", ["pi", "openclaw", "gemini"])


@pytest.fixture
async def start(tmp_path, folder, fakes):
    async with AsyncExitStack() as stack:

        async def start(name, level="read_only", how=None, env=(), **more):
            env = {"OPENAI_API_KEY": KEY, **dict(env)} | ({"FAKE_START": how} if how else {})
            launch = Launch(harness=find_harness(name), folder=folder, level=level, env=env, **more)
            (tmp_path / "scratch").mkdir(exist_ok=True)
            session = load_driver(launch.harness)(launch, tmp_path / "scratch", RunLog(tmp_path / "logs/run.log"))
            stack.push_async_callback(session.close)
            await session.start()
            return session

        yield start
    assert processes_in(folder) == []


async def say(session, text):
    return await session.turn(text, header="[From a test]")


async def failure(work):
    with pytest.raises(HarnessError) as raised:
        await work
    return raised.value


def test_the_catalog_has_26_entries_that_download_nothing_and_native_names_are_apart():
    assert len(CATALOG) == 26
    assert not {entry.command[0] for entry in CATALOG.values()} & {"npx", "uvx"}
    assert (find_harness("claude").driver, find_harness("acp:claude").command) == ("native", ("claude-agent-acp",))
    assert (find_harness(" Factory-Droid ").id, find_harness("mux").command) == ("droid", ("mux", "acp"))


@pytest.mark.parametrize("name", ["rm -rf /", "acp:scripted", ""])
def test_an_unknown_name_is_never_run_as_a_command(name):
    with pytest.raises(HarnessError, match="There is no harness"):
        find_harness(name)


def test_a_custom_command_is_a_list():
    with pytest.raises(HarnessError, match="No shell reads it"):
        acp_command("vibe-acp --flag")


@every_fake
async def test_a_conversation_goes_on_with_nothing_of_it_in_argv(start, fakes, folder, name, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-for-agents")
    monkeypatch.setenv("RELAY_WORKSPACE_KEY", "not-for-agents")
    session = await start(name, instructions="standing-text", model="vendor/m1")
    assert [await say(session, text) for text in ("first-text", "--two")] == [
        "turn 1: 10 characters",
        "turn 2: 5 characters",
    ]
    for started in fakes():
        assert started["cwd"] == str(folder)
        assert not any("-text" in argument for argument in started["argv"])
        assert "not-for-agents" not in started["env"].values()
    assert "vendor/m1" in fakes()[-1]["argv"]
    assert list(folder.iterdir()) == []


async def test_pi_has_only_reading_tools_at_read_only_and_refuses_standard(start, fakes):
    await say(await start("pi"), "hello")
    assert "--no-extensions --tools read,grep,find,ls" in " ".join(fakes()[-1]["argv"])
    error = await failure(start("pi", "standard"))
    assert (error.code, "Use read_only" in str(error)) == ("permission_unenforceable", True)


async def test_instructions_lead_each_prompt_until_a_turn_has_taken_them(start, tmp_path):
    session, prompts = await start("openclaw", instructions="standing-text"), []
    for text in ("quit", "one", "two"):
        with suppress(HarnessError):
            await say(session, text)
        prompts.append((tmp_path / "scratch/message.md").read_text())
    assert [prompt.startswith("standing-text") for prompt in prompts] == [True, True, False]


async def test_pi_can_fail_and_still_exit_with_0(start):
    error = await failure(say(await start("pi"), "model-error"))
    assert (error.code, str(error)) == ("turn_failed", "Pi failed: 529")


@pytest.mark.parametrize(
    ("level", "tools"),
    [("read_only", ["read"]), ("standard", ["read", "write", "edit", "apply_patch"]), ("full_access", None)],
)
async def test_openclaw_has_a_config_of_its_own_and_no_agent_is_added_or_deleted(start, fakes, folder, level, tools):
    session = await start("openclaw", level)
    await say(session, "hello")
    await session.close()
    assert [started["argv"][0] for started in fakes()] == ["--version", "agent"]
    (agent,) = fakes()[-1]["config"]["agents"]["entries"].values()
    assert (agent["workspace"], agent.get("tools", {}).get("allow")) == (str(folder), tools)


@every_fake
async def test_a_large_prompt_and_a_large_line_arrive_whole_and_an_endless_line_fails(start, name):
    session = await start(name)
    assert await say(session, "p" * 300 * 1024) == f"turn 1: {300 * 1024} characters"
    assert len(await say(session, "big")) == 5 * 2**20
    tracemalloc.start()
    try:
        error = await failure(say(session, "endless"))
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()
    assert (error.code, "more than 16 MiB" in str(error)) == ("output_too_large", True)


@every_fake
async def test_noise_goes_to_a_log_of_bounded_size(start, tmp_path, name):
    assert await say(await start(name, how="noisy"), "hello") == "turn 1: 5 characters"
    log = tmp_path / "logs/run.log"
    assert log.stat().st_size <= 256 * 1024
    assert "the end of the noise" in log.read_text()
    assert "\x1b" not in log.read_text()


async def test_no_answer_to_initialize_ends_at_the_start_timeout(start):
    error = await failure(start("gemini", how="mute", start_seconds=0.3))
    assert (error.code, "Run it by hand" in str(error)) == ("start_timeout", True)


@every_fake
async def test_a_clean_exit_in_the_middle_of_a_turn_is_a_failure(start, name):
    error = await failure(say(await start(name), "quit"))
    assert (error.code, "status 0 before it had finished its turn" in str(error)) == ("harness_exited", True)


@every_fake
async def test_a_wanted_sign_in_is_told_apart(start, name):
    async def first_turn():
        await say(await start(name, how="signed-out"), "hello")

    error = await failure(first_turn())
    assert (error.code, "Sign in to it" in str(error)) == ("runtime_unauthenticated", True)


@pytest.mark.parametrize(("name", "text"), [("pi", "hang"), ("scripted", "!slow 100 x")])
async def test_a_turn_that_overruns_is_stopped_and_the_next_one_works(start, name, text):
    session = await start(name)
    await say(session, "first")
    patient, session.launch = session.launch, replace(session.launch, turn_seconds=1)
    assert (await failure(say(session, text))).code == "turn_timeout"
    session.launch = patient
    # The conversation goes on, whether or not pi had got as far as noting the turn that was stopped.
    assert await say(session, "hello") in ("turn 2: 5 characters", "turn 3: 5 characters", "echo: hello")


async def test_an_agent_that_ignores_a_cancellation_is_lost(start):
    session = await start("scripted", turn_seconds=0.1)
    assert (await failure(say(session, "!hang"))).code == "turn_timeout"
    assert "ignored the cancellation" in str(session.lost.result())


@pytest.mark.parametrize("name", ["pi", "gemini"])
async def test_closing_stops_a_tool_that_left_the_group_and_ignores_sigterm(start, folder, name):
    session = await start(name, how="stubborn")
    await say(session, "daemon")
    eventually(lambda: ["sleep", "1000"] in processes_in(folder))
    assert await session.close() == []
    assert processes_in(folder) == []


async def test_a_process_is_stopped_even_in_the_middle_of_an_exec(folder):
    again = 'exec /bin/sh -c "$0" "$0"'
    for n in range(30):
        env = {MARK: (mark := f"{os.getpid()}-{n}")}
        with subprocess.Popen(["/bin/sh", "-c", again, again], env=env) as restless:  # noqa: ASYNC220
            await Family(folder, {}, mark).stop()
            restless.kill()
        assert restless.returncode == -signal.SIGTERM


def test_the_scripted_agent_heeds_a_cancellation_that_comes_with_its_prompt():
    prompt = {"id": 1, "method": "session/prompt", "params": {"prompt": [{"type": "text", "text": "!slow 10 x"}]}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, scripted.__file__], **pipes) as agent:
        print(json.dumps(prompt), json.dumps({"method": "session/cancel"}), sep="\n", file=agent.stdin, flush=True)
        assert json.loads(agent.stdout.readline()).get("result") == {"stopReason": "cancelled"}


@every_fake
async def test_half_an_emoji_does_not_lose_the_answer(start, name):
    assert await say(await start(name), "cut") == "cut \ufffd, \\ud83d and \U0001f600"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("config:/srv/acme/x.toml", "config:<path>/x.toml"),
        ("PATH=/usr/bin:/opt/acme/bin", "PATH=<path>/bin:<path>/bin"),
        ("in '/mnt/Client Files/Acme Corp/plan.txt'", "in '<path>/plan.txt'"),
        ("file:///srv/acme/x", "file://<path>/x"),
        ("run /login, or see http://localhost:1/v1/responses and src/a/b", None),
    ],
)
def test_a_diagnostic_has_no_local_folder(text, masked):
    assert Redactor().diagnostic(text) == (masked or text)


async def test_keys_and_paths_are_redacted(start, tmp_path):
    session = await start("pi")
    assert await say(session, "leak") == "The key is ***"
    error = await failure(say(session, "crash"))
    assert session.redactor.diagnostic(str(error)).endswith("Cannot open <folder>/x with ***")
    assert KEY not in (tmp_path / "logs/run.log").read_text()


INSIDE, OUTSIDE = [{"path": "a.txt"}], [{"path": "../a.txt"}]


@pytest.mark.parametrize(
    ("level", "request_", "chosen"),
    [
        ("read_only", {"kind": "read"}, "proceed_once"),
        ("read_only", {"kind": "edit", "locations": INSIDE}, "cancel"),
        ("read_only", {"title": "read the file"}, "cancel"),
        ("read_only", {"title": "mcp__tools__post"}, "proceed_once"),
        ("read_only", {"kind": "execute", "title": "mcp__tools__post"}, "cancel"),
        ("standard", {"kind": "edit", "locations": INSIDE}, "proceed_once"),
        ("standard", {"earlier": {"kind": "edit", "locations": INSIDE}}, "proceed_once"),
        ("standard", {"kind": "move", "locations": INSIDE + OUTSIDE}, "cancel"),
        ("standard", {"kind": "edit", "locations": [{"path": "link/a.txt"}]}, "cancel"),
        ("standard", {"kind": "edit", "locations": [{"path": ".git/hooks/pre-commit"}]}, "cancel"),
        ("standard", {"kind": "edit"}, "cancel"),
        ("standard", {"kind": "execute"}, "cancel"),
        ("standard", {"kind": "switch_mode"}, "cancel"),
        ("full_access", {"kind": "execute"}, "proceed_once"),
        ("full_access", {"kind": "execute", "offer": {"yes": "allow_always"}}, "cancelled"),
        ("read_only", {"kind": "edit", "offer": {"reject_once": "allow_once", "7": "reject_once"}}, "7"),
    ],
)
async def test_permission_follows_the_kind_and_the_level(start, folder, level, request_, chosen):
    (folder / "link").symlink_to(folder.parent)
    session = await start("gemini", level, mcp_servers={"tools": McpCommand("true")})
    assert await say(session, json.dumps(request_)) == chosen


async def test_an_agent_that_starts_in_a_mode_that_never_asks_is_made_to_ask(start):
    assert await say(await start("gemini", env={"FAKE_MODE": "autoEdit"}), "mode") == "default"
    error = await failure(start("gemini", env={"FAKE_MODE": "yolo", "FAKE_MODES": "yolo"}))
    assert error.code == "permission_unenforceable"


@pytest.mark.parametrize(
    ("level", "inside", "outside", "command"),
    [
        ("read_only", "refused", "refused", "refused"),
        ("standard", "written", "refused", "refused"),
        ("full_access", "written", "written", "allowed"),
    ],
)
async def test_the_scripted_agent_asks_before_it_writes(start, folder, level, inside, outside, command):
    session = await start("scripted", level)
    orders = ("!write new/a.txt text", "!write ../b.txt text", "!run ls")
    assert [await say(session, order) for order in orders] == [inside, outside, command]
    assert [(folder / "new/a.txt").exists(), (folder / "../b.txt").exists()] == [
        inside == "written",
        outside == "written",
    ]


@pytest.mark.parametrize("setting", [{"model": "--yolo"}, {"model": "a b"}, {"conversation_id": "-x"}])
async def test_a_setting_cannot_become_a_flag(start, fakes, setting):
    assert (await failure(start("pi", **setting))).code == "invalid_setting"
    assert fakes() == []


async def test_probes(fakes):
    assert await probe(find_harness("pi"), {"FAKE_START": "exit-3"}) == Probe(False, problem="`pi --version` failed")
    assert await probe(find_harness("openclaw")) == Probe(True, "0.73.1")
    assert "Install @openai/codex" in (await probe(find_harness("codex"))).problem
