"""All that is decided before a harness starts."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from relay_sdk.harness.catalog import Harness

Level = Literal["read_only", "standard", "full_access"]
LEVELS: tuple[Level, ...] = get_args(Level)
"""From the strictest."""


@dataclass(frozen=True)
class McpCommand:
    command: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class McpUrl:
    type: Literal["http", "sse"]
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


McpServer = McpCommand | McpUrl


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What only codex or claude can be told."""

    reasoning: Literal["low", "medium", "high"] | None = None
    project_instructions: bool = True
    """Whether the folder's own CLAUDE.md or AGENTS.md is read."""
    network: bool = False
    """codex: shell commands have the network at `standard`."""
    web_search: bool | None = None
    """codex."""
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    """claude's permission rules."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    harness: Harness
    folder: Path
    level: Level = "standard"
    model: str | None = None
    instructions: str = field(default="", repr=False)
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Besides what the harness inherits."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Values to redact, besides those of variables and headers whose names mark them as secret."""
    settings: Settings = field(default_factory=Settings)
    reading_folder: Path | None = None
    """A further folder that the agent may read, such as its skills."""
    conversation_id: str | None = None
    """The conversation to resume."""
    mark: str | None = None
    """Set in each of its processes, so that a supervisor can find them."""
    start_seconds: float = 120
    turn_seconds: float = 3600


def write_private(path: Path, content: str | Mapping[str, object]) -> str:
    """Write an owner-only file for a harness to read, and return its path as an argument."""
    with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content if isinstance(content, str) else json.dumps(content))
    return str(path)
