"""hypothesis on what a harness prints: a turn gives text or a HarnessError, and in good time."""

import asyncio
import json
import shutil
import sys

import pytest
from hypothesis import given

from relay_sdk.harness import HarnessError, Launch, RunLog, find_harness, load_driver
from support.spoiling import damaged, examples, spoiled

pytestmark = pytest.mark.slow

SAID = {"type": "text", "text": "fine"}
EVENTS = {
    "codex": [
        {"type": "thread.started", "thread_id": "t1"},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "fine"}},
        {"type": "turn.completed"},
    ],
    "claude": [
        {"type": "system", "subtype": "init", "session_id": "s1"},
        {"type": "result", "is_error": False, "result": "fine", "errors": ["e"], "subtype": "success"},
    ],
    "pi": [{"type": "message_end", "message": {"role": "assistant", "content": [SAID]}}, {"type": "agent_end"}],
    "openclaw": [{"ok": True, "payloads": [SAID], "error": {"message": "m"}}],
}
CALL = {"toolCallId": "c", "title": "t", "kind": "edit", "locations": [{"path": "x"}]}
ACP = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}},
    "session/new": {
        "sessionId": "s",
        "modes": {"currentModeId": "ask", "availableModes": [{"id": "ask", "name": "A"}]},
    },
    "session/prompt": {"stopReason": "end_turn"},
    "calls": [
        ["session/update", {"sessionId": "s", "update": {"sessionUpdate": "tool_call", **CALL}}],
        ["session/request_permission", {"sessionId": "s", "toolCall": CALL, "options": []}],
        ["session/update", {"sessionId": "s", "update": {"sessionUpdate": "agent_message_chunk", "content": SAID}}],
    ],
}
ACP_AGENT = """
import json, sys
script = json.load(open(sys.argv[1]))
for asked in map(json.loads, sys.stdin):
    calls = script.get("calls") if asked.get("method") == "session/prompt" else []
    for call in calls if isinstance(calls, list) else []:
        message = dict(zip(("method", "params"), call)) if isinstance(call, list) else {"method": call}
        print(json.dumps({"jsonrpc": "2.0", **message, **({"id": "x"} if "request" in str(call) else {})}), flush=True)
    if "method" in asked and "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": script.get(asked["method"])}), flush=True)
"""


@pytest.mark.parametrize("name", [*EVENTS, "gemini"])
def test_a_turn_ends_with_text_or_a_cause(tmp_path, folder, name):
    script, program, outcomes = tmp_path / "script", tmp_path / name, set()
    if name in EVENTS:
        program.write_text(f'#!/bin/sh\n[ "$1" = --version ] || exec {shutil.which("cat")} {script}\n')
        whole = spoiled(EVENTS[name]).map(lambda events: "".join(f"{json.dumps(each)}\n" for each in events).encode())
        scripts = whole | whole.flatmap(damaged)
    else:
        (tmp_path / "agent.py").write_text(ACP_AGENT)
        program.write_text(f"#!/bin/sh\nexec {sys.executable} -IS {tmp_path}/agent.py {script}\n")
        scripts = spoiled(ACP).map(lambda value: json.dumps(value).encode())
    program.chmod(0o755)
    limits = {"start_seconds": 20, "turn_seconds": 20}
    launch = Launch(harness=find_harness(name), folder=folder, level="read_only", env={"PATH": str(tmp_path)}, **limits)

    async def converse():
        session = load_driver(launch.harness)(launch, tmp_path, RunLog(tmp_path / "run.log"))
        try:
            await session.start()
            for _ in range(2):
                outcomes.add(type(await session.turn("hello", header="")))
        except HarnessError as error:
            outcomes.add("hung" if "timeout" in error.code else HarnessError)
        finally:
            await session.close()

    @examples(80)
    @given(scripts)
    def check(data):
        script.write_bytes(data)
        asyncio.run(converse())

    check()
    assert outcomes == {str, HarnessError}
