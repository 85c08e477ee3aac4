"""OpenClaw, as `openclaw agent --local`, with a config and a state folder of its own.

The owner's set-up is left alone. `agents add` would write into the agent's folder, `agents delete` would move that
folder to the trash, and a shared state folder takes one turn at a time.
"""

import uuid
from dataclasses import asdict
from typing import Any

from relay_sdk.harness.child import MAX_LINE_BYTES
from relay_sdk.harness.launch import McpCommand, write_private
from relay_sdk.harness.native.base import NativeSession, Turn

_AGENT = "relaylab"
_TOOLS = {"read_only": ["read"], "standard": ["read", "write", "edit", "apply_patch"]}


class Driver(NativeSession):
    takes_instructions = False
    streams = False

    def _own_variables(self) -> dict[str, str]:
        files = {"OPENCLAW_STATE_DIR": "openclaw", "OPENCLAW_CONFIG_PATH": "openclaw.json"}
        return {name: str(self._scratch / file) for name, file in files.items()}

    def _arguments(self, prompt: str) -> list[str]:
        launch = self.launch
        self.conversation_id = self.conversation_id or uuid.uuid4().hex
        write_private(self._scratch / "openclaw.json", self._config())
        return [
            *("agent", "--local", "--agent", _AGENT, "--session-key", self.conversation_id, "--json"),
            # Not /dev/stdin, which cannot be opened where an event loop makes it a socket.
            *("--message-file", write_private(self._scratch / "message.md", prompt)),
            *(("--model", launch.model) if launch.model else ()),
        ]

    def _config(self) -> dict[str, object]:
        launch = self.launch
        agent: dict[str, object] = {"workspace": str(launch.folder)}
        if launch.level in _TOOLS:
            allowed = [*_TOOLS[launch.level], *(f"{name}__*" for name in launch.mcp_servers)]
            agent["tools"] = {"allow": allowed, "fs": {"workspaceOnly": True}}
        servers = {
            name: asdict(server) if isinstance(server, McpCommand) else {"url": server.url, "headers": server.headers}
            for name, server in launch.mcp_servers.items()
        }
        return {
            "agents": {"defaults": {"skipBootstrap": True}, "entries": {_AGENT: agent}},
            "mcp": {"servers": servers},
        }

    def _read_line(self, turn: Turn, line: bytes) -> None:
        """The output is one indented document."""
        if not (turn.document or line.startswith(b"{")):
            self._noise(line.decode(errors="replace"))
        elif len(turn.document) <= MAX_LINE_BYTES:
            turn.document += line

    def _conclude(self, turn: Turn) -> None:
        if len(turn.document) > MAX_LINE_BYTES:
            raise self._ended_early(None, "")
        super()._read_line(turn, bytes(turn.document))

    def _read(self, turn: Turn, event: dict[str, Any]) -> None:
        if event.get("ok") is False:
            turn.error = str(event["error"]["message"])
        else:
            turn.answer = "\n\n".join(payload["text"] for payload in event["payloads"] if payload.get("text"))
            turn.finished = True
            turn.on_output()
