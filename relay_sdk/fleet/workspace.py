"""`Workspace`: the calling side of a fleet."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel

from relay_sdk.fleet import enrollment
from relay_sdk.fleet.connection import Connection
from relay_sdk.fleet.context import with_loop_guard
from relay_sdk.fleet.errors import BrokerError, FleetError, InvocationFailed, InvocationTimeout
from relay_sdk.fleet.http import REQUEST_SECONDS, Broker, path
from relay_sdk.fleet.state import Credential
from relay_sdk.fleet.trigger_sync import create_channel
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import HANDLER_UNAVAILABLE, NODE_INVOKE_KEYS, WAIT
from relay_sdk.wire.objects import Invocation, Message, Node, Trigger

Input = Mapping[str, Any] | BaseModel | None

_LONGEST_HOLD_SECONDS = 30
_ROSTER_SECONDS = 2
_NOT_THERE = (HANDLER_UNAVAILABLE, "action_not_found", "node_not_found")


class Workspace:
    """Use it with `async with`, or call `close`.

    Invoking and posting need an agent identity. One is registered on first use, and kept in the state file.
    """

    def __init__(self, connection: Connection | None = None) -> None:
        self._connection = connection or Connection()
        self._settings = self._connection.resolve()
        self._broker = Broker(self._settings.url)
        self._caller_token: str | None = None
        self._registering = asyncio.Lock()
        self._offering: dict[str, tuple[float, list[str]]] = {}
        self._turn = itertools.count()

    @property
    def url(self) -> str:
        return self._settings.url

    async def close(self) -> None:
        await self._broker.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def nodes(self, *, capability: str | None = None, name: str | None = None) -> list[Node]:
        """The roster, offline nodes included, without the implicit node that each agent has."""
        params = {key: value for key, value in {"capability": capability, "name": name}.items() if value is not None}
        found = await self._as_owner("GET", path("nodes"), params=params | {"providers": "true"})
        return [
            node
            for node in (Node.model_validate(entry) for entry in found if entry.get("role") != "direct")
            if name in (None, node.name) and (capability is None or node.offers(capability))  # old engines don't filter
        ]

    async def triggers(self) -> list[Trigger]:
        return [Trigger.model_validate(entry) for entry in await self._as_owner("GET", path("triggers"))]

    async def messages(self, channel: str, *, limit: int = 50) -> list[Message]:
        """The channel's latest messages, at most 100, oldest first."""
        name = channel.removeprefix("#")
        found = await self._as_owner("GET", path("channels", name, "messages"), params={"limit": limit})
        return [Message.model_validate({"channel_name": name, **entry}) for entry in reversed(found)]

    async def remove_provider(self, node: str, provider: str) -> None:
        """Take a dead process's capabilities off its node."""
        await self._as_owner("DELETE", path("nodes", node, "providers", provider))

    async def post(
        self, channel: str, text: str, *, data: Json | None = None, create: bool = False, allow_triggers: bool = False
    ) -> Message:
        """Post once, even if the request has to be repeated. With `create`, a missing channel is made.

        From inside a handler the message fires no trigger, unless `allow_triggers` is set.
        """
        name = channel.removeprefix("#")
        body = {"text": text, "data": (data or {}) if allow_triggers else with_loop_guard(data)}
        options = {"key": secrets.token_hex(16), "repeat_for": REQUEST_SECONDS}
        try:
            posted = await self._as_caller("POST", path("channels", name, "messages"), body, **options)
        except BrokerError as error:
            if not (create and error.code == "channel_not_found"):
                raise
            await create_channel(self._broker, await self._key(), name)
            return await self.post(name, text, data=data, allow_triggers=allow_triggers)
        return Message.model_validate({"channel_name": name, **posted})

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
                invocation = await self._start(action, target, body, idempotency_key, deadline, wait)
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

    async def _start(
        self, action: str, node: str | None, body: Json, key: str | None, deadline: float, wait: bool
    ) -> Invocation:
        honours_key = NODE_INVOKE_KEYS in self._broker.extensions
        if key is not None and node is not None and not honours_key:
            raise FleetError("This broker ignores idempotency keys on a node's actions, so the call was not made")
        answer = await self._as_caller(
            "POST",
            path(*(("nodes", node) if node else ()), "actions", action, "invoke"),
            body,
            key=key or (secrets.token_hex(16) if honours_key else None),
            repeat_for=deadline - time.monotonic() if honours_key else 0,
            **(self._held_until(deadline) if wait else {}),
        )
        return Invocation.model_validate(answer)

    async def _finish(self, invocation: Invocation, deadline: float, timeout: float, check: bool) -> Invocation:
        pause = 0.02
        # A replayed acknowledgement can say "completed" and still lack the output.
        while not (invocation.finished and "output" in invocation.model_fields_set):
            if (remaining := deadline - time.monotonic()) <= 0 and not invocation.finished:
                raise InvocationTimeout(invocation, timeout)
            if not (held := self._held_until(deadline)):
                await asyncio.sleep(min(pause := min(pause * 1.5, 1), remaining))
            where = path("actions", invocation.action_name, "invocations", invocation.invocation_id)
            answer = await self._as_owner("GET", where, repeat_for=remaining, **held)
            invocation = Invocation.model_validate({"output": None, **answer})
        if check and invocation.status != "completed":
            raise InvocationFailed(invocation)
        return invocation

    def _held_until(self, deadline: float) -> Json:
        """Options that have the broker hold its answer for the result, if it can."""
        if WAIT not in self._broker.extensions:
            return {}
        seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_HOLD_SECONDS)
        return {"params": {"wait_ms": int(seconds * 1000) + 1}, "timeout": seconds + REQUEST_SECONDS}

    async def _key(self) -> str:
        key = self._settings.api_key
        if key is None:
            self._settings, key = await enrollment.with_key(self._broker, self._connection)
        return key

    async def _as_owner(self, method: str, path: str, **options: Any) -> Any:
        if method == "GET":
            options.setdefault("repeat_for", REQUEST_SECONDS)
        return await self._broker.call(method, path, await self._key(), **options)

    async def _as_caller(self, method: str, path: str, body: object, **options: Any) -> Any:
        token = self._caller_token or await self._caller(refused=None)
        try:
            return await self._broker.call(method, path, token, body, **options)
        except BrokerError as error:
            if error.code != "agent_token_invalid":
                raise
        return await self._broker.call(method, path, await self._caller(refused=token), body, **options)

    async def _caller(self, *, refused: str | None) -> str:
        async with self._registering:
            if self._caller_token is None or self._caller_token == refused:
                key = await self._key()
                _, file = await enrollment.open_state(self._broker, self._settings)
                async with file.locked() as state:
                    if state.caller is None or state.caller.token == refused:
                        agent = {"name": f"caller-{secrets.token_hex(3)}", "type": "human", "auto_join_general": False}
                        created = await self._broker.call("POST", path("agents"), key, agent)
                        state.caller = Credential(id=created["id"], token=created["token"])
                        file.write(state)
                    self._caller_token = state.caller.token
            return self._caller_token
