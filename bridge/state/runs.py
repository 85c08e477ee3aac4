"""What passes between the daemon and a runner: a brief through the pipe, and a progress file back."""

from contextlib import suppress
from pathlib import Path
from typing import cast

from pydantic import BaseModel, Field

from bridge.protocol import AgentRef, Diagnostic
from bridge.state.config import Folder
from bridge.state.home import Home, Stored
from relay_sdk.harness import HARNESSES, Launch, Level


class Brief(BaseModel):
    home: Path
    url: str
    run_token: str = Field(repr=False)
    agent: AgentRef
    folder: Folder
    scope: str
    start_seconds: float


class Progress(Stored):
    """The runner writes it, so that a later daemon can read it."""

    ready: bool = False
    ended: str | None = None
    """`signal`, `run_inactive` or `failed`."""
    diagnostic: Diagnostic | None = None


def progress_file(home: Home, nonce: str) -> Path:
    return home.path / "runs" / f"{nonce}.json"


def progress_of(home: Home, nonce: str) -> Progress:
    with suppress(OSError, ValueError):
        return Progress.model_validate_json(progress_file(home, nonce).read_bytes())
    return Progress()


def launch_of(brief: Brief) -> Launch:
    agent = brief.agent
    return Launch(
        harness=HARNESSES[agent.adapter],
        folder=Path(brief.folder.path),
        level=cast(Level, agent.permission),
        model=agent.model,
        instructions=agent.instructions or "",
        start_seconds=brief.start_seconds,
    )
