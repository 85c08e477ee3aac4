"""The transaction that an operation works on."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from broker_emulator.core.clock import Timers
from broker_emulator.core.database import Database
from broker_emulator.core.effects import Alarm, Effect, Note
from broker_emulator.core.errors import RESET, Refusal
from broker_emulator.core.recall import Recall
from broker_emulator.core.sql import Plan, Plans, Query
from broker_emulator.core.tables import Table, Workspace

M = TypeVar("M", bound=Table)
R = TypeVar("R")

_new_row: Any = tuple.__new__


class Tx:
    """One operation's view of one workspace: its rows, its time, and the effects to release after the commit.

    `find`, `all`, `count`, `insert`, `update` and `delete` cannot reach another workspace's rows.
    """

    __slots__ = (
        "_cursor",
        "_database",
        "_locker",
        "_plans",
        "_recall",
        "effects",
        "new_id",
        "now",
        "real_now",
        "workspace",
        "workspace_id",
        "wrote",
    )

    workspace: Workspace

    def __init__(
        self, database: Database, plans: Plans, recall: Recall, locker: Callable[["Tx", str], bool] | None
    ) -> None:
        self._database = database
        self._cursor = database.cursor
        self._plans = plans
        self._recall = recall
        self._locker = locker
        self.new_id = database.new_id
        self.now = self.real_now = time.time()
        self.workspace_id = ""
        self.effects: list[Effect] = []
        self.wrote = False

    @property
    def bad_row(self) -> tuple[type[Exception], ...]:
        return self._database.bad_row

    def lock(self, key: str = "") -> bool:
        """Keep other replicas out of a workspace, or by default out of what belongs to none.

        Says whether they had not been until now, so that what was read before may have changed.
        """
        if self._locker is None or not self._locker(self, key):
            return False
        self.real_now = time.time()
        return True

    def enter(self, workspace_id: str) -> None:
        """Confine the rest of the operation to a workspace, and take its time."""
        if self._locker is not None:
            self.lock(workspace_id)
        self.workspace_id = workspace_id
        workspace = self.find(Workspace)
        if workspace is None:
            self.workspace_id = ""
            raise Refusal(404, "workspace_not_found", f"No workspace {workspace_id[:200]!r}")
        self.workspace = workspace
        self.now = self.real_now + workspace.clock_offset

    def expect(self, epoch: int) -> None:
        """Nothing from before a reset may touch what is made after it."""
        if self.workspace.epoch != epoch:
            raise Refusal(409, RESET, "The workspace was reset while this was under way")

    @property
    def timers(self) -> Timers:
        return Timers(**self.workspace.timers)

    def find(self, model: type[M], /, **where: object) -> M | None:
        """The one row with these values, if there is one."""
        rows = self._select(model, where)
        return rows[0] if rows else None

    def find_anywhere(self, model: type[M], /, **where: object) -> M | None:
        """In any workspace. Until that one is locked, the row may be out of date."""
        rows = self._select(model, where, confined=False)
        return rows[0] if rows else None

    def get(self, model: type[M], /, **where: object) -> M:
        """The one row with these values, which is known to exist."""
        return self._select(model, where)[0]

    def all(self, model: type[M], /, **where: object) -> list[M]:
        """The rows with these values, in the order of their primary keys."""
        rows: list[Any] = self._select(model, where)
        return sorted(rows)

    def count(self, model: type[Table], /, **where: object) -> int:
        return int(self._matching("count", model, where)[0].total)

    def delete(self, model: type[Table], /, **where: object) -> None:
        self._matching("delete", model, where)

    def insert(self, model: type[M], /, **values: object) -> M:
        layout = self._plans.layout(model)
        values["workspace_id"] = self.workspace_id
        row = layout.changed(layout.blank, values)
        self._write(layout.name, layout.insert, row)
        return row  # type: ignore[no-any-return]

    def update(self, row: M, /, **changes: object) -> M:
        """Write these columns, and return the row as it now is. The row passed in does not change."""
        if not changes:
            return row
        layout = row.layout  # type: ignore[attr-defined]
        sql, arguments = layout.update(tuple(changes))
        updated: M = layout.changed(row, changes)
        self._write(layout.name, sql, arguments(updated))
        return updated

    def first(self, query: Query[R], /, **values: object) -> R | None:
        return next(iter(self.run(query, **values)), None)

    def run(self, query: Query[R], /, **values: object) -> list[R]:
        """Run a prebuilt statement. `workspace_id` is supplied."""
        values["workspace_id"] = self.workspace_id
        return self._run(self._plans.of(query), values)

    def emit(self, effect: Effect) -> None:
        self.effects.append(effect)

    def note(self, kind: str, **fields: object) -> None:
        """Add an entry to the journal."""
        self.effects.append(Note({"kind": kind, **fields}))

    def wake_at(self, deadlines: Iterable[float | None]) -> None:
        """Have the workspace swept at the first of these stored deadlines."""
        first = min((deadline for deadline in deadlines if deadline is not None), default=None)
        if first is not None:
            self.effects.append(Alarm(first - self.workspace.clock_offset))

    def _select(self, model: type[M], where: dict[str, object], *, confined: bool = True) -> list[M]:
        is_search, table = bool(where), self._plans.layout(model).name
        if confined:
            if not (self.workspace_id and self._database.holds(self.workspace_id)):
                return self._matching("select", model, where)
            where["workspace_id"] = self.workspace_id
        if (rows := self._recall[table].get(asked := tuple(where.items()))) is None:
            rows = self._run(self._plans.matching("select", model, where), where)
            if rows or not is_search:  # a client can ask for a name of any size
                self._recall.keep(table, asked, rows)
        return rows

    def _matching(self, verb: str, model: type[Table], where: dict[str, object]) -> list[Any]:
        where["workspace_id"] = self.workspace_id
        return self._run(self._plans.matching(verb, model, where), where)

    def _run(self, plan: Plan, values: dict[str, object]) -> list[Any]:
        if plan.writes:
            self._write(plan.writes, plan.sql, plan.arguments(values))
            return []
        row = plan.row
        return [_new_row(row, found) for found in self._cursor.execute(plan.sql, plan.arguments(values))]

    def _write(self, table: str, sql: str, arguments: Sequence[Any]) -> None:
        if not self.wrote:
            self._database.open_savepoint()
            self.wrote = True
        self._recall.pop(table, None)
        self._cursor.execute(sql, arguments)
