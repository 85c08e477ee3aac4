"""What has become of each command, written before the server is told. It holds no credential."""

from typing import Literal

from bridge.state.database import Database
from bridge.state.home import Home, Stored
from bridge.state.processes import Identity, is_runner
from relay_sdk.wire.codec import Json

KEPT_ENTRIES = 1000

Which = Literal["outcome", "exit"]
REPORTS: tuple[Which, ...] = ("outcome", "exit")


class Report(Stored):
    """Something that the server must be told."""

    body: Json
    state: str = "pending"
    """`pending`, `delivered`, `quarantined` or `resolved`."""
    problem: str | None = None
    audit: list[str] = []  # noqa: RUF012

    @property
    def is_open(self) -> bool:
        return self.state in ("pending", "quarantined")


class Entry(Stored):
    machine_id: str
    id: str
    type: str
    run_id: str | None
    lease_id: str
    at: float
    step: str = "prepared"
    """`prepared`, `accepted`, `spawning` (from here on it is never spawned again) or `spawned`."""
    about: dict[str, str] = {}  # noqa: RUF012
    """For people: the agent's name, its adapter and its permission."""
    nonce: str | None = None
    process: Identity | None = None
    stopping: Json | None = None
    """The exit to report, from when it has been decided to stop the runner."""
    outcome: Report | None = None
    exit: Report | None = None

    @property
    def reports(self) -> dict[Which, Report]:
        return {which: report for which in REPORTS if (report := getattr(self, which))}

    @property
    def has_runner(self) -> bool:
        """Its runner, or something that the runner started, may be alive."""
        return self.nonce is not None and self.exit is None

    @property
    def is_open(self) -> bool:
        return self.outcome is None or self.has_runner or any(report.is_open for report in self.reports.values())

    def runner_lives(self) -> bool:
        return is_runner(self.process, self.run_id, self.nonce)

    @property
    def key(self) -> tuple[str, str]:
        return self.machine_id, self.id


class Journal(Database):
    SCHEMA = """
        CREATE TABLE entry (machine_id TEXT, id TEXT, run_id TEXT, open INTEGER, body TEXT, UNIQUE (machine_id, id));
        CREATE INDEX entry_run ON entry (run_id);
        CREATE INDEX entry_open ON entry (open);
        CREATE TABLE scope (agent TEXT PRIMARY KEY, scope TEXT)
    """

    def __init__(self, home: Home) -> None:
        home.check()
        super().__init__(home.folder() / "journal.db")

    def find(self, machine_id: str, id: str) -> Entry | None:
        return next(iter(self._select("machine_id = ? AND id = ?", machine_id, id)), None)

    def of_run(self, machine_id: str, run_id: str | None, type: str) -> list[Entry]:
        return [each for each in self._select("machine_id = ? AND run_id = ?", machine_id, run_id) if each.type == type]

    def open(self) -> list[Entry]:
        return self._select("open = 1")

    def everything(self) -> list[Entry]:
        return self._select("1")

    def save(self, entry: Entry) -> Entry:
        values = (*entry.key, entry.run_id, entry.is_open, entry.model_dump_json())
        with self.transaction() as connection:
            connection.execute(
                "INSERT INTO entry (machine_id, id, run_id, open, body) VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET open = excluded.open, body = excluded.body",
                values,
            )
            connection.execute(
                "DELETE FROM entry WHERE open = 0 AND rowid <= (SELECT max(rowid) FROM entry) - ?", [KEPT_ENTRIES]
            )
        return entry

    def change(self, entry: Entry, **changes: object) -> Entry:
        """On the entry as it is stored now, which may be newer than the one given."""
        return self.save((self.find(*entry.key) or entry).model_copy(update=changes))

    def first_scope(self, agent: str, offered: str) -> str:
        """An agent keeps its first scope, so that an upgrade or a rollback of the server strands no outbox."""
        with self.transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO scope (agent, scope) VALUES (?, ?)", (agent, offered))
            return str(connection.execute("SELECT scope FROM scope WHERE agent = ?", [agent]).fetchone()[0])

    def _select(self, where: str, *values: object) -> list[Entry]:
        with self.transaction() as connection:
            rows = connection.execute(f"SELECT body FROM entry WHERE {where} ORDER BY rowid", values)
            return [Entry.model_validate_json(body) for (body,) in rows]
