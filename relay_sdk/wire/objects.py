"""The objects in a broker's HTTP answers, as a client reads them. Keys that are not listed are ignored."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict

from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import REPO_TAG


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
