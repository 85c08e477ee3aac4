"""Picks up what a stopped emulator has left: its sockets, its timers, and the messages that it had still to match.

On a shared database that happens while this one runs, whenever a replica or our own connection is lost.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from broker_emulator import clock
from broker_emulator.core import workspaces
from broker_emulator.core.errors import Refusal
from broker_emulator.core.ids import replica_of
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.tx import Tx

if TYPE_CHECKING:
    from broker_emulator.core.postgres import Postgres

logger = logging.getLogger("broker_emulator")

_CHECK_SECONDS = 1


async def in_each_workspace(runtime: Runtime, operation: Callable[[Tx], None]) -> bool:
    """Says whether it worked in all. A failure in one, which the store logs, keeps it from none of the others."""
    worked = True
    for workspace in await runtime.store.run(lambda tx: tx.run(workspaces.EVERY)):
        try:
            await runtime.store.run(operation, workspace.workspace_id)
        except Refusal as refusal:
            worked &= refusal.code == "workspace_not_found"
    return worked


class Replica:
    def __init__(self, runtime: Runtime, database: "Postgres") -> None:
        self._runtime = runtime
        self._database = database
        self._lost = asyncio.Event()
        self._behind = True
        self._live: set[int] = set()
        database.on_effects, database.on_lost = runtime.release, self._on_lost

    def _on_lost(self) -> None:
        """Effects may be missed from here on. Clients that connect or ask again are given all that they lack."""
        logger.error("The connection to the database was lost")
        self._behind = True
        self._runtime.let_go()
        self._lost.set()

    async def run(self) -> None:
        reported = None
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._lost.wait(), _CHECK_SECONDS)
            self._lost.clear()
            try:
                await self.check()
                reported = None
            except (self._database.error, OSError, Refusal) as error:
                if reported != (reported := str(error)):
                    logger.error("The database cannot be used yet: %s", error)

    async def check(self) -> None:
        database, runtime = self._database, self._runtime
        runtime.store.commit()
        if not database.connected:
            database.connect()
            logger.warning("Connected to the database again")
        database.replan()
        self._live = database.live_replicas()
        self._behind |= bool(database.heard_from - self._live)
        database.heard_from = set(self._live)
        if self._behind:
            worked, self._behind = False, False
            try:
                worked = await in_each_workspace(runtime, partial(clock.resume, is_gone=self._is_gone))
            finally:
                self._behind |= not worked
                for nudge in runtime.nudges.values():
                    nudge.set()

    def _is_gone(self, connection_id: str) -> bool:
        if (owner := replica_of(connection_id)) == self._database.replica:
            return connection_id not in self._runtime.sockets
        return owner not in self._live and owner not in self._database.live_replicas()  # it may just have joined
