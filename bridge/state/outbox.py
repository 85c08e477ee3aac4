"""An agent's events until the server has them, and which messages it has been given. One for each runner scope."""

from collections.abc import Sequence
from pathlib import Path

from bridge.protocol import Event
from bridge.state.database import Database

MOST_EVENTS = 1000
MOST_BYTES = 32 * 1024 * 1024
_KEPT_REJECTED = 100
_KEPT_TAKEN = 10_000


class Outbox(Database):
    SCHEMA = """
        CREATE TABLE event (id TEXT UNIQUE, size INTEGER, rejected TEXT, body TEXT);
        CREATE TABLE taken (id TEXT UNIQUE);
        CREATE TABLE setting (name TEXT PRIMARY KEY, value TEXT)
    """

    def __init__(self, scope_folder: Path) -> None:
        super().__init__(scope_folder / "outbox.db")

    def add(self, events: Sequence[Event]) -> None:
        """Even when it is full: that only keeps the next message from being taken."""
        bodies = [(event.id, event.model_dump_json()) for event in events]
        with self.transaction() as connection:
            rows = [(id, len(body.encode()), body) for id, body in bodies]
            connection.executemany("INSERT OR IGNORE INTO event (id, size, body) VALUES (?, ?, ?)", rows)

    def oldest(self) -> Event | None:
        with self.transaction() as connection:
            row = connection.execute("SELECT body FROM event WHERE rejected IS NULL ORDER BY rowid LIMIT 1").fetchone()
            return Event.model_validate_json(row[0]) if row else None

    def is_full(self) -> bool:
        with self.transaction() as connection:
            count, size = connection.execute(
                "SELECT count(*), total(size) FROM event WHERE rejected IS NULL"
            ).fetchone()
        return bool(count >= MOST_EVENTS or size >= MOST_BYTES)

    def remove(self, event: Event) -> None:
        with self.transaction() as connection:
            connection.execute("DELETE FROM event WHERE id = ?", [event.id])

    def set_aside(self, event: Event, reason: str) -> None:
        with self.transaction() as connection:
            connection.execute("UPDATE event SET rejected = ? WHERE id = ?", (reason, event.id))
            older = "SELECT rowid FROM event WHERE rejected IS NOT NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?"
            connection.execute(f"DELETE FROM event WHERE rowid IN ({older})", [_KEPT_REJECTED])

    def take(self, message_id: str) -> bool:
        """Note that a message is about to be given to the agent. False if it has been before."""
        with self.transaction() as connection:
            connection.execute("DELETE FROM taken WHERE rowid <= (SELECT max(rowid) FROM taken) - ?", [_KEPT_TAKEN])
            return connection.execute("INSERT OR IGNORE INTO taken (id) VALUES (?)", [message_id]).rowcount == 1

    @property
    def conversation_id(self) -> str | None:
        with self.transaction() as connection:
            row = connection.execute("SELECT value FROM setting WHERE name = 'conversation'").fetchone()
        return row[0] if row else None

    def remember_conversation(self, id: str | None) -> None:
        if id != self.conversation_id:
            with self.transaction() as connection:
                connection.execute("INSERT OR REPLACE INTO setting (name, value) VALUES ('conversation', ?)", [id])
