"""Agents, channels, messages and what follows from them."""

from typing import Any

from sqlalchemy import DDL, BigInteger, event, text
from sqlmodel import Field

from broker_emulator.core.sql import table_of
from broker_emulator.core.tables import Table, document, index, key
from relay_sdk.wire.codec import Json

_NO_ROWID = {"sqlite_with_rowid": False}


class Agent(Table, table=True):
    __table_args__ = (index("agent", "name", unique=True), index("agent", "node_id"))

    id: str = key()
    name: str
    type: str = "agent"
    status: str = "active"
    created_at: float
    last_seen: float
    present_until: float | None = None
    disconnected: bool = False
    """It said so, and has not sent a heartbeat since."""

    node_id: str
    provider: str | None = None
    connection_id: str | None = None
    """The socket on which it can be reached."""
    binding_id: str
    bound_at: float
    priority: int = Field(default=0, sa_type=BigInteger)
    session_ref: str | None = None
    origin_node_id: str | None = None
    spawn_id: str | None = None
    deregistered: bool = False
    """Its last host reported it gone, and it has not been reachable anywhere since."""

    last_seq: int = 0
    ack_seq: int = 0
    open_deliveries: int = 0
    mailbox_due_at: float | None = None
    """No open delivery expires before this."""
    event_seq: int = 0

    persona: str | None = None
    capabilities: Any = document()
    meta: Json = document({})


class AgentEvent(Table, table=True):
    agent_id: str = key()
    sequence: int = key()
    id: str
    type: str
    created_at: float
    payload: Json = document({})


class Channel(Table, table=True):
    """A channel, or a conversation: then `name` is the conversation's id."""

    __table_args__ = (index("channel", "name", unique=True),)

    id: str = key()
    name: str
    created_at: float
    created_by: str | None = None
    archived: bool = False
    dm_type: str | None = None
    topic: str | None = None
    """For a conversation, its name."""
    meta: Json = document({})


class Member(Table, table=True):
    __table_args__ = (index("member", "agent_id"), _NO_ROWID)

    channel_id: str = key()
    agent_id: str = key()
    agent_name: str
    role: str = "member"
    joined_at: float
    muted: bool = False
    last_read_id: str | None = None
    last_read_at: float | None = None
    unread: int = 0
    """Top-level messages by others above the cursor. Kept up, so that an inbox need not count."""


class Message(Table, table=True):
    __table_args__ = (index("message", "channel_id", "thread_id", "id", "agent_id"),)

    id: str = key()
    channel_id: str
    thread_id: str | None = None
    agent_id: str
    agent_name: str
    created_at: float
    mode: str = "wait"
    reply_count: int = 0
    read_by_count: int = 0
    has_reactions: bool = False
    text: str
    blocks: list[Any] | None = document()
    meta: Json = document({})


_INDEXED = "CAST({0}.id AS INTEGER), {0}.text, {0}.workspace_id || ' ' || {0}.channel_id || ' ' || {0}.agent_id"
SEARCH_INDEX = (
    "CREATE VIRTUAL TABLE message_search USING fts5(text, ids, content='')",
    "CREATE TRIGGER message_indexed AFTER INSERT ON message BEGIN"
    f" INSERT INTO message_search(rowid, text, ids) VALUES ({_INDEXED.format('new')}); END",
    "CREATE TRIGGER message_unindexed AFTER DELETE ON message BEGIN"
    f" INSERT INTO message_search(message_search, rowid, text, ids) VALUES ('delete', {_INDEXED.format('old')}); END",
)
"""The full-text index. `ids` lets it narrow a search to a workspace, channel or sender without reading messages.

It is keyed by message id alone, so no two workspaces may hold the same message id."""

POSTGRES_WORDS = "to_tsvector('simple', regexp_replace(lower(left(text, 100000)), '[^a-z0-9]+', ' ', 'g'))"
"""Only the opening, since PostgreSQL limits the size of one entry."""

for _dialect, _statements in {
    "sqlite": SEARCH_INDEX,
    "postgresql": [f"CREATE INDEX message_search ON message USING gin (({POSTGRES_WORDS}))"],
}.items():
    for _statement in _statements:
        event.listen(table_of(Message), "after_create", DDL(_statement).execute_if(_dialect))  # type: ignore[no-untyped-call]


class Mention(Table, table=True):
    __table_args__ = (_NO_ROWID,)

    name: str = key()
    channel_id: str = key()
    message_id: str = key()


class Reaction(Table, table=True):
    __table_args__ = (index("reaction", "author_id", "id"),)

    message_id: str = key()
    agent_id: str = key()
    emoji: str = key()
    id: str
    agent_name: str
    author_id: str
    channel_id: str
    created_at: float


class Receipt(Table, table=True):
    __table_args__ = (_NO_ROWID,)

    message_id: str = key()
    agent_id: str = key()
    agent_name: str
    read_at: float


class Delivery(Table, table=True):
    __table_args__ = (index("delivery", "agent_id", "settled_at", "seq", where=text("settled_at IS NULL")), _NO_ROWID)

    agent_id: str = key()
    message_id: str = key()
    seq: int
    channel_id: str
    status: str
    mode: str
    reason: str | None = None
    created_at: float
    expires_at: float
    updated_at: float | None = None
    delivered_at: float | None = None
    available_at: float | None = None
    settled_at: float | None = None
    """When it was acknowledged, failed or dead-lettered. Until then it is open."""
    attempts: int = 0
    error: str | None = None
    retryable: bool | None = None


class Replay(Table, table=True):
    """The answer to a post that carried an idempotency key."""

    __table_args__ = (index("replay", "expires_at"),)

    scope: str = key()
    fingerprint: str
    expires_at: float
    answer: Json = document({})


class Webhook(Table, table=True):
    id: str = Field(primary_key=True, index=True)
    name: str
    channel_id: str
    created_at: float


class Observer(Table, table=True):
    id: str = key()
    name: str
    description: str | None = None
    created_at: float
    updated_at: float | None = None
    expires_at: float | None = None
    revoked_at: float | None = None
    last_used_at: float | None = None
    scopes: list[str] = document([])
    filters: Json = document({})


class Stream(Table, table=True):
    """An open `/v1/ws` socket."""

    connection_id: str = key()
    observer_id: str | None = None
    """None for a workspace key, which sees everything."""
