"""Codex, as `codex exec --json`. Its levels are an OS sandbox."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from relay_sdk.harness.errors import HarnessError
from relay_sdk.harness.launch import McpCommand, McpServer, McpUrl, write_private
from relay_sdk.harness.native.base import NativeSession, Turn

_SANDBOXES = {"read_only": "read-only", "standard": "workspace-write", "full_access": "danger-full-access"}
_EVERY_SERVER = {"default_tools_approval_mode": "approve", "required": True, "startup_timeout_sec": 60}
"""Unless a server is required, a turn begins without the tools of one that is slow to start."""


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _header_variable(server: int, header: int) -> str:
    return f"RELAYLAB_MCP_TOKEN_{server}_{header}"


class Driver(NativeSession):
    takes_instructions = False

    def _own_variables(self) -> dict[str, str]:
        (temporary := self._scratch / "tmp").mkdir(exist_ok=True)  # its sandbox may write there, in place of /tmp
        return {"TMPDIR": str(temporary)} | {
            _header_variable(at, position): value
            for at, server in enumerate(self.launch.mcp_servers.values())
            if isinstance(server, McpUrl)
            for position, value in enumerate(server.headers.values())
        }

    def _arguments(self, prompt: str) -> list[str]:
        launch, settings = self.launch, self.launch.settings
        config: dict[str, object] = {"approval_policy": "never"}
        if launch.level == "standard":
            config["sandbox_workspace_write.network_access"] = settings.network
            config["sandbox_workspace_write.exclude_slash_tmp"] = True
        if settings.reasoning:
            config["model_reasoning_effort"] = settings.reasoning
        if settings.web_search is not None:
            config["web_search"] = "live" if settings.web_search else "disabled"
        if not settings.project_instructions:
            config["project_doc_max_bytes"] = 0
        for at, (name, server) in enumerate(launch.mcp_servers.items()):
            key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else f"server_{at}"  # `-c` takes no quoted key
            config[f"mcp_servers.{key}"] = self._server(at, server) | _EVERY_SERVER
        return [
            *("exec", "--json", "--skip-git-repo-check"),
            *(part for key, value in config.items() for part in ("-c", f"{key}={_toml(value)}")),
            *("-s", _SANDBOXES[launch.level], "-C", str(launch.folder)),
            *(("-m", launch.model) if launch.model else ()),
            *(("resume", self.conversation_id) if self.conversation_id else ()),
            "-",
        ]

    def _server(self, at: int, server: McpServer) -> dict[str, object]:
        """Codex takes these only in argv, which other users can read. So their secrets go another way."""
        if isinstance(server, McpCommand):
            described = {"argv": [server.command, *server.args], "env": dict(server.env)}
            file = write_private(self._scratch / f"mcp-{at}.json", described)
            return {"command": sys.executable, "args": ["-I", "-S", str(Path(__file__).with_name("run_mcp.py")), file]}
        if self.redactor.answer(server.url) != server.url:
            problem = "Codex would show an MCP server's URL, and the secret in it, to other users. Put it in a header."
            raise HarnessError("invalid_setting", problem)
        variables = {header: _header_variable(at, position) for position, header in enumerate(server.headers)}
        return {"url": server.url, "env_http_headers": variables}

    def _read(self, turn: Turn, event: dict[str, Any]) -> None:
        match event:
            case {"type": "thread.started", "thread_id": str(id)}:
                turn.conversation_id = id
            case {"type": "error", "message": str(text)} | {"item": {"type": "error", "message": str(text)}}:
                self._noise(text)  # a warning, or notice of a retry
            case {"item": dict(item)}:
                turn.on_output()
                if event["type"] == "item.completed" and item["type"] == "agent_message":
                    turn.answer = str(item["text"])
            case {"type": "turn.completed"}:
                turn.finished = True
            case {"type": "turn.failed"}:
                turn.error = str(event["error"]["message"])
