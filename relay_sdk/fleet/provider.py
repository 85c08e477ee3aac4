"""Keeps a node's provider registered: connects, registers, sends heartbeats, and does it all again after a drop."""

import asyncio
import itertools
import random
import time
import uuid
from contextlib import suppress

from relay_sdk.fleet import enrollment
from relay_sdk.fleet.connection import Connection
from relay_sdk.fleet.context import Context, NodeInfo
from relay_sdk.fleet.definition import NodeDefinition
from relay_sdk.fleet.enrollment import Identity
from relay_sdk.fleet.errors import BrokerError, BrokerUnreachable, FleetError, is_passing
from relay_sdk.fleet.events import Events
from relay_sdk.fleet.link import Link
from relay_sdk.fleet.options import ServeOptions
from relay_sdk.fleet.runner import Runner
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.trigger_sync import DECLARED, TriggerSync
from relay_sdk.fleet.uplink import Uplink
from relay_sdk.fleet.workers.host import WorkerHost
from relay_sdk.fleet.workers.spawner import Spawner
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import CURSOR, RUNS_ONCE
from relay_sdk.wire.objects import Message, UnverifiedSpawn, Worker
from relay_sdk.wire.version import VERSION

_REPEAT_WARNING_SECONDS = 60
_CONFLICT_SECONDS = 3
"""After a crash, the broker may take a moment to notice that the last process has gone."""


class Provider:
    def __init__(
        self, definition: NodeDefinition, connection: Connection, options: ServeOptions, events: Events
    ) -> None:
        self.repo_paths = definition.repo_paths
        self.last_error: FleetError | None = None
        settings = connection.resolve()
        self.uplink = Uplink(settings.url)
        self.triggers = TriggerSync(definition, self.uplink.broker, events)
        self.runner = Runner(definition, self, events, self.triggers.find)
        self.workers = WorkerHost(definition, self.uplink, self.runner.results, events, settings.home)
        self.spawner = Spawner(self.workers, self.uplink, events, options, self._offer_capacity)
        self._definition = definition
        self._connection = connection
        self._options = options
        self._events = events
        # One instance for the life of the process, so that it can take its name back from its own half-open socket.
        self._instance = {"name": definition.name, "instance_id": uuid.uuid4().hex}
        self._identity: Identity | None = None
        self._registrations = 0
        self._reports_load = False
        self._hosts = any(action.harnesses is not None for action in definition.capabilities.values())
        self._registering = asyncio.Lock()

    @property
    def info(self) -> NodeInfo:
        definition = self._definition
        return NodeInfo(self._events.node, (*definition.capabilities,), (*definition.repo_keys,), definition.max_agents)

    def report_progress(self, context: Context, text: str) -> None:
        fields = {"action": context.action, "invocationId": context.invocation_id}
        self._events.info("action.progress", f'Action "{context.action}": {text}', **fields)

    async def post(self, channel: str, body: Json) -> Message:
        return await self.uplink.post(channel, body)

    async def spawn(self, plan: Plan, parent_id: str) -> Worker | UnverifiedSpawn:
        return await self.spawner.spawn(plan, parent_id)

    async def run(self) -> None:
        """Ends only by raising the error that another attempt would not cure."""
        pause, contested_at = 0.0, None
        warned_at: dict[str, float] = {}
        while True:
            registrations = self._registrations
            try:
                await self._serve(await self._connect())
            except FleetError as error:
                contested = isinstance(error, BrokerError) and error.code == "provider_instance_conflict"
                contested_at = (contested_at or time.monotonic()) if contested else None
                passing = time.monotonic() - contested_at < _CONFLICT_SECONDS if contested_at else is_passing(error)
                lasting = not (passing and self._options.reconnect)
                since = time.monotonic() - _REPEAT_WARNING_SECONDS
                fresh = self._registrations > registrations
                warned_at = {text: at for text, at in warned_at.items() if at > since and not fresh}
                if self.runner.accepting and (lasting or str(error) not in warned_at):
                    self._events.warn("node.error", f"Fleet node error: {error}", error=str(error))
                    warned_at[str(error)] = time.monotonic()
                self.last_error = error
                if lasting:
                    raise
            pause = min(
                0.1 if self._registrations > registrations else pause * 2 or 0.1, self._options.max_reconnect_seconds
            )
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def heartbeat(self) -> None:
        frame = {"type": "node.heartbeat", "provider": self._instance, "load": self.runner.load}
        frame |= {"active_agents": self.workers.active, "handlers_live": self.runner.accepting}
        await self.uplink.send(frame | ({"load_reported": True} if self._reports_load else {}))

    async def deregister(self) -> None:
        await self.uplink.send({"type": "node.deregister", "provider": self._instance})

    async def _connect(self) -> Link:
        """With the identity that worked last, or else with one looked up afresh: the broker may be a new one."""
        refused_token = None
        for last_chance in (False, False, True):
            if self._identity is None or refused_token is not None:
                name = self._options.name or self._definition.name
                self._identity = await enrollment.identify(
                    self.uplink.broker, self._connection, name, refused_token=refused_token
                )
                self._events.node = self._identity.name
            try:
                seconds = self._options.heartbeat_seconds
                return await Link.open(
                    self.uplink.broker.url, self._identity.token, ping_seconds=seconds, on_frame=self._on_frame
                )
            except BrokerError as error:
                if error.status != 401 or last_chance:
                    raise
                refused_token = self._identity.token
        raise AssertionError

    async def _serve(self, link: Link) -> None:
        assert self._identity is not None
        tasks = [asyncio.create_task(link.read()), asyncio.create_task(self._attend(link, self._identity))]
        try:
            finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in sorted(finished, key=tasks.index, reverse=True):
                task.result()
        finally:
            self.uplink.use(None)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await link.close()
            await self.uplink.broker.close()  # its idle connections may be as dead as the socket

    async def _attend(self, link: Link, node: Identity) -> None:
        self.uplink.node = node
        async with self._registering:
            await self._register(link)
            self.uplink.use(link)
        self._announce()
        self.runner.results.repeat_latest()
        tasks = [
            asyncio.create_task(w) for w in (link.write(self.runner.results), self._beat(link), self.triggers.run(node))
        ]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _register(self, link: Link) -> None:
        reply = await link.request(self._register_frame(self.uplink.node))
        self._check_accepted(reply)
        self.spawner.notice_capacity(reply.get("capabilities") or [])
        if self._hosts:
            await self.workers.sync(link)

    async def _offer_capacity(self) -> None:
        """A node that has no spawn capability becomes a host when a handler first spawns."""
        async with self._registering:
            was_host, self._hosts = self._hosts, True
            if not was_host and self.uplink.link is not None:
                with suppress(BrokerUnreachable):  # then the next link registers it
                    await self._register(self.uplink.link)

    async def _beat(self, link: Link) -> None:
        for beat in itertools.count():
            self.workers.changed.clear()
            await self.heartbeat()
            # An older engine answers an inventory by placing the node's running actions again.
            if self.workers.inventory_due or (beat % 4 == 3 and self.workers.active and not self.runner.load):
                await self.workers.sync(link)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.workers.changed.wait(), self._options.heartbeat_seconds)

    def _register_frame(self, node: Identity) -> Json:
        definition, capabilities = self._definition, []
        for name, action in definition.capabilities.items():
            published = {
                "description": action.description,
                "input_schema": action.input_schema,
                DECLARED: [trigger.identity for trigger in definition.triggers if trigger.action == name],
                RUNS_ONCE: True,
            }
            metadata = definition.mask_json(action.metadata | {key: value for key, value in published.items() if value})
            capabilities.append(
                {"name": name, "kind": "action", "metadata": metadata} | ({"queue": True} if action.queue else {})
            )
        if self._hosts:
            capabilities.append({"name": self.workers.capacity, "kind": "capacity", "metadata": {RUNS_ONCE: True}})
            capabilities.append({"name": CURSOR, "kind": "capacity"})
        return {
            "type": "node.register",
            "name": node.name,
            "node_id": node.node_id,
            "provider": self._instance,
            "capabilities": capabilities,
            "max_agents": definition.max_agents or 0,
            "tags": definition.tags,
            "version": definition.version or f"relaylab/{VERSION}",
        }

    def _check_accepted(self, reply: Json) -> None:
        accepted = {each["name"] for each in reply.get("accepted_capabilities", []) if each.get("accepted") is True}
        if refused := [name for name in self._definition.capabilities if name not in accepted]:
            raise BrokerError("capabilities_rejected", f"The broker did not accept {', '.join(refused)}")
        self._reports_load = "registration_contract" in reply  # an older engine refuses a heartbeat with the flag

    def _announce(self) -> None:
        self._registrations += 1
        node, count = self._events.node, len(self._definition.capabilities)
        if self._registrations > 1:
            self._events.info("node.reconnected", f'Fleet node "{node}" reconnected.')
        else:
            message = f'Fleet node "{node}" registered provider "{self._definition.name}" with {count} capabilities.'
            self._events.info("node.registered", message, capabilities=count)

    def _on_frame(self, frame: Json) -> None:
        if frame.get("type") == "action.invoke":
            call = str(frame.get("invocation_id")), str(frame.get("action")), frame.get("input")
            if not self.workers.take(*call):
                self.runner.receive(*call)
        elif frame.get("type") == "deliver":
            self.workers.deliver(frame)
        elif frame.get("type") == "error":
            error = f"{frame.get('message')} ({frame.get('code')})"
            self._events.warn("node.error", f"Fleet node error: {error}", error=error)
