"""What a handler knows of its invocation, and can do from it."""

import asyncio
import threading
from collections.abc import Awaitable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, Unpack

from relay_sdk.fleet.errors import ActionError
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.spawning.recipe import Recipe, SpawnOptions
from relay_sdk.fleet.spawning.request import AgentRequest
from relay_sdk.harness import Harness
from relay_sdk.wire.codec import Json
from relay_sdk.wire.objects import Message, UnverifiedSpawn, Worker

T = TypeVar("T")

_invocation_id: ContextVar[str | None] = ContextVar("invocation_id", default=None)


@dataclass(frozen=True)
class NodeInfo:
    name: str
    capabilities: tuple[str, ...]
    repo_keys: tuple[str, ...]
    max_agents: int | None


class Host(Protocol):
    """The running node, as a context needs it."""

    @property
    def info(self) -> NodeInfo: ...
    @property
    def repo_paths(self) -> Mapping[str, str]: ...
    def post(self, channel: str, body: Json) -> Coroutine[Any, Any, Message]: ...
    def report_progress(self, context: "Context", text: str) -> None: ...
    def spawn(self, plan: Plan, parent_id: str) -> Coroutine[Any, Any, Worker | UnverifiedSpawn]: ...


def with_loop_guard(data: Json | None, invocation_id: str | None = None) -> Json:
    """Mark a message that a handler posts, so that it fires no trigger. Outside a handler, `data` is as it was."""
    invocation_id = invocation_id or _invocation_id.get()
    return {**(data or {}), "action_invocation_id": invocation_id} if invocation_id else data or {}


class Context:
    message: Message | None = None
    """The message that fired the trigger, or None for a direct call."""
    deadline: float | None = None
    """When the action's timeout ends, on the clock of `time.monotonic`."""

    def __init__(self, host: Host, action: str, invocation_id: str) -> None:
        self.action = action
        self.invocation_id = invocation_id
        self.cancelled = threading.Event()
        """Set once the invocation has been failed for a timeout or a shutdown. A thread cannot be stopped from
        outside, so a long sync handler should watch this. An async one is cancelled as well."""
        self._host = host
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        _invocation_id.set(invocation_id)

    @property
    def node(self) -> NodeInfo:
        return self._host.info

    @property
    def repo_paths(self) -> Mapping[str, str]:
        return self._host.repo_paths

    def repo_path(self, key: str) -> Path:
        """The checkout that `repo_paths` gives for `owner/name`."""
        if key not in self._host.repo_paths:
            raise ActionError(f"The node {self.node.name!r} has no checkout of {key!r}", code="unmapped_repo")
        return Path(self._host.repo_paths[key])

    def progress(self, text: str) -> None:
        """Write a line about this invocation to the node's log. The protocol has no way to tell the caller."""
        self._host.report_progress(self, text)

    def send_message(
        self,
        to: str,
        text: str,
        *,
        from_: str | None = None,
        mode: Literal["wait", "steer"] | None = None,
        data: Json | None = None,
        allow_triggers: bool = False,
    ) -> Awaitable[Message]:
        """Post to a channel, as the agent named `from_` or after the node.

        Await it in an async handler. In a sync one just call it: it returns once the message is stored.
        The message fires no trigger unless `allow_triggers` is set, so a reply cannot start a loop.
        """
        data = data if allow_triggers else with_loop_guard(data, self.invocation_id)
        body = {"text": text, "from": from_, "mode": mode, "data": data}
        posting = self._host.post(
            to.removeprefix("#"), {key: value for key, value in body.items() if value is not None}
        )
        return self._from_any_thread(posting)

    def spawn_agent(
        self,
        harness: str | Harness,
        *,
        name: str,
        task: str | None = None,
        repo: str | None = None,
        reply_to: str | None = None,
        metadata: Json | None = None,
        **options: Unpack[SpawnOptions],
    ) -> Awaitable[Worker | UnverifiedSpawn]:
        """Start a worker on this node, and give it once it is ready. The options are those of `spawn`.

        Await it in an async handler. In a sync one, it returns a finished future: take its `.result()`.
        Raises SpawnFailed, and SpawnUnconfirmed if it is not known whether the worker came up.
        """
        request = AgentRequest(name=name, task=task, repo=repo, reply_to=reply_to, metadata=metadata or {})
        return self.spawn_planned(Recipe(harness, options).plan(request, self._host.repo_paths))

    def spawn_planned(self, plan: Plan) -> Awaitable[Worker | UnverifiedSpawn]:
        return self._from_any_thread(self._host.spawn(plan, self.invocation_id))

    def _from_any_thread(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        if threading.get_ident() == self._loop_thread:
            return work
        done: asyncio.Future[T] = asyncio.Future(loop=self._loop)
        done.set_result(asyncio.run_coroutine_threadsafe(work, self._loop).result())
        return done
