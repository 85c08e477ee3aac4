"""What the daemon's parts share."""

import asyncio
import logging
import os
import sys
from contextlib import suppress

from bridge.client import Client, Reply
from bridge.state import daemon
from bridge.state.config import Enrollment
from bridge.state.daemon import RE_ENROLL, DaemonState
from bridge.state.home import Home
from bridge.state.journal import Entry, Journal
from relay_sdk.wire.version import VERSION

log = logging.getLogger("bridge")


class Bell(asyncio.Event):
    async def ring_or(self, seconds: float | None) -> None:
        """Wait until it is set or the time has passed, and clear it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wait()
        self.clear()


class Context:
    def __init__(self, home: Home, enrollment: Enrollment, journal: Journal, client: Client) -> None:
        self.home = home
        self.enrollment = enrollment
        self.journal = journal
        self.heartbeat_due = Bell()
        self.report_due = Bell()
        self.claiming_changed = Bell()
        self.claim_seconds = 0.5
        self.state = DaemonState(
            pid=os.getpid(), version=VERSION, python=sys.executable, machine_id=enrollment.machine_id
        )
        self._client = client
        daemon.publish(home, self.state)

    async def call(self, method: str, path: str, body: object = None, *, wait_ms: int = 0) -> Reply:
        reply = await self._client.call(method, f"/api/bridge/{path}", body, wait_ms=wait_ms)
        if reply.status == 401:
            self.set_connection("unauthorized", RE_ENROLL)
        return reply

    def set_connection(self, connection: str, problem: str | None) -> None:
        was = self.state
        if (connection, problem) != (was.connection, was.problem):
            self.state = was.model_copy(update={"connection": connection, "problem": problem})
            daemon.publish(self.home, self.state)
            log.warning(problem) if problem else log.info("Connected to %s", self.enrollment.url)
            if "unauthorized" in (connection, was.connection):
                self.claiming_changed.set()
                self.report_due.set()

    def own_entries(self) -> list[Entry]:
        """The open ones. Those of an earlier enrollment are kept for it."""
        return [entry for entry in self.journal.open() if entry.machine_id == self.enrollment.machine_id]

    def count(self, state: str) -> int:
        return sum(report.state == state for entry in self.own_entries() for report in entry.reports.values())

    def may_claim(self) -> bool:
        return self.state.connection != "unauthorized" and not self.count("quarantined")
