"""Keeps a node's provider registered: connects, registers, sends heartbeats, and does it all again after a drop."""

import asyncio
import random
import time
import uuid

from relay_sdk.fleet import enrollment
from relay_sdk.fleet.connection import Connection
from relay_sdk.fleet.context import Context, NodeInfo
from relay_sdk.fleet.definition import NodeDefinition
from relay_sdk.fleet.enrollment import Identity
from relay_sdk.fleet.errors import BrokerError, FleetError, is_passing
from relay_sdk.fleet.events import Events
from relay_sdk.fleet.http import Broker, path
from relay_sdk.fleet.link import Link
from relay_sdk.fleet.options import ServeOptions
from relay_sdk.fleet.runner import Runner
from relay_sdk.fleet.trigger_sync import DECLARED, TriggerSync
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import RUNS_ONCE
from relay_sdk.wire.objects import Message
from relay_sdk.wire.version import VERSION

_POST_SECONDS = 30
_REPEAT_WARNING_SECONDS = 60


class Provider:
    def __init__(
        self, definition: NodeDefinition, connection: Connection, options: ServeOptions, events: Events
    ) -> None:
        self.repo_paths = definition.repo_paths
        self.last_error: FleetError | None = None
        self.link_changed = asyncio.Event()
        self.broker = Broker(connection.resolve().url)
        self.triggers = TriggerSync(definition, self.broker, events)
        self.runner = Runner(definition, self, events, self.triggers.find)
        self._definition = definition
        self._connection = connection
        self._options = options
        self._events = events
        # One instance for the life of the process, so that it can take its name back from its own half-open socket.
        self._instance = {"name": definition.name, "instance_id": uuid.uuid4().hex}
        self._identity: Identity | None = None
        self._link: Link | None = None
        self._registrations = 0
        self._reports_load = False

    @property
    def connected(self) -> bool:
        return self._link is not None

    @property
    def info(self) -> NodeInfo:
        definition = self._definition
        return NodeInfo(self._events.node, (*definition.capabilities,), (*definition.repo_keys,), definition.max_agents)

    def report_progress(self, context: Context, text: str) -> None:
        fields = {"action": context.action, "invocationId": context.invocation_id}
        self._events.info("action.progress", f'Action "{context.action}": {text}', **fields)

    async def post(self, channel: str, body: Json) -> Message:
        assert self._identity is not None
        node, key = self._identity, uuid.uuid4().hex

        async def send() -> Message:
            where, content = path("channels", channel, "messages"), {"from": node.name, **body}
            posted = await self.broker.call("POST", where, node.token, content, key=key, repeat_for=_POST_SECONDS)
            return Message.model_validate({"channel_name": channel, **posted})

        try:
            return await send()
        except BrokerError as error:
            if error.code != "agent_not_found" or "from" in body or node.api_key is None:
                raise
        try:  # a node posts as an agent, so make one with its name
            agent = {"name": node.name, "type": "system", "auto_join_general": False}
            await self.broker.call("POST", path("agents"), node.api_key, agent, repeat_for=_POST_SECONDS)
        except BrokerError as error:
            if error.code != "agent_already_exists":
                raise
        return await send()

    async def run(self) -> None:
        """Ends only by raising the error that another attempt would not cure."""
        pause, warned_at = 0.0, 0.0
        while True:
            registrations = self._registrations
            try:
                await self._serve(await self._connect())
            except FleetError as error:
                lasting = not (is_passing(error) and self._options.reconnect)
                is_new = self._registrations > registrations or str(error) != str(self.last_error)
                if self.runner.accepting and (
                    lasting or is_new or time.monotonic() - warned_at > _REPEAT_WARNING_SECONDS
                ):
                    self._events.warn("node.error", f"Fleet node error: {error}", error=str(error))
                    warned_at = time.monotonic()
                self.last_error = error
                if lasting:
                    raise
            pause = min(
                0.1 if self._registrations > registrations else pause * 2 or 0.1, self._options.max_reconnect_seconds
            )
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def heartbeat(self) -> None:
        frame = {"type": "node.heartbeat", "provider": self._instance, "load": self.runner.load, "active_agents": 0}
        frame |= {"handlers_live": self.runner.accepting} | ({"load_reported": True} if self._reports_load else {})
        if self._link is not None:
            await self._link.send(frame)

    async def deregister(self) -> None:
        if self._link is not None:
            await self._link.send({"type": "node.deregister", "provider": self._instance})

    async def _connect(self) -> Link:
        """With the identity that worked last, or else with one looked up afresh: the broker may be a new one."""
        refused_token = None
        for last_chance in (False, False, True):
            if self._identity is None or refused_token is not None:
                name = self._options.name or self._definition.name
                self._identity = await enrollment.identify(
                    self.broker, self._connection, name, refused_token=refused_token
                )
                self._events.node = self._identity.name
            try:
                seconds = self._options.heartbeat_seconds
                return await Link.open(
                    self.broker.url, self._identity.token, ping_seconds=seconds, on_frame=self._on_frame
                )
            except BrokerError as error:
                if error.status != 401 or last_chance:
                    raise
                refused_token = self._identity.token
        raise AssertionError

    async def _serve(self, link: Link) -> None:
        assert self._identity is not None
        tasks = []
        try:
            self._check_accepted(await link.request(self._register_frame(self._identity)))
            self._set_link(link)
            self._announce()
            self.runner.results.repeat_latest()
            work = (link.read(), link.write(self.runner.results), self._beat(), self.triggers.run(self._identity))
            tasks = [asyncio.create_task(each) for each in work]
            finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in finished:
                task.result()
        finally:
            self._set_link(None)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await link.close()

    def _set_link(self, link: Link | None) -> None:
        self._link = link
        self.link_changed.set()
        self.link_changed = asyncio.Event()

    async def _beat(self) -> None:
        while True:
            await self.heartbeat()
            await asyncio.sleep(self._options.heartbeat_seconds)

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
            self.runner.receive(str(frame.get("invocation_id")), str(frame.get("action")), frame.get("input"))
        elif frame.get("type") == "error":
            error = f"{frame.get('message')} ({frame.get('code')})"
            self._events.warn("node.error", f"Fleet node error: {error}", error=error)
