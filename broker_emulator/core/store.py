"""Runs operations one at a time and commits them in groups."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from broker_emulator.core.database import Database
from broker_emulator.core.effects import Effect
from broker_emulator.core.errors import Refusal
from broker_emulator.core.recall import Recall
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
        self._database = database
        self._plans = Plans(database.dialect)
        self._recall = Recall()
        self._release = release
        self._group: list[_Done] = []
        self._loop = asyncio.get_running_loop()
        self._logged: object = None
        self._locker = self._lock if database.shared else None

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
        database = self._database
        if self._group and not database.in_transaction:  # the connection was lost since the last operation
            self._abandon(_failed("the connection was lost"))
        tx = Tx(database, self._plans, self._recall, self._locker)
        value = refusal = None
        try:
            if workspace_id is not None:
                tx.enter(workspace_id)
            value = operation(tx)
        except Exception as error:
            refusal = self._as_refusal(error)
        done = _Done(tell, value, refusal, tx)
        undo = refusal is not None and not refusal.keep_changes
        if undo:
            tx.effects.clear()
            if tx.wrote:
                self._recall.clear()
        if database.in_transaction:
            if not self._group:
                self._loop.call_soon(self.commit)
            self._group.append(done)
            if tx.wrote:
                self._end_savepoint(undo)
            elif refusal is not None and refusal.__cause__ is not None and database.shared:
                self._abandon(_failed("a read failed"), spare=done)  # which has spoiled a PostgreSQL transaction
        else:
            if refusal is not None and refusal.__cause__ is not None:
                self._abandon(refusal)  # an error such as a full disk has rolled back the whole transaction
            self._settle(done)

    def commit(self) -> None:
        if self._group:
            self._commit()

    def _commit(self) -> None:
        try:
            earlier = self._database.commit((d.tx.workspace_id, d.tx.effects) for d in self._group if d.tx.effects)
        except self._database.error as error:
            refusal = self._as_refusal(error)
            if self._database.shared:
                refusal.message = f"It may or may not have been stored, because the database failed: {error}"
            self._abandon(refusal)
            return
        for effects in earlier:
            self._release(*effects)
        group, self._group = self._group, []
        for done in group:
            self._settle(done)

    def _lock(self, tx: Tx, key: str) -> bool:
        if self._database.holds(key):
            return False
        # Two replicas that each waited while they held another lock could wait for each other.
        if self._database.in_transaction and not tx.wrote:
            self._commit()
        self._recall.clear()
        self._database.lock(key)
        return True

    def _end_savepoint(self, undo: bool) -> None:
        try:
            self._database.close_savepoint(undo=undo)
        except self._database.error as error:
            self._abandon(self._as_refusal(error))

    def _abandon(self, refusal: Refusal, spare: _Done | None = None) -> None:
        """`spare` keeps the refusal that it has."""
        self._database.rollback()
        self._recall.clear()
        group, self._group = self._group, []
        for done in group:
            done.tx.effects.clear()
            self._settle(done if done is spare else done._replace(refusal=Refusal(500, refusal.code, refusal.message)))

    def _settle(self, done: _Done) -> None:
        if done.tx.effects:
            self._release(done.tx.workspace_id, done.tx.effects)
        done.tell(done.value, done.refusal)

    def _as_refusal(self, error: Exception) -> Refusal:
        """One that the database caused has that error as its `__cause__`."""
        if isinstance(error, Refusal):
            return error
        if not isinstance(error, self._database.error):
            logger.error("An operation failed", exc_info=error)
            return Refusal(
                500, "internal_error", "Nothing was changed, because of a fault in the emulator. See its log"
            )
        if (refusal := self._database.refusal_for(error)) is None:
            if self._logged != (logged := (str(error), time.monotonic() // 60)):  # an outage fails every request
                logger.error("The database failed: %s", error)
            self._logged = logged
            refusal = _failed(str(error))
        refusal.__cause__ = error
        return refusal


def _failed(cause: str) -> Refusal:
    return Refusal(500, "internal_error", f"Nothing was changed, because the database failed: {cause}")


def _resolve(answer: asyncio.Future[T], value: T, refusal: Refusal | None) -> None:
    if answer.cancelled():
        return
    if refusal is None:
        answer.set_result(value)
    else:
        answer.set_exception(refusal)
