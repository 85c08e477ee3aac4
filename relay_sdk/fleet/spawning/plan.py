"""A spawn that the node has agreed to. It stays on the node: only its name and a ticket go to the broker."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from relay_sdk.harness import Launch
from relay_sdk.wire.codec import Json


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    launch: Launch
    task: str | None = field(repr=False)
    channels: tuple[str, ...]
    reply_to: str | None
    metadata: Json
    relay_prompt: bool
    """Whether the worker is told who it is and how its answers are posted."""
    verify_ready: bool = field(compare=False)
    delegable: bool = False
    """Whether the official broker could run it without dropping any of it."""
    about: Json = field(default_factory=dict)
    """More fields for the result."""
    complete: Callable[[Launch, Path], Awaitable[Launch]] | None = field(default=None, compare=False)
    """Does what needs the worker's scratch folder."""
