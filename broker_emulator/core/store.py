"""Runs operations one at a time and commits them in groups."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from broker_emulator.core.database import Database
from broker_emulator.core.effects import Effect
from broker_emulator.core.errors import Refusal
from broker_emulator.core.ids import Ids
from broker_emulator.core.sql import Plans
from broker_emulator.core.tx import Tx

T = TypeVar("T")
logger = logging.getLogger("broker_emulator")


class _Done(NamedTuple):
    """An operation that has run, and whose answer waits for the commit."""

    tell: Callable[[Any, Refusal | None], None]
    value: object
    refusal: Refusal | None
    tx: Tx


class Store:
    """Each operation runs at once, under a savepoint. Those of one turn of the event loop share a commit.

    Neither an answer nor an effect gets out before the commit, not even that of a read, which may have seen the
    group's writes.
    """

    def __init__(self, database: Database, release: Callable[[str, list[Effect]], None]) -> None:
        self._connection = database.connection
        self._cursor = database.connection.cursor()
        self._plans = Plans(database.dialect)
        self._ids = Ids()
        self._release = release
        self._group: list[_Done] = []
        self._loop = asyncio.get_running_loop()

    def run(self, operation: Callable[[Tx], T], workspace_id: str | None = None) -> asyncio.Future[T]:
        """Operations take effect in the order of these calls, awaited or not. The only error is a Refusal.

        Without `workspace_id` the operation finds its workspace itself, and calls `tx.enter`.
        """
        answer: asyncio.Future[T] = self._loop.create_future()
        self.submit(operation, workspace_id, partial(_resolve, answer))
        return answer

    def submit(
        self, operation: Callable[[Tx], object], workspace_id: str | None, tell: Callable[[Any, Refusal | None], None]
    ) -> None:
        """Like `run`, but `tell` gets the value or the refusal in step with the effects of other operations."""
        tx = Tx(self._cursor, self._plans, self._ids)
        value = refusal = None
        try:
            if workspace_id is not None:
                tx.enter(workspace_id)
            value = operation(tx)
        except Exception as error:
            refusal = _as_refusal(error)
        done = _Done(tell, value, refusal, tx)
        undo = refusal is not None and not refusal.keep_changes
        if undo:
            tx.effects.clear()
        if self._connection.in_transaction:
            if not self._group:
                self._loop.call_soon(self.commit)
            self._group.append(done)
            if tx.wrote:
                self._end_savepoint(undo)
        else:
            if self._group:  # an error such as a full disk has rolled back the whole transaction
                self._abandon(refusal or _as_refusal(sqlite3.OperationalError("the transaction was rolled back")))
            self._settle(done)

    def commit(self) -> None:
        if not self._group:
            return
        try:
            self._cursor.execute("COMMIT")
        except sqlite3.Error as error:
            self._abandon(_as_refusal(error))
            return
        group, self._group = self._group, []
        for done in group:
            self._settle(done)

    def _end_savepoint(self, undo: bool) -> None:
        try:
            if undo:
                self._cursor.execute("ROLLBACK TO operation")
            self._cursor.execute("RELEASE operation")
        except sqlite3.Error as error:
            self._abandon(_as_refusal(error))

    def _abandon(self, refusal: Refusal) -> None:
        self._connection.rollback()
        group, self._group = self._group, []
        for done in group:
            done.tx.effects.clear()
            self._settle(done._replace(refusal=Refusal(refusal.status, refusal.code, refusal.message)))

    def _settle(self, done: _Done) -> None:
        if done.tx.effects:
            self._release(done.tx.workspace_id, done.tx.effects)
        done.tell(done.value, done.refusal)


def _resolve(answer: asyncio.Future[T], value: T, refusal: Refusal | None) -> None:
    if answer.cancelled():
        return
    if refusal is None:
        answer.set_result(value)
    else:
        answer.set_exception(refusal)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, sqlite3.OperationalError):
        logger.error("The database failed: %s", error)
        return Refusal(500, "internal_error", f"Nothing was changed, because the database failed: {error}")
    logger.error("An operation failed", exc_info=error)
    return Refusal(500, "internal_error", "Nothing was changed, because of a fault in the emulator. See its log.")
