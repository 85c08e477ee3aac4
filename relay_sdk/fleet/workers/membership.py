"""A worker as an agent of the workspace: its name, its token, its channels and its posts."""

import asyncio
import math
from contextlib import suppress
from typing import Any

from relay_sdk.fleet.errors import BrokerError, BrokerUnreachable, FleetError, SpawnFailed
from relay_sdk.fleet.http import REQUEST_SECONDS, path
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.trigger_sync import create_channel
from relay_sdk.fleet.uplink import Uplink
from relay_sdk.fleet.workers.prompts import Prompt
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import GENERAL, HOSTING
from relay_sdk.wire.objects import Agent

_MESSAGE_CHARACTERS = 200_000
_LEAVING_SECONDS = 3


class Membership:
    id: str | None = None
    token: str
    is_bound = False
    _must_leave_general = False

    def __init__(self, plan: Plan, spawn_id: str, uplink: Uplink, roster: asyncio.Lock, capacity: str) -> None:
        self.spawn_id = spawn_id
        self.uplink = uplink
        self._plan = plan
        self._roster = roster
        self._host = f"{uplink.node.node_id}/{capacity}"
        self._registering: asyncio.Task[None] | None = None

    @property
    def entry(self) -> Json:
        return {"agent_id": self.id, "name": self._plan.name, "invocation_id": self.spawn_id}

    async def join(self) -> None:
        # Shielded, or a cancellation could leave an agent that nobody holds the token of.
        self._registering = asyncio.create_task(self._register())
        await asyncio.shield(self._registering)
        if self._must_leave_general:
            await self._call("POST", path("channels", GENERAL, "leave"))
        for channel in self._plan.channels:
            if channel != GENERAL:
                await create_channel(self.uplink.broker, self.token, channel)
                await self._call("POST", path("channels", channel, "join"))
        if key := self.uplink.node.api_key:
            about = {
                "host": self._host,
                "harness": self._plan.launch.harness.id,
                "persona": self._plan.about.get("persona"),
            }
            metadata = {key: value for key, value in self._plan.metadata.items() if key != "fleet"} | {HOSTING: about}
            await self._call("PATCH", path("agents", self._plan.name), {"metadata": metadata}, token=key)

    async def leave(self, *, forget: bool, released: bool) -> None:
        """With `forget`, its name is freed too. If the broker is away, the next inventory tells it."""
        with suppress(FleetError, TimeoutError):
            async with asyncio.timeout(_LEAVING_SECONDS if self.uplink.link else 0):
                if self._registering is not None:
                    await asyncio.wait([self._registering])
                was_bound, self.is_bound = self.is_bound, False
                if was_bound and not released and self.uplink.link is not None:
                    with suppress(TimeoutError):  # an engine before 8.7 does not answer
                        gone = self.uplink.link.request({"type": "agent.deregister", "agent_id": self.id})
                        await asyncio.wait_for(gone, _LEAVING_SECONDS / 3)
                    if forget:
                        await self._call(
                            "POST", path("agents", "release"), {"name": self._plan.name, "delete_agent": True}
                        )
        self.is_bound = False
        if self._registering is not None:
            self._registering.cancel()
            await asyncio.gather(self._registering, return_exceptions=True)

    async def is_deleted(self) -> bool:
        try:
            await self._call("GET", path("agent"))
        except FleetError as error:
            return isinstance(error, BrokerError) and error.status == 401
        return False

    async def answer(self, prompt: Prompt, text: str) -> None:
        """Waits for the broker for as long as it takes. The answer fires no trigger."""
        data = {"action_invocation_id": self.spawn_id, **prompt.next_hop}
        for at in range(0, len(text), _MESSAGE_CHARACTERS):
            body = {**prompt.body, "text": text[at : at + _MESSAGE_CHARACTERS], "data": data}
            await self._call("POST", prompt.answer_at, body, key=f"{self.id}-{prompt.seq}-{at}", repeat_for=math.inf)

    async def acknowledge(self, seq: int) -> None:
        await self.uplink.send({"type": "delivery.ack", "agent": self._plan.name, "up_to_seq": seq})

    async def _call(self, method: str, path: str, body: object = None, token: str | None = None, **options: Any) -> Any:
        options.setdefault("repeat_for", REQUEST_SECONDS)
        return await self.uplink.broker.call(method, path, token or self.token, body, **options)

    async def _register(self) -> None:
        frame: Json = {"type": "agent.register", "name": self._plan.name, "invocation_id": self.spawn_id}
        frame |= {} if GENERAL in self._plan.channels else {"auto_join_general": False}
        reclaimed = False
        while not self.is_bound:
            link = await self.uplink.connected()
            try:
                async with self._roster:
                    reply = await link.request(frame)
                    self.id, self.token, self.is_bound = reply["agent_id"], reply["token"], True
            except BrokerUnreachable:
                await asyncio.sleep(0.05)
            except BrokerError as error:
                if error.code == "invalid_message" and frame.pop("auto_join_general", True) is False:
                    self._must_leave_general = True  # an engine before 8.7 has no such flag
                    continue
                if error.code != "agent_already_exists":
                    raise SpawnFailed("node_full" if "capacity" in error.code else error.code, str(error)) from None
                if reclaimed or not await self._reclaim():
                    remedy = "Use another name, or release that one with delete_agent."
                    raise SpawnFailed("spawn_agent_name_in_use", f"{error}. {remedy}") from None
                reclaimed = True

    async def _reclaim(self) -> bool:
        """Delete a namesake that was once a worker and can never come back. That needs the workspace key."""
        if (key := self.uplink.node.api_key) is None:
            return False
        try:
            return await self._delete_namesake(key)
        except BrokerError as error:  # another node has got there first
            if error.code not in ("agent_not_found", "agent_identity_conflict"):
                raise
            return True

    async def _delete_namesake(self, key: str) -> bool:
        found = await self._call("GET", path("agents", self._plan.name), token=key)
        if not isinstance(found, dict):  # its name is that of another route
            return False
        agent = Agent.model_validate(found)
        if not isinstance(fleet := agent.metadata.get("fleet"), dict):
            return False
        ours = fleet.get("invocation_id") == self.spawn_id or agent.hosting.get("host") == self._host
        if not ours and (agent.status != "offline" or await self._is_hosted(agent.id, fleet.get("node_id"), key)):
            return False
        # Hosted ignores the guard.
        await self._call("DELETE", path("agents", self._plan.name), token=key, params={"expected_agent_id": agent.id})
        return True

    async def _is_hosted(self, agent_id: str, node_id: object, key: str) -> bool:
        """An agent whose node has only lost its connection is offline too."""
        for node in await self._call("GET", path("nodes"), token=key):
            if node["id"] == node_id:
                bindings = await self._call("GET", path("nodes", node["name"], "agents"), token=key)
                return any(binding["agent_id"] == agent_id for binding in bindings)
        return False
