"""The SQLite files. Each commit reaches the disk before it returns."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from bridge.errors import BridgeError, Unavailable
from bridge.state.home import replacing


class Database:
    SCHEMA: str

    def __init__(self, path: Path) -> None:
        """A new file appears whole, so an empty one has been cut short. A damaged one is reported and kept."""
        self.path = path
        with self._explained():
            if not path.exists():
                with replacing(path) as new, closing(sqlite3.connect(new)) as connection:
                    connection.executescript(f"PRAGMA synchronous = OFF; {self.SCHEMA}; PRAGMA user_version = 1")
            self._connection = sqlite3.connect(path)
        try:
            with self.transaction() as connection:
                connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
                whole = connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
                if not whole or not connection.execute("PRAGMA user_version").fetchone()[0]:
                    raise sqlite3.DatabaseError("it has been cut short or overwritten")
        except BridgeError:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Raises BridgeError."""
        with self._explained(), self._connection:
            yield self._connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise Unavailable(f"Cannot use {self.path}: {error}") from None
        except (sqlite3.DatabaseError, ValidationError) as error:
            cause = "a record cannot be read" if isinstance(error, ValidationError) else error
            remedy = "It has been kept. Restore it from a backup, or move it away and lose what it held."
            raise BridgeError(f"{self.path} is damaged: {cause}. {remedy}") from None
