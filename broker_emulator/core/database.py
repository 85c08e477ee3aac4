"""What the store needs of a database, and bringing its schema up to date."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import pydantic_core
import sqlalchemy as sa

from broker_emulator.core.effects import Effect
from broker_emulator.core.errors import EmulatorError, Refusal
from broker_emulator.core.tables import Table
from relay_sdk.wire.codec import dumps

MEMORY = ":memory:"
MIGRATIONS = Path(__file__).parent.parent / "migrations"
REVISION = "0003"
"""The newest migration. A new database is made from the models and stamped with it, since Alembic is slow to import
and large to keep. A test holds that the migrations reach the same schema."""

JSON_CODEC: Any = {"json_serializer": lambda value: dumps(value).decode(), "json_deserializer": pydantic_core.from_json}

_FORMAT = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))

Effects = tuple[str, list[Effect]]
"""One operation's, with its workspace's id."""


class Cursor(Protocol):
    def execute(self, sql: str, arguments: Sequence[Any] = ..., /) -> Iterable[Any]: ...


class Database(ABC):
    """One connection, used from the event loop. Opening it raises EmulatorError."""

    shared = False
    """Whether other emulators may be using it too."""
    dialect: sa.Dialect
    cursor: Cursor
    new_id: Callable[[], str]
    error: type[Exception]
    bad_row: tuple[type[Exception], ...]
    """What a write raises if the database will not take the row."""

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def open_savepoint(self) -> None:
        """And a transaction, if there is none."""

    @abstractmethod
    def close_savepoint(self, *, undo: bool) -> None: ...

    @abstractmethod
    def commit(self, effects: Iterable[Effects]) -> list[Effects]:
        """Pass the effects on to the other emulators. Gives those of theirs that must be released before them."""

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def holds(self, key: str) -> bool:
        """Whether no other emulator can work under this key until the transaction ends."""
        return True

    def lock(self, key: str) -> None:
        raise NotImplementedError

    def refusal_for(self, error: Exception) -> Refusal | None:
        """If the error is the fault of the data, and not of the database."""
        return None


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def open_database(location: str) -> Database:
    if not is_postgres(location):
        from broker_emulator.core.sqlite import SQLite

        return SQLite(location)
    try:
        from broker_emulator.core.postgres import Postgres
    except ImportError as error:
        raise EmulatorError(f"PostgreSQL needs Relay Lab's `postgres` extra, which installs psycopg: {error}") from None
    return Postgres(location)


def prepare(connection: sa.Connection, label: str) -> None:
    """Make the schema, or migrate it, in the caller's transaction."""
    tables = sa.inspect(connection).get_table_names()
    if not tables:
        Table.metadata.create_all(connection, checkfirst=False)
        _FORMAT.create(connection)
        connection.execute(_FORMAT.insert().values(version_num=REVISION))
    elif not {_FORMAT.name, "logpage"} <= set(tables):
        raise EmulatorError(f"{label} is not an emulator database. It was left as it is.")
    elif (revision := connection.scalar(_FORMAT.select())) != REVISION:
        migrate(connection, revision, label)


def migrate(connection: sa.Connection, revision: str | None, label: str) -> None:
    """Bring a database of an earlier format up to date."""
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    if revision not in {None, *(script.revision for script in ScriptDirectory.from_config(config).walk_revisions())}:
        remedy = "Upgrade, or give another --db. It was left as it is."
        raise EmulatorError(f"{label} has format {revision}, from a newer Relay Lab. {remedy}")
    command.upgrade(config, "head")
