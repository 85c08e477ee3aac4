"""A node's capacity: takes the child invocations of its own spawns, and keeps the broker told of its workers."""

import asyncio
import secrets
from collections.abc import Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relay_sdk.fleet.definition import NodeDefinition
from relay_sdk.fleet.errors import BrokerError, SpawnFailed
from relay_sdk.fleet.events import Events
from relay_sdk.fleet.link import Link
from relay_sdk.fleet.results import Results
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.uplink import Uplink
from relay_sdk.fleet.workers import scratch
from relay_sdk.fleet.workers.membership import Membership
from relay_sdk.fleet.workers.worker import HostedWorker
from relay_sdk.harness import HarnessError, check_launch, check_machine, load_driver
from relay_sdk.harness.tools.loopback import load_server
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import OWN_CAPACITY


@dataclass(eq=False)
class Ticket:
    """Holds a name and a slot, from a handler's request until the worker's processes have gone."""

    plan: Plan
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    holders: int = 0
    placing: asyncio.Lock = field(default_factory=asyncio.Lock)
    ack: Json | None = None
    claimed: asyncio.Event = field(default_factory=asyncio.Event)
    child_id: str | None = None
    worker: HostedWorker | None = None


class WorkerHost:
    def __init__(
        self, definition: NodeDefinition, uplink: Uplink, results: Results, events: Events, home: Path
    ) -> None:
        self.capacity = OWN_CAPACITY + definition.name
        self.changed = asyncio.Event()
        """A heartbeat is due."""
        self.inventory_due = False
        self._definition = definition
        self._uplink = uplink
        self._results = results
        self._events = events
        self._home = home
        self._tickets: dict[str, Ticket] = {}
        self._open: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._roster = asyncio.Lock()
        """An inventory that crossed an `agent.register` would strike the new agent off."""
        self._stopped = False

    @property
    def active(self) -> int:
        return len(self._registered())

    def warm_up(self) -> None:
        """Import the slow libraries before the first spawn needs them, and clear up after a node that was killed."""
        spawns = [a.harnesses for a in self._definition.capabilities.values() if a.harnesses is not None]

        def load() -> None:
            scratch.sweep(self._home)
            for harness in (harness for harnesses in spawns for harness in harnesses):
                load_driver(harness)
            if any(not harnesses or harnesses[0].id != "scripted" for harnesses in spawns):
                load_server()

        if spawns:
            self._keep(asyncio.to_thread(load))

    def reserve(self, plan: Plan) -> Ticket:
        """The same request, made while its worker is still starting, shares that start. Raises SpawnFailed."""
        ticket, limit = self._tickets.get(plan.name), self._definition.max_agents
        if self._stopped:
            raise SpawnFailed("node_stopped", "The node is stopping")
        if ticket is None:
            if limit and len(self._tickets) >= limit:
                raise SpawnFailed("node_full", f"The node {self._events.node!r} is at its limit of {limit} agents")
            try:
                check_launch(plan.launch)
                check_machine(plan.launch)
            except HarnessError as error:
                raise SpawnFailed(error.code, str(error)) from None
            ticket = self._tickets[plan.name] = Ticket(plan)
        elif ticket.plan != plan or (ticket.worker and not ticket.worker.starting):
            problem = (
                f"This node already runs a worker named {plan.name!r}, from {ticket.child_id or 'another request'}"
            )
            raise SpawnFailed("spawn_agent_name_in_use", problem)
        ticket.holders += 1
        return ticket

    def give_back(self, ticket: Ticket) -> None:
        ticket.holders -= 1
        if not ticket.holders and ticket.worker is None:
            self._drop(ticket)

    async def cancel(self, ticket: Ticket, reason: str) -> None:
        if ticket.worker is None:
            self._drop(ticket)
        else:
            await ticket.worker.end(reason, forget=True)

    def take(self, invocation_id: str, action: str, input: object) -> bool:
        """Whether the invocation is the host's. A broker sends `release` whether or not it was offered."""
        if action != self.capacity and action != "release":
            return False
        input = input if isinstance(input, dict) else {}
        ticket = self._tickets.get(str(input.get("name")))
        if self._results.repeat(invocation_id) or invocation_id in self._open:
            return True
        if action == "release":
            if ticket is None and action in self._definition.capabilities:
                return False
            self._open.add(invocation_id)
            self._keep(self._release(invocation_id, str(input.get("name")), ticket.worker if ticket else None))
        elif ticket is None or ticket.id != input.get("ticket") or ticket.worker or self._stopped:
            problem = "No handler on this node is waiting for it. The node may have been restarted."
            self._results.add(invocation_id, error=f"spawn_failed: not_requested: {problem}")
        else:
            self._open.add(invocation_id)
            member = Membership(ticket.plan, invocation_id, self._uplink, self._roster, self.capacity)
            ticket.child_id = invocation_id
            ticket.worker = HostedWorker(ticket.plan, member, self._events, self._home)
            ticket.claimed.set()
            self._keep(self._attend(ticket, ticket.worker, invocation_id))
        return True

    def deliver(self, frame: Json) -> None:
        if not isinstance(frame.get("seq"), int) or frame["seq"] <= 0:  # a notice
            return
        ticket = self._tickets.get(str(frame.get("agent")))
        if ticket and ticket.worker and ticket.worker.member.id in (None, frame.get("agent_id")):
            ticket.worker.receive(frame)
        else:
            self.inventory_due = True
            self.changed.set()

    async def sync(self, link: Link) -> None:
        """Name every worker, which has its missed messages sent. One whose agent has been deleted is stopped."""
        self.inventory_due = False
        async with self._roster:
            workers = self._registered()
            try:
                reply = await link.request({"type": "inventory.sync", "agents": [w.member.entry for w in workers]})
            except BrokerError as error:
                self._events.warn("node.error", f"Fleet node error: {error}", error=str(error))
                reply = {}
        if reply.get("rebound_agents") != len(workers):
            for worker in workers:
                self._keep(worker.end_if_deleted())

    async def stop(self, seconds: float) -> None:
        """Turns that are under way have `seconds` to finish."""
        self._stopped = True
        workers = [ticket.worker for ticket in self._tickets.values() if ticket.worker]
        await asyncio.gather(*(worker.end("node_stopped", grace=seconds) for worker in workers))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)
        for task in self._tasks:
            task.cancel()

    async def _attend(self, ticket: Ticket, worker: HostedWorker, child_id: str) -> None:
        try:
            try:
                self._finish(child_id, output=await worker.ready)
            except SpawnFailed as error:
                self._drop(ticket)
                self._finish(child_id, error=self._events.scrub(f"spawn_failed: {error}"))
            await asyncio.wait([worker.life])
        finally:
            self._drop(ticket)

    async def _release(self, invocation_id: str, name: str, worker: HostedWorker | None) -> None:
        if worker is not None:
            await worker.end("released")
        self._finish(invocation_id, output={"released": True, "name": name})

    def _finish(self, invocation_id: str, **outcome: object) -> None:
        self._open.discard(invocation_id)
        self._results.add(invocation_id, **outcome)
        self._keep(self._report_after_results())

    async def _report_after_results(self) -> None:
        """A broker corrects its count when it reads a result, so a heartbeat ahead of that would count twice."""
        if self._uplink.link is not None and not self._stopped:
            await self._results.flushed.wait()
            self.changed.set()

    def _drop(self, ticket: Ticket) -> None:
        if self._tickets.get(ticket.plan.name) is ticket:
            del self._tickets[ticket.plan.name]
            self._keep(self._report_after_results())

    def _registered(self) -> list[HostedWorker]:
        return [t.worker for t in self._tickets.values() if t.worker and t.worker.member.is_bound]

    def _keep(self, work: Coroutine[Any, Any, Any]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
