"""A client's requests, each with the right one of its credentials."""

import asyncio
import secrets
import time
from typing import Any

from relay_sdk.fleet import enrollment, waiting
from relay_sdk.fleet.connection import Connection
from relay_sdk.fleet.errors import BrokerError, FleetError
from relay_sdk.fleet.http import REQUEST_SECONDS, Broker, path
from relay_sdk.fleet.state import Credential
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import NODE_INVOKE_KEYS
from relay_sdk.wire.objects import Invocation


class Caller:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._settings = connection.resolve()
        self.broker = Broker(self._settings.url)
        self._token = self._settings.agent_token
        self._registering = asyncio.Lock()

    async def reading_token(self) -> str:
        return self._settings.api_key or self._settings.agent_token or await self._key()

    async def read(self, path: str, **options: Any) -> Any:
        options.setdefault("repeat_for", REQUEST_SECONDS)
        return await self.broker.call("GET", path, await self.reading_token(), **options)

    async def as_owner(self, method: str, path: str) -> Any:
        return await self.broker.call(method, path, await self._key())

    async def as_agent(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        token = self._token or await self._register(refused=None)
        try:
            return await self.broker.call(method, path, token, body, **options)
        except BrokerError as error:
            if error.code != "agent_token_invalid" or self._settings.agent_token:
                raise
        return await self.broker.call(method, path, await self._register(refused=token), body, **options)

    async def start(
        self, action: str, node: str | None, body: Json, key: str | None, deadline: float, *, wait: bool
    ) -> Invocation:
        """Invoke an action. The request is repeated only where the broker honours its idempotency key."""
        honours_key = NODE_INVOKE_KEYS in self.broker.extensions
        if key is not None and node is not None and not honours_key:
            raise FleetError("This broker ignores idempotency keys on a node's actions, so the call was not made")
        answer = await self.as_agent(
            "POST",
            path(*(("nodes", node) if node else ()), "actions", action, "invoke"),
            body,
            key=key or (secrets.token_hex(16) if honours_key else None),
            repeat_for=deadline - time.monotonic() if honours_key else 0,
            **(waiting.held_until(self.broker, deadline) if wait else {}),
        )
        return Invocation.model_validate(answer)

    async def _key(self) -> str:
        key = self._settings.api_key
        if key is None:
            self._settings, key = await enrollment.with_key(self.broker, self._connection)
        return key

    async def _register(self, *, refused: str | None) -> str:
        async with self._registering:
            if self._token is None or self._token == refused:
                key = await self._key()
                _, file = await enrollment.open_state(self.broker, self._settings)
                async with file.locked() as state:
                    if state.caller is None or state.caller.token == refused:
                        agent = {"name": f"caller-{secrets.token_hex(3)}", "type": "human", "auto_join_general": False}
                        created = await self.broker.call("POST", path("agents"), key, agent)
                        state.caller = Credential(id=created["id"], token=created["token"])
                        file.write(state)
                    self._token = state.caller.token
            return self._token
