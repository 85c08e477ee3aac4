"""Tools that this process offers to an agent, over MCP."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Toolbox:
    name: str
    tools: Sequence[Callable[[Any], Awaitable[object]]]
    """Each has a docstring, and one parameter, `input`, whose annotation is a kind of `Arguments`."""
    refusal: type[Exception]
    """What they raise to tell the agent no."""
