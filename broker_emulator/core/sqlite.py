"""A SQLite file, or a database in memory."""

import sqlite3
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import sqlalchemy as sa

from broker_emulator.core.database import JSON_CODEC, MEMORY, Database, Effects, prepare
from broker_emulator.core.errors import EmulatorError
from broker_emulator.core.ids import Ids

_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=NORMAL",
    "temp_store=MEMORY",
    "wal_autocheckpoint=8000",  # at the default of 1,000 pages, more than one call in a hundred waits for the disk
)


class SQLite(Database):
    """A file is locked for as long as it is open, since nothing would carry effects to a second emulator."""

    error = sqlite3.Error
    bad_row = (sqlite3.IntegrityError, OverflowError)

    def __init__(self, location: str) -> None:
        with ExitStack() as stack:
            try:
                if location != MEMORY:
                    _lock(Path(location), stack)
                self.connection = sqlite3.connect(location, isolation_level=None, cached_statements=512)
                stack.callback(self.connection.close)
                engine = sa.create_engine(
                    "sqlite://", creator=lambda: self.connection, poolclass=sa.StaticPool, **JSON_CODEC
                )
                with engine.begin() as connection:
                    connection.exec_driver_sql("BEGIN")  # so that a crash leaves no half-made schema
                    prepare(connection, location)
                for pragma in _PRAGMAS:
                    self.connection.execute(f"PRAGMA {pragma}")
            except (OSError, sqlite3.Error, sa.exc.DBAPIError) as error:
                raise EmulatorError(f"Cannot open the database {location}: {getattr(error, 'orig', error)}") from None
            self._open = stack.pop_all()
        self.dialect, self.cursor, self.new_id = engine.dialect, self.connection.cursor(), Ids().next

    @property
    def in_transaction(self) -> bool:
        return self.connection.in_transaction

    def open_savepoint(self) -> None:
        if not self.connection.in_transaction:
            self.cursor.execute("BEGIN IMMEDIATE")
        self.cursor.execute("SAVEPOINT operation")

    def close_savepoint(self, *, undo: bool) -> None:
        if undo:
            self.cursor.execute("ROLLBACK TO operation")
        self.cursor.execute("RELEASE operation")

    def commit(self, effects: Iterable[Effects]) -> list[Effects]:
        self.cursor.execute("COMMIT")
        return []

    def rollback(self) -> None:
        self.connection.rollback()

    def close(self) -> None:
        self._open.close()


def _lock(path: Path, stack: ExitStack) -> None:
    import filelock

    if path.is_dir():
        raise EmulatorError(f"Cannot open the database {path}: it is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(filelock.FileLock(f"{path.resolve()}.lock", timeout=0, mode=0o600))
    except filelock.Timeout:
        raise EmulatorError(f"Another emulator is using {path}. Stop it, or give this one another --db.") from None
    if not path.exists():
        path.touch(mode=0o600)
