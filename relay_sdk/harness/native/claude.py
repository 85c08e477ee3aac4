"""Claude Code, as `claude -p`. Its levels are tool lists and folder checks, with a sandbox for its shell."""

import shutil
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from relay_sdk.harness.launch import write_private
from relay_sdk.harness.native.base import NativeSession, Turn

_LEVELS = {
    "read_only": ("--permission-mode", "dontAsk", "--tools", "Read,Grep,Glob"),
    "standard": ("--permission-mode", "acceptEdits"),
    "full_access": ("--permission-mode", "bypassPermissions"),
}
_SANDBOX = {
    "enabled": True,
    "autoAllowBashIfSandboxed": True,
    "allowUnsandboxedCommands": False,
    "failIfUnavailable": True,
}


class Driver(NativeSession):
    def _arguments(self, prompt: str) -> list[str]:
        launch, scratch = self.launch, self._scratch
        servers = {"mcpServers": {name: asdict(server) for name, server in launch.mcp_servers.items()}}
        return [
            *("-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"),
            *("--setting-sources", "user"),  # a hook in the folder's settings would run a command at any level
            *_LEVELS[launch.level],
            *("--settings", write_private(scratch / "settings.json", self._settings())),
            *("--strict-mcp-config", "--mcp-config", write_private(scratch / "mcp.json", servers)),
            *("--append-system-prompt-file", write_private(scratch / "instructions.md", self._instructions())),
            *(("--add-dir", str(launch.reading_folder)) if launch.reading_folder else ()),
            *(("--model", launch.model) if launch.model else ()),
            *(("--effort", launch.settings.reasoning) if launch.settings.reasoning else ()),
            *(("--resume", self.conversation_id) if self.conversation_id else ()),
        ]

    def _settings(self) -> dict[str, object]:
        launch = self.launch
        allow = list(launch.settings.allow)
        # Nobody can be asked. A server's tools are all allowed, unless the rules pick among them.
        allow += [
            f"mcp__{name}" for name in launch.mcp_servers if not any(r.startswith(f"mcp__{name}__") for r in allow)
        ]
        settings: dict[str, object] = {"permissions": {"allow": allow, "deny": launch.settings.deny}}
        # Without the sandbox a shell could write anywhere, so then `standard` runs no programs.
        if launch.level == "standard" and (sys.platform == "darwin" or all(map(shutil.which, ("bwrap", "socat")))):
            settings["sandbox"] = _SANDBOX
            allow.append("Bash")
        return settings

    def _instructions(self) -> str:
        """Leaving out the folder's settings also leaves out its CLAUDE.md, so that is passed here."""
        parts, folder = [self.launch.instructions], self.launch.folder.resolve()
        with suppress(OSError):
            file = (folder / "CLAUDE.md").resolve()
            if self.launch.settings.project_instructions and file.is_relative_to(folder) and file.is_file():
                parts.insert(0, file.read_text(encoding="utf-8-sig", errors="replace"))
        return "\n\n---\n\n".join(filter(None, parts))

    def _read(self, turn: Turn, event: dict[str, Any]) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(id)}:
                turn.conversation_id = id
            case {"type": "stream_event" | "assistant"} if "error" not in event:
                turn.on_output()
            case {"type": "result", "is_error": True}:  # its subtype may still be "success"
                turn.error = str(event.get("result") or "; ".join(event.get("errors", [])) or event["subtype"])
            case {"type": "result"}:
                turn.finished, turn.answer = True, str(event.get("result") or "")
