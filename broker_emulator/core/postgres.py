"""A PostgreSQL database, which several replicas share.

An operation runs under its workspace's advisory lock, and its effects go out by NOTIFY with its commit. A replica also
holds a lock on its own number for as long as it is connected, which is how the others know that it is gone.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.types.string import TextLoader
from sqlalchemy.dialects.postgresql.base import PGDialect

from broker_emulator.core import notifications
from broker_emulator.core.database import JSON_CODEC, Database, Effects, prepare
from broker_emulator.core.errors import EmulatorError, Refusal
from broker_emulator.core.ids import REPLICAS, ReplicaIds

_SILENCE_MS = 15_000
"""A replica that has been silent for this long loses its connection, and its locks with it."""

_CONNECTING = {"connect_timeout": 3, "tcp_user_timeout": _SILENCE_MS, "application_name": "relaylab"}
_CONNECTING |= {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 5}
# Every statement has an index to use, but a plan that is prepared while a table is small would not.
_SESSION = f"""
    SET idle_in_transaction_session_timeout = {_SILENCE_MS}; SET idle_session_timeout = {_SILENCE_MS};
    SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off; LISTEN relaylab
"""
_SCHEMA, _REPLICA = 0x524C_0001, 0x524C_0002
"""Classes of advisory lock."""
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
_LOCK = f"SELECT {_NOW} FROM pg_advisory_xact_lock(hashtextextended($1, {_SCHEMA}))"
_NOTIFY = "SELECT pg_notify('relaylab', payload) FROM string_to_table($1, chr(10)) AS payload"
_LIVE = f"""
    SELECT objid::int FROM pg_locks WHERE locktype = 'advisory' AND classid = {_REPLICA} AND objsubid = 2 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def _parse(url: str) -> dict[str, Any]:
    """libpq's errors quote the URL, and it reads a part of a password with / or @ in it as the host or the name."""
    with suppress(psycopg.Error):
        parts = conninfo_to_dict(url)
        if not any("@" in str(parts.get(key)) for key in ("host", "port", "dbname")):
            return parts
    remedy = "Percent-encode a password's / @ ? and %, or give it in PGPASSWORD."
    raise EmulatorError(f"--db is not a PostgreSQL URL, such as postgresql://user@host:5432/name. {remedy}")


class Postgres(Database):
    shared = True
    error = psycopg.Error
    bad_row = (psycopg.IntegrityError, psycopg.DataError)

    def __init__(self, url: str) -> None:
        self.dialect = PGDialect(paramstyle="numeric_dollar", **JSON_CODEC)  # type: ignore[no-untyped-call]
        self.on_effects: Callable[[str, list[Any]], None] = lambda *_: None
        self.on_lost: Callable[[], None] = lambda: None
        self.heard_from: set[int] = set()
        """The replicas that have sent anything."""
        self._ids = ReplicaIds()
        self.new_id = self._ids.next
        self._loop = asyncio.get_running_loop()
        self._locks: set[str] = set()
        self._has_savepoint = False
        self._arrived: deque[Effects | None] = deque()
        """None stands for a commit of our own."""
        self._watched: int | None = None
        self._settings: Any = _CONNECTING | _parse(url) | {"client_encoding": "utf8"}
        try:
            self._prepare()
            self.connect()
        except (psycopg.Error, sa.exc.DBAPIError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            raise EmulatorError(f"Cannot open {self._label}: {cause}") from None

    @property
    def _label(self) -> str:
        return f"the PostgreSQL database {self._settings.get('dbname', '')}".rstrip()

    @property
    def replica(self) -> int:
        return self._ids.replica

    @property
    def connected(self) -> bool:
        return self._watched is not None and not self._connection.closed

    def _prepare(self) -> None:
        engine = sa.create_engine(
            "postgresql+psycopg://", creator=lambda: psycopg.connect(**self._settings), poolclass=sa.NullPool
        )
        with engine.begin() as connection:
            if (engine.dialect.server_version_info or ()) < (14,):
                raise EmulatorError("Relay Lab needs PostgreSQL 14 or later")
            if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) not in ("UTF8", "SQL_ASCII"):
                raise EmulatorError(f"Relay Lab needs a database in UTF8, and {self._label} is in {encoding}")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA}, 0)")
            prepare(connection, self._label.capitalize())

    def connect(self) -> None:
        """Take the lowest free number, and tell the others."""
        self.close()
        connection = psycopg.connect(autocommit=True, **self._settings)
        self._connection, self._unpacker = connection, notifications.Unpacker()
        try:
            connection.execute(_SESSION)
            connection.adapters.register_loader("json", TextLoader)  # a row decodes a document only when it is read
            connection.add_notify_handler(lambda notice: self._take(notice.payload))
            connection.prepare_threshold, connection.prepared_max = 1, 2000
            self.cursor = psycopg.RawCursor(connection)
            free = (n for n in range(REPLICAS) if self._one(f"SELECT pg_try_advisory_lock({_REPLICA}, $1)", n))
            if (number := next(free, None)) is None:
                raise psycopg.OperationalError(f"it already has {REPLICAS} replicas, which is the most")
            self._ids.replica = number
            self._ids.set_time(self._one(f"SELECT {_NOW}"))
            self.cursor.execute(_NOTIFY, [notifications.pack([], number)])
            self._watched = os.dup(connection.fileno())  # libpq closes its own as soon as the connection fails
        except (psycopg.Error, OSError):
            connection.close()
            raise
        self._arrived.clear()
        self._loop.add_reader(self._watched, self._read)

    def close(self) -> None:
        if self._watched is not None:
            self._loop.remove_reader(self._watched)
            os.close(self._watched)
            self._watched = None
            self._connection.close()
            self._locks.clear()

    def live_replicas(self) -> set[int]:
        return {number for (number,) in self._aside(_LIVE)}

    def replan(self) -> None:
        """While a table is small, any index that begins with the workspace looks as good as the right one."""
        self._aside("DISCARD PLANS")

    def _aside(self, sql: str) -> Iterable[Any]:
        """For a statement that is no operation's."""
        try:
            return self.cursor.execute(sql)
        finally:
            self._notice_loss()

    @property
    def in_transaction(self) -> bool:
        return self._connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    def holds(self, key: str) -> bool:
        return key in self._locks

    def lock(self, key: str) -> None:
        self._begin()
        self._ids.set_time(self._one(_LOCK, key.replace("\0", "")))
        self._locks.add(key)

    def _begin(self) -> None:
        if not self.in_transaction:
            self.cursor.execute("BEGIN")
            self._has_savepoint = False

    def open_savepoint(self) -> None:
        """The last one is released only now, which saves a round trip."""
        self._begin()
        self.cursor.execute("RELEASE operation; SAVEPOINT operation" if self._has_savepoint else "SAVEPOINT operation")
        self._has_savepoint = True

    def close_savepoint(self, *, undo: bool) -> None:
        if undo:
            self.cursor.execute("ROLLBACK TO operation")
            self._locks.clear()  # any that were taken under it are gone, and taking one again is harmless

    def commit(self, effects: Iterable[Effects]) -> list[Effects]:
        if self._connection.pgconn.transaction_status == TransactionStatus.INERROR:  # COMMIT would roll back quietly
            raise psycopg.OperationalError("an earlier statement failed")
        if group := list(effects):
            self.cursor.execute(_NOTIFY, [notifications.pack(group, self.replica)])
        self._locks.clear()
        self.cursor.execute("COMMIT")
        earlier = []
        while self._arrived and (each := self._arrived.popleft()) is not None:
            earlier.append(each)
        return earlier

    def rollback(self) -> None:
        self._locks.clear()
        if self.in_transaction:
            with suppress(psycopg.Error):
                self._connection.rollback()
        self._notice_loss()

    def refusal_for(self, error: Exception) -> Refusal | None:
        if isinstance(error, psycopg.errors.ProgramLimitExceeded):
            return Refusal(400, "invalid_request", "A name is too long for PostgreSQL, which indexes 2,600 bytes")
        if isinstance(error, psycopg.DataError):
            return Refusal(400, "invalid_request", f"PostgreSQL cannot store a value: {error.diag.message_primary}")
        return None

    def _one(self, sql: str, *arguments: object) -> Any:
        return next(iter(self.cursor.execute(sql, arguments)))[0]

    def _take(self, payload: str) -> None:
        """This can be called in the middle of an operation, so nothing is released yet."""
        sender, effects = self._unpacker.add(payload)
        self.heard_from.add(sender)
        self._arrived += [None] if sender == self.replica else effects
        self._loop.call_soon(self._release)

    def _release(self) -> None:
        while self._arrived:
            if (each := self._arrived.popleft()) is not None:
                self.on_effects(*each)

    def _read(self) -> None:
        with suppress(psycopg.Error):
            self._connection.pgconn.consume_input()
            while notice := self._connection.pgconn.notifies():
                self._take(notice.extra.decode())
        self._notice_loss()

    def _notice_loss(self) -> None:
        if self._watched is not None and self._connection.closed:
            self.close()
            self.on_lost()
