"""Stands in for pi, openclaw and gemini, by the name that it is run under, and for an ACP agent that misbehaves.

It notes each start in $FAKE_LOG. $FAKE_START and the text of a prompt choose what goes wrong.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

NAME, ARGS = os.environ["FAKE_NAME"], sys.argv[1:]
START = os.environ.get("FAKE_START")


def say(**event):
    print(json.dumps(event), flush=True)


def after(flag):
    return ARGS[ARGS.index(flag) + 1]


def remember(file, text):
    with file.open("a") as history:
        history.write(json.dumps(text) + "\n")
    return [json.loads(line) for line in file.read_text().splitlines()]


def answer_to(text, history):
    if text == "big":
        return "x" * 5 * 2**20
    if text == "endless":
        while True:
            sys.stdout.write("x" * 2**20)
    if text == "quit":
        sys.exit(0)
    if text == "hang":
        time.sleep(1000)
    while text == "gated" and not Path("gate").exists():
        time.sleep(0.01)
    if text == "leak":
        return f"The key is {os.environ['OPENAI_API_KEY']}"
    if text == "crash":
        sys.exit(f"Cannot open {Path.cwd()}/x with {os.environ['OPENAI_API_KEY']}")
    if text == "cut":
        return "cut \ud83d, \\ud83d and \U0001f600"
    if text == "silence":
        return ""
    if text == "where":
        return f"I am in {Path.cwd()}/src, under {os.environ['HOME']}"
    if text.startswith("spill "):  # in two writes, and where a diagnostic is cut
        sys.stderr.write("x " * 360 + text[6:20])
        sys.stderr.flush()
        sys.stderr.write(f"{text[20:]} in {Path.cwd()} with {sys.executable} " + "y " * 400)
        sys.exit(9)
    if text == "holder":  # it leaves the group, and keeps standard output open
        subprocess.Popen(["sleep", "1001"], start_new_session=True)
    if text == "daemon":  # a tool in a session of its own, whose parent has gone and which ignores SIGTERM
        subprocess.run(["sh", "-c", "trap '' TERM; sleep 1000 >/dev/null 2>&1 &"], start_new_session=True, check=True)
    return f"turn {len(history)}: {len(text)} characters"


def pi():
    text = sys.stdin.read().rpartition("\n\n")[2]
    say(type="session", version=3, id="01a2")
    if START == "signed-out":
        sys.exit("No API key found for the selected model.")
    say(type="message_end", message={"role": "user", "content": [{"type": "text", "text": text}]})
    if text == "model-error":
        say(
            type="message_end",
            message={"role": "assistant", "content": [], "stopReason": "error", "errorMessage": "529"},
        )
    else:
        content = [{"type": "text", "text": answer_to(text, remember(Path(after("--session")), text))}]
        say(type="message_end", message={"role": "assistant", "content": content, "stopReason": "stop"})
    say(type="agent_end", messages=[])


def openclaw():
    print("[plugins] noise", file=sys.stderr)
    if START == "signed-out":
        message = "No route-compatible authentication source is configured for openai."
        say(ok=False, error={"type": "cli_error", "message": message})
        sys.exit(1)
    text = Path(after("--message-file")).read_text().rpartition("\n\n")[2]
    state = Path(os.environ["OPENCLAW_STATE_DIR"])
    state.mkdir(exist_ok=True)
    answer = answer_to(text, remember(state / after("--session-key"), text))
    print(json.dumps({"payloads": [{"text": answer, "mediaUrl": None}], "meta": {}}, indent=2))


def ask_permission(request):
    kinds = request.pop(
        "offer", {"proceed_always": "allow_always", "proceed_once": "allow_once", "cancel": "reject_once"}
    )
    options = [{"optionId": id, "name": id, "kind": kind} for id, kind in kinds.items()]
    if earlier := request.pop("earlier", None):
        update = {"sessionUpdate": "tool_call", "toolCallId": "c1", "title": "A tool", **earlier}
        say(jsonrpc="2.0", method="session/update", params={"sessionId": "s1", "update": update})
    params = {"sessionId": "s1", "toolCall": {"toolCallId": "c1", **request}, "options": options}
    say(jsonrpc="2.0", id="p1", method="session/request_permission", params=params)
    return json.loads(sys.stdin.readline())["result"]["outcome"].get("optionId", "cancelled")


def acp():
    history, mode = [], os.environ.get("FAKE_MODE", "default")
    while line := sys.stdin.readline():
        request = json.loads(line)
        method, params, result = request["method"], request.get("params"), {}
        if "id" not in request or START == "mute":
            continue
        if method == "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {}}
        elif method == "session/new" and START == "signed-out":
            say(jsonrpc="2.0", id=request["id"], error={"code": -32000, "message": "Authentication required"})
            continue
        elif method == "session/new":
            modes = [{"id": id, "name": id} for id in os.environ.get("FAKE_MODES", "default autoEdit").split()]
            result = {"sessionId": "s1", "modes": {"currentModeId": mode, "availableModes": modes}}
        elif method == "session/set_mode":
            mode = params["modeId"]
        elif method == "session/prompt":
            history.append(text := params["prompt"][-1]["text"])
            answer = ask_permission(json.loads(text)) if text[0] == "{" else answer_to(text, history)
            update = {
                "sessionUpdate": "agent_message_chunk",
                "content": {"type": "text", "text": mode if text == "mode" else answer},
            }
            say(jsonrpc="2.0", method="session/update", params={"sessionId": "s1", "update": update})
            result = {"stopReason": "end_turn"}
        say(jsonrpc="2.0", id=request["id"], result=result)


config = Path(os.environ.get("OPENCLAW_CONFIG_PATH", "/absent"))
with Path(os.environ["FAKE_LOG"]).open("a") as log:
    noted = {"argv": ARGS, "cwd": str(Path.cwd()), "env": dict(os.environ)}
    log.write(json.dumps(noted | {"config": config.exists() and json.loads(config.read_text())}) + "\n")
if START == "exit-3":
    print("a bad flag", file=sys.stderr)
    sys.exit(3)
if START == "gate":
    while not Path("gate").exists():
        time.sleep(0.01)
if START == "hang":
    time.sleep(1000)
if START == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if START == "noisy":
    print("\x1b[32mWelcome\x1b[0m to the harness\n\n[1, 2]\n", flush=True)
    sys.stderr.write(("noise " * 170 + "\n") * 10_300 + "the end of the noise\n")
if ARGS == ["--version"]:
    print("0.73.1", file=sys.stderr)
else:
    {"pi": pi, "openclaw": openclaw}.get(NAME, acp)()
