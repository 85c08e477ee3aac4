"""Nodes, actions and triggers."""

from typing import Any

from sqlalchemy import BigInteger, text
from sqlmodel import Field

from broker_emulator.core.tables import Table, document, index, key
from relay_sdk.wire.codec import Json


class Node(Table, table=True):
    __table_args__ = (index("node", "name", unique=True),)

    id: str = key()
    name: str
    seq: str
    """Creation order, since a client may choose the id."""
    created_at: float
    role: str = "broker"
    machine_id: str | None = None
    version: str = "unknown"
    online: bool = False
    last_heartbeat_at: float | None = None
    max_agents: int = Field(default=0, sa_type=BigInteger)
    tags: list[str] = document([])
    capabilities: list[Json] = document([])
    """The union over its providers. It outlasts the last of them."""
    direct_agent: Json | None = document()
    """For an agent's implicit node: `agent_id` and `agent_name`."""


class Provider(Table, table=True):
    """One process attached to a node."""

    __table_args__ = (index("provider", "connection_id"),)

    node_id: str = key()
    name: str = key()
    seq: str
    instance_id: str
    connection_id: str | None = None
    online: bool = True
    handlers_live: bool = False
    seen_at: float
    """The last register or heartbeat."""
    load: float | None = None
    active_agents: int = Field(default=0, sa_type=BigInteger)
    max_agents: int = Field(default=0, sa_type=BigInteger)
    has_cursor: bool = False
    """It keeps its own delivery cursors, so it must name an agent on each connection before frames flow."""
    inventory_due: bool = False
    """It keeps cursors, and has sent neither an inventory nor a heartbeat since it registered."""
    tags: list[str] = document([])
    capabilities: list[Json] = document([])
    simulation: Json | None = document()
    """Set if it has no process: how its spawns end."""


class Action(Table, table=True):
    """Handled by a node's provider, or by an agent."""

    __table_args__ = (index("action", "name", "node_id"), index("action", "node_id", "provider"))

    id: str = key()
    name: str
    created_at: float
    description: str
    node_id: str | None = None
    provider: str | None = None
    agent_id: str | None = None
    is_global: bool = False
    registered: bool = False
    """It was registered over HTTP, which makes it global whatever its provider says."""
    queue: bool = False
    input_schema: Json = document({})
    output_schema: Json = document({})
    available_to: list[str] | None = document()


class Invocation(Table, table=True):
    __table_args__ = (
        index("invocation", "seq"),
        index("invocation", "completed_at", "node_id", "provider", where=text("completed_at IS NULL")),
        index("invocation", "due_at", where=text("due_at IS NOT NULL")),
    )

    id: str = key()
    seq: str
    """Creation order, since an idempotency key decides the id."""
    kind: str
    """`action`, `agent` (hosted by one), `spawn`, `shadow` (a spawn that an action handles) or `release`."""
    action_name: str
    capability: str
    """The name in the frame: a spawn is stored as `spawn` and sent as `spawn:claude`."""
    status: str = "pending"
    created_at: float
    dispatched_at: float | None = None
    completed_at: float | None = None
    due_at: float | None = None
    """When to look at it again. An invocation on a healthy provider has no deadline."""
    caller_id: str | None = None
    caller_name: str | None = None
    agent_id: str | None = None
    """The agent that hosts the action, or that is being released."""
    trigger_id: str | None = None
    node_id: str | None = None
    provider: str | None = None
    """With `node_id`, who has it or is to get it. Neither is set while it waits for whoever comes."""
    connection_id: str | None = None
    pinned: bool = False
    """It may run on no other node."""
    is_child: bool = False
    """A spawn asked for by `node.spawn`, which goes to the node's capacity even if an action shadows that."""
    reserved: bool = False
    """It holds one of its node's agent slots."""
    duration_ms: float | None = None
    error: str | None = None
    earlier_attempts: list[list[str]] = document([])
    """`[node_id, provider]` for each provider that had it before. A late result from one still counts."""
    input: Json = document({})
    output: Any = document()


class Trigger(Table, table=True):
    id: str = key()
    action_name: str
    channel: str | None = None
    pattern: str | None = None
    mention: bool | None = None
    enabled: bool = True
    created_at: float
    updated_at: float | None = None
    last_triggered_at: float | None = None
    slow: bool = False
    """Its pattern has overrun, so it is matched apart from the others."""
    burst_started_at: float = 0.0
    burst_size: int = 0


class TriggerSet(Table, table=True):
    """Present once a workspace has had a trigger. `revision` changes with anything that matching depends on."""

    revision: str


class TriggerJob(Table, table=True):
    """A message that is still to be matched. It commits with the message, and goes with the firings."""

    id: str = Field(primary_key=True, index=True)
    message_id: str
    from_node: bool = False
    trigger_id: str | None = None
    """Set when only this slow trigger is left."""
