"""What an agent is allowed when it asks. This is consent, not a boundary: an agent need not ask."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from relay_sdk.harness.launch import Launch

_READS = ("read", "search", "think")
_EDITS = ("edit", "delete", "move")
_PROTECTED = (".git",)
"""A hook or a config value there is a command that the owner will later run."""


@dataclass(frozen=True)
class ToolCall:
    kind: str | None = None
    title: str = ""
    paths: tuple[str, ...] = ()


def _real(launch: Launch, path: str | Path) -> Path:
    return Path(os.path.realpath(launch.folder / path))


def may_read(launch: Launch, path: str) -> bool:
    folders = filter(None, (launch.folder, launch.reading_folder))
    return launch.level == "full_access" or any(_real(launch, path).is_relative_to(_real(launch, f)) for f in folders)


def may_write(launch: Launch, path: str) -> bool:
    if launch.level != "standard":
        return launch.level == "full_access"
    target, folder = _real(launch, path), _real(launch, ".")
    return folder in target.parents and not any(p.lower() in _PROTECTED for p in target.relative_to(folder).parts)


def allows(launch: Launch, call: ToolCall) -> bool:
    if launch.level == "full_access" or call.kind in _READS:
        return True
    if call.kind in _EDITS:
        if call.paths:
            return all(may_write(launch, path) for path in call.paths)
        # With no place named, only a write that will come through the file callbacks can be checked.
        return launch.level == "standard" and call.kind == "edit" and launch.harness.client_files
    return call.kind in (None, "other", "fetch") and any(_is_tool_of(name, call.title) for name in launch.mcp_servers)


def _is_tool_of(server: str, title: str) -> bool:
    """The protocol does not say which server a tool is from, but agents put that in the title."""
    name = re.escape(server)
    return re.match(rf"(mcp__)?{name}(__|/)\w|[\w-]+ \({name} MCP Server\)", title) is not None


def choose(allowed: bool, options: list[tuple[str, str]]) -> str | None:
    """The id to answer with, of options that are each a kind and an id. None cancels.

    "Always allow" is never chosen, since the agent may keep it beyond this run.
    """
    wanted = ["allow_once"] * allowed + ["reject_once"]
    return next((id for kind in wanted for offered, id in options if offered == kind), None)
