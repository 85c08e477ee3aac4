"""`Workspace`: the calling side of a fleet."""

import itertools
import secrets
import time
from collections.abc import Mapping
from typing import Any, Literal, Self, Unpack, overload

from pydantic import BaseModel

from relay_sdk.fleet import waiting
from relay_sdk.fleet.caller import Caller
from relay_sdk.fleet.connection import Connection
from relay_sdk.fleet.context import with_loop_guard
from relay_sdk.fleet.errors import BrokerError, InvocationFailed, InvocationTimeout
from relay_sdk.fleet.http import REQUEST_SECONDS, path
from relay_sdk.fleet.spawning import confirmation, placing
from relay_sdk.fleet.spawning.placing import Spawn
from relay_sdk.fleet.trigger_sync import create_channel
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import HANDLER_UNAVAILABLE
from relay_sdk.wire.objects import Agent, Invocation, Message, Node, Trigger, UnverifiedSpawn, Worker

Input = Mapping[str, Any] | BaseModel | None

_ROSTER_SECONDS = 2
_NOT_THERE = (HANDLER_UNAVAILABLE, "action_not_found", "node_not_found")


class Workspace:
    """Use it with `async with`, or call `close`.

    Invoking and posting need an agent identity. Unless the connection has one, it is registered on first use and
    kept in the state file.
    """

    def __init__(self, connection: Connection | None = None) -> None:
        self._caller = Caller(connection or Connection())
        self._broker = self._caller.broker
        self._offering: dict[str, tuple[float, list[str]]] = {}
        self._turn = itertools.count()

    @property
    def url(self) -> str:
        return self._broker.url

    async def close(self) -> None:
        await self._broker.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def nodes(self, *, capability: str | None = None, name: str | None = None) -> list[Node]:
        """The roster, offline nodes included, without the implicit node that each agent has."""
        params = {key: value for key, value in {"capability": capability, "name": name}.items() if value is not None}
        found = await self._caller.read(path("nodes"), params=params | {"providers": "true"})
        return [
            node
            for node in (Node.model_validate(entry) for entry in found if entry.get("role") != "direct")
            if name in (None, node.name) and (capability is None or node.offers(capability))  # old engines don't filter
        ]

    async def triggers(self) -> list[Trigger]:
        return [Trigger.model_validate(entry) for entry in await self._caller.read(path("triggers"))]

    async def agents(self) -> list[Agent]:
        """Every agent and person, each with the node that hosts it, if one does."""
        hosts = {
            binding["agent_id"]: node.name
            for node in await self.nodes()
            for binding in await self._caller.read(path("nodes", node.name, "agents"))
        }
        found = await self._caller.read(path("agents"))
        return [Agent.model_validate({**entry, "node": hosts.get(entry["id"])}) for entry in found]

    async def presence(self) -> dict[str, str]:
        """`online` or `offline`, by name. Unlike `agents`, this needs no workspace key."""
        return {each["agent_name"]: each["status"] for each in await self._caller.read(path("agents", "presence"))}

    async def messages(self, channel: str, *, limit: int = 50) -> list[Message]:
        """The latest messages, at most 100, oldest first. For `@name`, those of the DM with that agent."""
        name, params = channel.removeprefix("#"), {"limit": limit}
        if channel.startswith("@"):
            conversations = [
                each
                for each in await self._caller.as_agent("GET", path("dm", "conversations"))
                if each["type"] == "1:1" and any(p["agent_name"] == channel[1:] for p in each["participants"])
            ]
            latest = max(conversations, key=lambda each: each["created_at"], default=None)  # a name can be used again
            found = latest and await self._caller.as_agent("GET", path("dm", latest["id"], "messages"), params=params)
            return [Message.model_validate(entry) for entry in reversed(found or [])]
        found = await self._caller.read(path("channels", name, "messages"), params=params)
        return [Message.model_validate({"channel_name": name, **entry}) for entry in reversed(found)]

    async def remove_provider(self, node: str, provider: str) -> None:
        """Take a dead process's capabilities off its node."""
        await self._caller.as_owner("DELETE", path("nodes", node, "providers", provider))

    async def post(
        self, channel: str, text: str, *, data: Json | None = None, create: bool = False, allow_triggers: bool = False
    ) -> Message:
        """Post once, even if the request has to be repeated. `@name` in place of a channel sends a DM.

        With `create`, a missing channel is made. From inside a handler the message fires no trigger, unless
        `allow_triggers` is set.
        """
        name = channel.removeprefix("#")
        body = {"text": text, "data": (data or {}) if allow_triggers else with_loop_guard(data)}
        options = {"key": secrets.token_hex(16), "repeat_for": REQUEST_SECONDS}
        if channel.startswith("@"):
            sent = await self._caller.as_agent("POST", path("dm"), {"to": channel[1:], **body}, **options)
            return Message.model_validate({**sent, **sent.get("message", {})})
        try:
            posted = await self._caller.as_agent("POST", path("channels", name, "messages"), body, **options)
        except BrokerError as error:
            if not (create and error.code == "channel_not_found"):
                raise
            await create_channel(self._broker, await self._caller.reading_token(), name)
            return await self.post(name, text, data=data, allow_triggers=allow_triggers)
        return Message.model_validate({"channel_name": name, **posted})

    async def reply(self, message_id: str, text: str, *, data: Json | None = None) -> Message:
        """Post in a message's thread."""
        where, body = path("messages", message_id, "replies"), {"text": text, "data": data or {}}
        posted = await self._caller.as_agent("POST", where, body, key=secrets.token_hex(16), repeat_for=REQUEST_SECONDS)
        return Message.model_validate(posted)

    async def inbox(self) -> Json:
        """The caller's `unread_channels`, `mentions`, `unread_dms` and `recent_reactions`."""
        return dict(await self._caller.as_agent("GET", path("inbox")))

    async def invoke(
        self,
        action: str,
        input: Input = None,
        *,
        node: str | None = None,
        timeout: float = 60,
        wait: bool = True,
        check: bool = True,
        idempotency_key: str | None = None,
    ) -> Invocation:
        """Run an action on `node`, or on the live nodes that offer it in turn, and wait for its result.

        Raises InvocationFailed, unless `check` is off, and InvocationTimeout. With `wait` off it returns as soon as
        the broker has the call. A second call with the same `idempotency_key` gives the first one's invocation.
        """
        deadline = time.monotonic() + timeout
        body = {"input": input if isinstance(input, BaseModel) else dict(input or {})}
        refused: list[str | None] = []
        target = await self._choose(action, node, refused)
        while True:
            try:
                invocation = await self._caller.start(action, target, body, idempotency_key, deadline, wait=wait)
                break
            except BrokerError as error:  # refused, so nothing ran, and another node may be tried
                if error.code not in _NOT_THERE:
                    raise
                self._offering.pop(action, None)
                refused.append(target)
                if (target := await self._choose(action, node, refused)) in (None, *refused):
                    if node is None and error.code == "action_not_found":
                        raise await self._not_offered(action) from None
                    raise
        return await self._finish(invocation, deadline, timeout, check) if wait else invocation

    async def wait(self, invocation: Invocation, *, timeout: float = 60, check: bool = True) -> Invocation:
        """Wait for an invocation that `invoke` left running."""
        return await self._finish(invocation, time.monotonic() + timeout, timeout, check)

    @overload
    async def spawn(
        self, harness: str | None = None, *, name: str, verify_ready: Literal[True] = True, **options: Unpack[Spawn]
    ) -> Worker: ...
    @overload
    async def spawn(
        self, harness: str | None = None, *, name: str, verify_ready: Literal[False], **options: Unpack[Spawn]
    ) -> UnverifiedSpawn: ...
    @overload
    async def spawn(
        self, harness: str | None = None, *, name: str, verify_ready: bool, **options: Unpack[Spawn]
    ) -> Worker | UnverifiedSpawn: ...
    async def spawn(
        self, harness: str | None = None, *, name: str, verify_ready: bool = True, **options: Unpack[Spawn]
    ) -> Worker | UnverifiedSpawn:
        """Start a worker from a harness or a `persona`, on a live node that offers it and has room.

        Raises SpawnFailed, and SpawnUnconfirmed if it is not known whether the worker came up.
        """
        roster = await self.nodes(name=options.get("node"))
        return await placing.spawn(self._caller, roster, harness, name, verify_ready, options)

    async def confirm_spawn(self, invocation_id: str, *, timeout: float = placing.SPAWN_SECONDS) -> Worker:
        """Find out how an unconfirmed or unverified spawn ended. It starts nothing, and raises as `spawn` does."""
        return await confirmation.follow(self._broker, self._caller.read, invocation_id, timeout)

    async def subscribe(self, worker: Worker, channel: str) -> None:
        """Make a worker a recipient of a channel, which is made if there is none. The caller joins it too."""
        if not isinstance(worker, Worker):
            remedy = "Pass what `spawn` or `confirm_spawn` returns"
            raise TypeError(
                f"Only a worker that is known to be ready can be subscribed, not {type(worker).__name__}. {remedy}."
            )
        name = channel.removeprefix("#")
        await create_channel(self._broker, await self._caller.reading_token(), name)
        await self._caller.as_agent("POST", path("channels", name, "join"))
        await self._caller.as_agent("POST", path("channels", name, "invite"), {"agent_name": worker.name})

    async def release(
        self, worker: Worker | str, *, reason: str | None = None, delete_agent: bool = False, timeout: float = 60
    ) -> None:
        """Stop a worker and all that it started. With `delete_agent` it also leaves the roster, node or no node."""
        deadline = time.monotonic() + timeout
        body = {"name": worker if isinstance(worker, str) else worker.name, "delete_agent": delete_agent}
        ack = await self._caller.as_agent(
            "POST", path("agents", "release"), body | ({"reason": reason} if reason else {})
        )
        await self._finish(Invocation.model_validate(ack), deadline, timeout, check=True)

    async def _choose(self, action: str, wanted: str | None, refused: list[str | None]) -> str | None:
        """The node to call. None if no node offers the action, which an agent may still host."""
        expires_at, names = self._offering.get(action, (0, []))
        if expires_at < time.monotonic():  # this is also how the broker's extensions become known
            offering = await self.nodes(capability=action)
            names = [node.name for node in [each for each in offering if each.can_run(action)] or offering]
            self._offering[action] = (time.monotonic() + _ROSTER_SECONDS, names)
        names = [wanted] if wanted is not None else [name for name in names if name not in refused]
        return names[next(self._turn) % len(names)] if names else None

    async def _not_offered(self, action: str) -> BrokerError:
        live = [node for node in await self.nodes() if node.live]
        offered = sorted({capability.name for node in live for capability in node.capabilities})
        hint = f"Live nodes offer {', '.join(offered)}" if offered else "No node is online"
        return BrokerError("action_not_found", f"Nothing can run {action!r}. {hint}", 404)

    async def _finish(self, invocation: Invocation, deadline: float, timeout: float, check: bool) -> Invocation:
        invocation = await waiting.until_finished(self._broker, self._caller.read, invocation, deadline)
        if not invocation.finished:
            raise InvocationTimeout(invocation, timeout)
        if check and invocation.status != "completed":
            raise InvocationFailed(invocation)
        return invocation
