"""The calls that an ACP agent makes on us."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from acp import RequestError, schema

from relay_sdk.harness.acp import permissions
from relay_sdk.harness.acp.permissions import ToolCall
from relay_sdk.harness.child import MAX_LINE_BYTES
from relay_sdk.harness.launch import Launch

_REFUSED = -32602


class Client:
    def __init__(self, launch: Launch, note: Callable[[str], None]) -> None:
        self._launch = launch
        self._note = note
        self.begin_turn(lambda: None)

    def begin_turn(self, on_output: Callable[[], object]) -> None:
        """Drops what came before, such as the history that loading a session replays."""
        self.too_long = False
        self._on_output = on_output
        self._chunks: list[str] = []
        self._characters = 0
        self._calls: dict[str, ToolCall] = {}
        self._interrupted = False

    @property
    def answer(self) -> str:
        """The agent's last message. What it said before a tool call was commentary."""
        return "".join(self._chunks)

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        """Updates are handled concurrently, so an await here would put them out of order."""
        if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            self._on_output()
            self._merged(update)
            self._interrupted |= isinstance(update, schema.ToolCallStart)
        elif isinstance(update, schema.AgentMessageChunk) and (text := getattr(update.content, "text", "")):
            self._on_output()
            if self._interrupted:
                self._chunks, self._characters, self._interrupted = [], 0, False
            self._characters += len(text)
            self.too_long |= self._characters > MAX_LINE_BYTES
            if not self.too_long:
                self._chunks.append(text)

    def _merged(self, update: Any) -> ToolCall:
        """A permission request may leave out what earlier updates said of the same call."""
        paths = tuple(location.path for location in update.locations or ())
        paths += tuple(part.path for part in update.content or () if getattr(part, "type", None) == "diff")
        said = {"kind": update.kind, "title": update.title}
        call = self._calls.get(update.tool_call_id, ToolCall())
        call = replace(call, paths=(*{*call.paths, *paths},), **{key: value for key, value in said.items() if value})
        self._calls[update.tool_call_id] = call
        return call

    async def request_permission(
        self, session_id: str, tool_call: Any, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        call = self._merged(tool_call)
        allowed = permissions.allows(self._launch, call)
        self._note(f"{'Allowed' if allowed else 'Refused'} at {self._launch.level}: {call.kind} {call.title[:200]}")
        chosen = permissions.choose(allowed, [(option.kind, option.option_id) for option in options])
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    async def read_text_file(
        self, session_id: str, path: str, line: int | None = None, limit: int | None = None, **_: Any
    ) -> schema.ReadTextFileResponse:
        file = self._launch.folder / path
        if not permissions.may_read(self._launch, path):
            raise RequestError(_REFUSED, f"Reading outside the folder is not allowed at {self._launch.level}")
        if not file.is_file():
            raise RequestError.resource_not_found(path)
        if file.stat().st_size > MAX_LINE_BYTES:
            raise RequestError(_REFUSED, "The file is too large to read")
        lines = (await _on_disk(lambda: file.read_bytes().decode(errors="replace"))).splitlines(keepends=True)
        return schema.ReadTextFileResponse(content="".join(lines[max((line or 1) - 1, 0) :][:limit]))

    async def write_text_file(self, session_id: str, path: str, content: str, **_: Any) -> None:
        file = self._launch.folder / path
        if not permissions.may_write(self._launch, path):
            raise RequestError(_REFUSED, f"Writing there is not allowed at {self._launch.level}")
        await _on_disk(lambda: file.resolve().parent.mkdir(parents=True, exist_ok=True))
        await _on_disk(lambda: file.write_bytes(content.encode()))


async def _on_disk(work: Callable[[], Any]) -> Any:
    try:
        return await asyncio.to_thread(work)
    except OSError as error:
        raise RequestError(_REFUSED, str(error.strerror)) from None
