"""A handler's side of a spawn: asks the broker for a child invocation, and waits for what becomes of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from relay_sdk.fleet.errors import BrokerError, BrokerUnreachable, SpawnFailed, SpawnUnconfirmed
from relay_sdk.fleet.events import Events
from relay_sdk.fleet.options import ServeOptions
from relay_sdk.fleet.spawning import confirmation
from relay_sdk.fleet.spawning.official import with_official_fields
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.uplink import Uplink
from relay_sdk.fleet.workers.host import Ticket, WorkerHost
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import HANDLER_UNAVAILABLE
from relay_sdk.wire.objects import UnverifiedSpawn, Worker

_OLD_ENGINE = "The engine must support node-owned spawn status reads, so it needs upgrading"


class Spawner:
    def __init__(
        self,
        host: WorkerHost,
        uplink: Uplink,
        events: Events,
        options: ServeOptions,
        offer_capacity: Callable[[], Awaitable[None]],
    ) -> None:
        self._host = host
        self._uplink = uplink
        self._events = events
        self._seconds = options.spawn_confirmation_seconds
        self._offer_capacity = offer_capacity
        self._official: set[str] = set()
        self._limits: set[asyncio.Timeout] = set()

    def notice_capacity(self, capabilities: list[Json]) -> None:
        """From the node's roster entry: what an official broker on it can spawn."""
        self._official = {each["name"] for each in capabilities if each.get("kind") != "action"}

    def interrupt(self) -> None:
        for limit in self._limits:
            if not limit.expired():
                limit.reschedule(0)

    async def spawn(self, plan: Plan, parent_id: str) -> Worker | UnverifiedSpawn:
        deadline, ticket, child_id = time.monotonic() + self._seconds, None, None
        try:
            async with asyncio.timeout(self._seconds) as limit:
                self._limits.add(limit)
                if (ack := await self._delegate(plan, parent_id)) is None:
                    ticket = self._host.reserve(plan)
                    ack = await self._place(ticket, parent_id)
                if not isinstance(child_id := ack.get("invocation_id"), str):
                    raise SpawnUnconfirmed(None, "The broker gave no invocation id", code="spawn_confirmation_missing")
                if not plan.verify_ready:
                    if ticket is not None:
                        await ticket.claimed.wait()  # it is dropped below, if its child has not come
                    return UnverifiedSpawn(placement=ack)
                return await self._confirm(child_id, ticket, deadline)
        except TimeoutError:
            if ticket is not None and (child_id := ticket.child_id) is None:
                raise SpawnFailed("not_placed", "The node lost its broker, or was stopped. Nothing started.") from None
            raise SpawnUnconfirmed(child_id, f"is not ready yet. {confirmation.RECONCILE}") from None
        finally:
            self._limits.discard(limit)
            if ticket is not None:
                self._host.give_back(ticket)

    async def _confirm(self, child_id: str, ticket: Ticket | None, deadline: float) -> Worker:
        try:
            child = await confirmation.finished(self._uplink.broker, self._uplink.read, child_id, deadline)
        except BrokerError as error:
            if error.status not in (401, 403, 404):
                raise SpawnUnconfirmed(child_id, f"could not be read: {error}. {confirmation.RECONCILE}") from None
            if ticket is None:
                raise SpawnUnconfirmed(child_id, f"cannot be read. {_OLD_ENGINE}: {error}") from None
            await self._host.cancel(ticket, "engine_too_old")
            raise SpawnFailed("engine_too_old", f"{_OLD_ENGINE}: {error}", child_id) from None
        return confirmation.verdict(child)

    async def _place(self, ticket: Ticket, parent_id: str) -> Json:
        """A request whose answer was lost is made again, unless its child has come all the same."""
        await self._offer_capacity()
        plan = ticket.plan
        input = {"name": plan.name, "cli": plan.launch.harness.id, "capability": self._host.capacity}
        input |= {"ticket": ticket.id, "invocation_id": parent_id}
        async with ticket.placing:
            while ticket.ack is None:
                link = await self._uplink.connected()
                try:
                    if ticket.child_id is None:
                        frame = {"type": "node.spawn", "input": input | {"verify_ready": plan.verify_ready}}
                        ticket.ack = await link.request(frame)
                except BrokerUnreachable:
                    await asyncio.sleep(0.05)
                except BrokerError as error:
                    if ticket.child_id is None:
                        cause = "node_full" if error.code == HANDLER_UNAVAILABLE else error.code
                        raise SpawnFailed(cause, str(error)) from None
                if ticket.child_id not in (None, (ticket.ack or {}).get("invocation_id")):
                    ticket.ack = {"invocation_id": ticket.child_id, "action_name": "spawn", "status": "dispatched"}
        return ticket.ack

    async def _delegate(self, plan: Plan, parent_id: str) -> Json | None:
        """Hand the spawn to the official broker on this node. None if that cannot run it."""
        harness = plan.launch.harness.id
        if not plan.delegable or f"spawn:{harness}" not in self._official:
            return None
        given = {"name": plan.name, "task": plan.task, "model": plan.launch.model, "channels": [*plan.channels]}
        input: Json = {key: value for key, value in given.items() if value} | {"metadata": plan.metadata}
        input |= {"capability": harness, "invocation_id": parent_id, "verify_ready": plan.verify_ready}
        input = with_official_fields(harness, input | {"skip_relay_prompt": not plan.relay_prompt})
        try:
            ack: Json = await (await self._uplink.connected()).request({"type": "node.spawn", "input": input})
        except BrokerUnreachable as error:
            raise SpawnUnconfirmed(
                None, f"{error}. The worker may come up.", code="spawn_confirmation_missing"
            ) from None
        except BrokerError:  # it has gone
            return None
        message = f'The official broker runs "{plan.name}", with no sandbox. Set permission= to keep it on this node.'
        self._events.warn("worker.delegated", message, worker=plan.name)
        return ack
