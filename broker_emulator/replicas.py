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


async def in_each_workspace(runtime: Runtime, operation: Callable[[Tx], None]) -> None:
    for workspace in await runtime.store.run(lambda tx: tx.run(workspaces.EVERY)):
        try:
            await runtime.store.run(operation, workspace.workspace_id)
        except Refusal as refusal:
            if refusal.code != "workspace_not_found":
                raise


class Replica:
    def __init__(self, runtime: Runtime, database: "Postgres") -> None:
        self._runtime = runtime
        self._database = database
        self._lost = asyncio.Event()
        self._behind = True
        database.on_effects, database.on_lost = runtime.release, self._on_lost

    def _on_lost(self) -> None:
        """Effects may be missed from here on. Clients that connect or ask again are given all that they lack."""
        logger.error("The connection to the database was lost")
        self._behind = True
        self._runtime.let_go()
        self._lost.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._lost.wait(), _CHECK_SECONDS)
            self._lost.clear()
            with suppress(self._database.error, Refusal):
                await self.check()

    async def check(self) -> None:
        database, runtime = self._database, self._runtime
        runtime.store.commit()
        if not database.connected:
            database.connect()
            logger.warning("Connected to the database again")
        live = database.live_replicas()
        self._behind |= bool(database.heard_from - live)
        database.heard_from = set(live)
        if self._behind:

            def is_gone(connection_id: str) -> bool:
                owner = replica_of(connection_id)
                return connection_id not in runtime.sockets if owner == database.replica else owner not in live

            self._behind = False
            try:
                await in_each_workspace(runtime, partial(clock.resume, is_gone=is_gone))
            except Refusal:
                self._behind = True
                raise
            for nudge in runtime.nudges.values():
                nudge.set()
