"""The scripted agent: a real ACP agent with no model behind it, for demos and tests.

It answers `echo: <text>`, unless the text is one of the orders in `ORDERS`. SCRIPTED_AGENT_START may hold an order to
obey before it is ready. It runs as a script on the standard library alone, so that it starts quickly.
"""

import json
import os
import queue
import sys
import threading
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ORDERS = {
    "!slow": "SECONDS TEXT: answer after that long",
    "!write": "PATH TEXT: ask permission to write a file, and write it if allowed",
    "!run": "COMMAND: ask permission to run a command, and say what the answer was. Nothing is run",
    "!history": "repeat the earlier messages of this conversation",
    "!setup": "give its model, its MCP servers and its instructions, as JSON",
    "!fail": "REASON: fail the turn",
    "!signed-out": "ask for a sign-in",
    "!hang": "never answer, and ignore a cancellation",
    "!exit": "STATUS: exit",
}
_OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]


class Failure(Exception):
    """Its arguments are a JSON-RPC error's code and message."""


class Agent:
    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.responses: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.cancelled = threading.Event()
        self.session = os.urandom(8).hex()
        self.history: list[str] = []
        self.setup: dict[str, Any] = {"model": None, "mcp_servers": [], "instructions": None}

    def read(self) -> None:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if message.get("method") == "session/prompt":
                self.cancelled.clear()  # not when the turn begins, by when its cancellation may have come
            if message.get("method") == "session/cancel":
                self.cancelled.set()
            elif "id" in message:
                (self.requests if "method" in message else self.responses).put(message)

    def serve(self) -> None:
        while request := self.requests.get():
            try:
                send(id=request["id"], result=self.handle(request["method"], request.get("params") or {}))
            except Failure as failure:
                send(id=request["id"], error=dict(zip(("code", "message"), failure.args, strict=True)))

    def handle(self, method: str, params: "dict[str, Any]") -> object:
        if method == "initialize":
            able = {"loadSession": True, "mcpCapabilities": {"http": True, "sse": True}}
            about = {"name": "scripted", "title": "Scripted agent (no model)", "version": "1"}
            return {"protocolVersion": 1, "agentCapabilities": able, "agentInfo": about}
        if method in ("session/new", "session/load"):
            self.session = params.get("sessionId", self.session)
            self.setup["mcp_servers"] = [server["name"] for server in params["mcpServers"]]
            self.obey(os.environ.get("SCRIPTED_AGENT_START", ""))
            return {"sessionId": self.session, "configOptions": self.options()}
        if method == "session/set_config_option":
            self.setup["model"] = params["value"]
            return {"configOptions": self.options()}
        if method == "session/prompt":
            return self.turn([block["text"] for block in params["prompt"] if block["type"] == "text"])
        raise Failure(-32601, f"The scripted agent has no method {method}")

    def options(self) -> object:
        model = self.setup["model"] or "none"
        choice = {"type": "select", "currentValue": model, "options": [{"value": model, "name": model}]}
        return [{"id": "model", "name": "Model", "category": "model", **choice}]

    def turn(self, blocks: list[str]) -> object:
        """The last block is the message. In the first turn, the first of three is the instructions."""
        if len(blocks) > 2:
            self.setup["instructions"] = blocks[0]
        answer = self.obey(blocks[-1])
        self.history.append(blocks[-1])
        if self.cancelled.is_set():
            return {"stopReason": "cancelled"}
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": answer}}
        send(method="session/update", params={"sessionId": self.session, "update": update})
        return {"stopReason": "end_turn"}

    def obey(self, text: str) -> str:
        order, _, rest = text.partition(" ")
        first, _, remainder = rest.partition(" ")
        try:
            match order:
                case "!slow":
                    self.cancelled.wait(float(first))
                    return f"echo: {remainder}"
                case "!write":
                    return self.write(os.path.abspath(first), remainder)  # noqa: PTH100
                case "!run":
                    return "allowed" if self.permitted(kind="execute", title=rest) else "refused"
                case "!history":
                    return "\n".join(["history:", *self.history])
                case "!setup":
                    return json.dumps(self.setup)
                case "!fail":
                    raise Failure(-32603, rest or "The scripted agent was told to fail")
                case "!signed-out":
                    raise Failure(-32000, "Authentication required")
                case "!hang":
                    time.sleep(10**6)
                case "!exit":
                    os._exit(int(first or 0))
        except (ValueError, OverflowError):
            raise Failure(-32602, f"Usage: {order} {ORDERS[order]}") from None
        return f"echo: {text}"

    def write(self, path: str, content: str) -> str:
        if not self.permitted(kind="edit", title="Write a file", locations=[{"path": path}]):
            return "refused"
        return "refused" if "error" in self.ask("fs/write_text_file", path=path, content=content) else "written"

    def permitted(self, **call: object) -> bool:
        call["toolCallId"] = os.urandom(4).hex()
        answer = self.ask("session/request_permission", toolCall=call, options=_OPTIONS)
        return bool(answer.get("result", {}).get("outcome", {}).get("optionId") == "allow_once")

    def ask(self, method: str, **params: object) -> "Any":
        send(id=os.urandom(4).hex(), method=method, params={"sessionId": self.session, **params})
        return self.responses.get()


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


if __name__ == "__main__":
    agent = Agent()
    threading.Thread(target=agent.serve, daemon=True).start()
    agent.read()
    os._exit(0)  # whatever the turn is doing
