"""Makes the broker's triggers match a node's definition, and remembers which of them is which."""

import asyncio
from collections import defaultdict

from relay_sdk.fleet.definition import NodeDefinition
from relay_sdk.fleet.enrollment import Identity
from relay_sdk.fleet.errors import ActionError, BrokerError, FleetError, is_passing
from relay_sdk.fleet.events import Events
from relay_sdk.fleet.http import Broker, path
from relay_sdk.fleet.state import OwnedTrigger
from relay_sdk.fleet.triggers import DeclaredTrigger, identity
from relay_sdk.wire.objects import Message, Node, Trigger

DECLARED = "relaylab.triggers"
"""Capability metadata: the identities of the triggers that the node declares for this action."""


class TriggerSync:
    def __init__(self, definition: NodeDefinition, broker: Broker, events: Events) -> None:
        self.attempted = asyncio.Event()
        self._declared = {trigger.identity: trigger for trigger in definition.triggers}
        self._provider = definition.name
        self._broker = broker
        self._events = events
        self._by_id: dict[str, DeclaredTrigger] = {}

    async def run(self, node: Identity) -> None:
        """Tries until it works, or until the broker refuses for good. Serving carries on either way."""
        pause = 1
        while True:
            try:
                await self._sync(node)
                return
            except FleetError as error:
                self._events.warn("triggers.skipped", f"Fleet trigger sync skipped: {error}", error=str(error))
                if not is_passing(error):
                    return
            finally:
                self.attempted.set()
            await asyncio.sleep(pause)
            pause = min(pause * 2, 60)

    async def find(self, action: str, trigger_id: str, message: Message) -> DeclaredTrigger | None:
        """The declaration behind a firing. For a trigger that is not ours, it is ours that fits the message."""
        await self.attempted.wait()
        if (known := self._by_id.get(trigger_id)) and known.action == action:
            return known
        fitting = [each for each in self._declared.values() if each.action == action and each.matches(message)]
        if any(other.input_for(message) != fitting[0].input_for(message) for other in fitting[1:]):
            problem = f"The trigger {trigger_id} is not one of this node's, and several of those fit the message"
            raise ActionError(problem, code="ambiguous_trigger")
        return next(iter(fitting), None)

    async def _sync(self, node: Identity) -> None:
        if node.state is None or node.api_key is None:
            if self._declared:
                raise FleetError("it needs the key of the node's workspace, in RELAY_WORKSPACE_KEY")
            return
        file, key, owner = node.state, node.api_key, f"{node.name}/{self._provider}"
        async with file.locked() as state:
            owned = state.triggers.setdefault(owner, [])
            if not owned and not self._declared:
                return
            stored = await self._stored(key)
            for trigger in owned:  # created, perhaps, by a request whose answer never came
                if trigger.id is None and stored[trigger.identity]:
                    trigger.id = stored[trigger.identity][-1].id
            owned[:] = [each for each in owned if each.id in {found.id for found in stored[each.identity]}]

            await self._ensure_channels(key)
            if missing := [OwnedTrigger(identity=each) for each in self._declared if not stored[each]]:
                owned += missing
                file.write(state)
                for trigger in missing:
                    trigger.id = await self._create(key, self._declared[trigger.identity])
                stored = await self._stored(key)  # a node elsewhere may have made the same ones meanwhile
            self._by_id = {found.id: declared for each, declared in self._declared.items() for found in stored[each]}
            try:
                await self._remove_surplus(node, key, owned, stored)
            finally:
                file.write(state)
        for each, declared in self._declared.items():
            if stored[each] and not any(found.enabled for found in stored[each]):
                message = f'Trigger {stored[each][0].id} for "{declared.action}" is disabled, and was left so'
                self._events.warn("triggers.disabled", message, action=declared.action)

    async def _stored(self, key: str) -> defaultdict[str, list[Trigger]]:
        """By identity, oldest first."""
        stored = defaultdict(list)
        triggers = map(Trigger.model_validate, await self._broker.call("GET", path("triggers"), key))
        for trigger in sorted(triggers, key=lambda trigger: (len(trigger.id), trigger.id)):
            stored[identity(trigger.action_name, trigger.channel, trigger.pattern, trigger.mention)].append(trigger)
        return stored

    async def _ensure_channels(self, key: str) -> None:
        if wanted := {trigger.channel for trigger in self._declared.values() if trigger.channel}:
            existing = await self._broker.call("GET", path("channels"), key, params={"include_archived": "true"})
            for name in sorted(wanted - {channel["name"] for channel in existing}):
                await create_channel(self._broker, key, name)

    async def _create(self, key: str, trigger: DeclaredTrigger) -> str:
        body = {"action_name": trigger.action, "channel": trigger.channel, "pattern": trigger.pattern}
        created = await self._broker.call("POST", path("triggers"), key, body | {"mention": trigger.mention or None})
        return str(created["id"])

    async def _remove_surplus(
        self, node: Identity, key: str, owned: list[OwnedTrigger], stored: dict[str, list[Trigger]]
    ) -> None:
        """Delete our own copies of an older trigger, and our own stale ones that no other live node declares."""
        stale = {trigger.identity for trigger in owned} - self._declared.keys()
        if stale:
            for other in map(Node.model_validate, await self._broker.call("GET", path("nodes"), key)):
                if other.live and other.id != node.node_id:
                    stale -= {each for offered in other.capabilities for each in offered.metadata.get(DECLARED, ())}
        for trigger in list(owned):
            oldest = [found.id for found in stored[trigger.identity][:1]]
            if trigger.id is not None and (trigger.identity in stale or oldest not in ([], [trigger.id])):
                await self._broker.call("DELETE", path("triggers", trigger.id), key)
                owned.remove(trigger)


async def create_channel(broker: Broker, key: str, name: str) -> None:
    try:
        await broker.call("POST", path("channels"), key, {"name": name})
    except BrokerError as error:
        if error.status != 409:
            raise
