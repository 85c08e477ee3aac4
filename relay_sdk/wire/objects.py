"""The objects in a broker's HTTP answers, as a client reads them. Keys that are not listed are ignored."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import CURSOR, HOSTING, OWN_CAPACITY, REPO_TAG


class Object(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Capability(Object):
    name: str
    kind: str | None = None
    metadata: Json = {}

    @property
    def input_schema(self) -> Json | None:
        """The JSON Schema of the action's input, if its node published one."""
        return self.metadata.get("input_schema")


class Provider(Object):
    """One process attached to a node."""

    name: str
    live: bool
    handlers_live: bool
    capabilities: list[str]
    last_heartbeat_at: str | None = None


class Node(Object):
    id: str
    name: str
    status: str
    live: bool
    handlers_live: bool
    capabilities: list[Capability] = []
    tags: list[str] = []
    version: str = "unknown"
    load: float | None = None
    active_agents: int = 0
    max_agents: int = 0
    last_heartbeat_at: str | None = None
    providers: list[Provider] | None = None
    """None on the hosted service, which does not list them."""

    @field_validator("capabilities")
    @classmethod
    def _only_those_for_callers(cls, offered: list[Capability]) -> list[Capability]:
        return [each for each in offered if each.name != CURSOR and not each.name.startswith(OWN_CAPACITY)]

    @property
    def has_room(self) -> bool:
        return not self.max_agents or self.active_agents < self.max_agents

    @property
    def repo_keys(self) -> list[str]:
        return [tag.removeprefix(REPO_TAG) for tag in self.tags if tag.startswith(REPO_TAG)]

    def offers(self, capability: str) -> bool:
        return any(offered.name == capability for offered in self.capabilities)

    def can_run(self, capability: str) -> bool:
        """Whether an invoke would reach a handler now, as far as the broker tells."""
        if self.providers is None:
            return self.handlers_live and self.offers(capability)
        return any(provider.handlers_live and capability in provider.capabilities for provider in self.providers)


class Invocation(Object):
    invocation_id: str
    action_name: str
    status: str
    input: Json = {}
    output: Any = None
    error: str | None = None
    dispatched_node_id: str | None = None
    created_at: str | None = None
    completed_at: str | None = None

    @property
    def finished(self) -> bool:
        return self.status not in ("pending", "dispatched", "invoked", "running")

    @property
    def error_code(self) -> str | None:
        """The word that the error starts with, such as `invalid_input`, `timeout` or `ValueError`."""
        match = re.match(r"(\w+)(?::|$)", self.error or "")
        return match[1] if match else None


class Trigger(Object):
    id: str
    action_name: str
    channel: str | None = None
    pattern: str | None = None
    mention: bool | None = None
    enabled: bool = True
    last_triggered_at: str | None = None


class Message(Object):
    id: str
    text: str
    channel_id: str | None = None
    channel_name: str | None = None
    agent_id: str | None = None
    agent_name: str | None = None
    mentions: list[str] = []
    metadata: Json = {}
    created_at: str | None = None


class Agent(Object):
    id: str
    name: str
    type: str = "agent"
    status: str
    metadata: Json = {}
    last_seen: str | None = None
    node: str | None = None
    """The name of the node that hosts it."""

    @property
    def hosting(self) -> Json:
        """The `host`, `harness` and `persona` that a Relay Lab node has noted of its worker."""
        return noted if isinstance(noted := self.metadata.get(HOSTING), dict) else {}


class Worker(Object):
    """An agent that a node has started, and that the broker has confirmed to be ready."""

    model_config = ConfigDict(extra="allow")

    spawned: Literal[True]
    ready: Literal[True]
    name: str
    invocation_id: str | None = None
    """The child invocation that started it."""
    node: str | None = None
    harness: str | None = None
    model: str | None = None
    permission: str | None = None
    """None where the official broker runs it."""
    persona: str | None = None
    source: str | None = None
    """Where the persona was found."""
    warnings: list[str] = []


class UnverifiedSpawn(Object):
    """A spawn that has been placed. It is no proof that anything started."""

    placement: Json
    ready: Literal[False] = False
    readiness: Literal["unverified"] = "unverified"

    @property
    def invocation_id(self) -> str:
        """The child invocation, for `Workspace.confirm_spawn`."""
        return str(self.placement["invocation_id"])
