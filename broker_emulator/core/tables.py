"""The tables that belong to no one service."""

from typing import Any

from sqlalchemy import JSON, Index, MetaData
from sqlmodel import Field, SQLModel
from sqlmodel.main import default_registry

from relay_sdk.wire.codec import Json


class Table(SQLModel, registry=type(default_registry)(metadata=MetaData())):
    """Every row belongs to one workspace. The registry is our own, as a test may have SQLModel tables too."""

    workspace_id: str = Field(primary_key=True)


def key() -> Any:
    """A column of the primary key, after `workspace_id`."""
    return Field(primary_key=True)


def document(default: object = None) -> Any:
    """A column that holds JSON."""
    return Field(default=default, sa_type=JSON(none_as_null=True), nullable=default is None)


def index(table: str, *columns: str, unique: bool = False, where: Any = None) -> Index:
    """An index within a workspace."""
    name = f"ix_{table}_{'_'.join(columns)}"
    return Index(name, "workspace_id", *columns, unique=unique, sqlite_where=where, postgresql_where=where)


class Workspace(Table, table=True):
    name: str = Field(index=True)
    slug: str = Field(unique=True)
    created_at: float
    is_default: bool = False
    clock_offset: float = 0.0
    timers: dict[str, float] = document({})
    system_prompt: str | None = None
    meta: Json = document({})
    expires_at: float | None = None
    crewx_profile: str = Field(default="current", sa_column_kwargs={"server_default": "current"})
    faults: list[Json] = Field(default=[], sa_type=JSON(), nullable=False, sa_column_kwargs={"server_default": "[]"})
    relay_profile: str = Field(default="compatible", sa_column_kwargs={"server_default": "compatible"})
    epoch: int = Field(default=0, sa_column_kwargs={"server_default": "0"})
    """How many times it has been emptied, by a reset or a snapshot."""
    queued: int = Field(default=0, sa_column_kwargs={"server_default": "0"})
    """The queued invocations when they were last counted, and those queued since."""


class StoredSeed(Table, table=True):
    """What a reset goes back to. Its tokens are hashes."""

    content: Json = document({})


class Token(Table, table=True):
    __table_args__ = (Index("ix_token_hash", "hash", unique=True), index("token", "subject_id"))

    hash: str = key()
    kind: str
    subject_id: str
    expires_at: float | None = None


class LogPage(Table, table=True):
    """A run of numbered entries in one of a workspace's logs, written as one row so that each costs little."""

    log: str = key()
    last_seq: int = key()
    size: int
    entries: str
