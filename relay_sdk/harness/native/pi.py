"""Pi, as `pi -p --mode json`. Its levels are tool lists, with no folder check."""

import uuid
from typing import Any

from relay_sdk.harness.launch import write_private
from relay_sdk.harness.native.base import NativeSession, Turn

_TOOLS = {"read_only": "read,grep,find,ls", "full_access": "read,bash,edit,write"}


class Driver(NativeSession):
    takes_mcp = False

    def _own_variables(self) -> dict[str, str]:
        return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}  # no update checks or telemetry at the start of every turn

    def _arguments(self, prompt: str) -> list[str]:
        launch = self.launch
        self.conversation_id = self.conversation_id or uuid.uuid4().hex
        return [
            *("-p", "--mode", "json"),
            "--no-extensions",  # the folder's would run at any level
            *("--tools", _TOOLS[launch.level]),
            *(("--model", launch.model) if launch.model else ()),
            *("--append-system-prompt", write_private(self._scratch / "instructions.md", launch.instructions)),
            *("--session", str(self._scratch / "conversation.jsonl")),
        ]

    def _read(self, turn: Turn, event: dict[str, Any]) -> None:
        match event:
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": "error" | "aborted"} as failed}:
                turn.error = str(failed.get("errorMessage") or failed["stopReason"])  # and yet it exits with 0
            case {"type": "message_end", "message": {"role": "assistant", "content": list(content)}}:
                turn.on_output()
                turn.error, turn.answer = None, "".join(part["text"] for part in content if part["type"] == "text")
            case {"type": "message_update"}:
                turn.on_output()
            case {"type": "agent_end"}:
                turn.finished = True
