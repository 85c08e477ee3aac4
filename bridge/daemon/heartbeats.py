"""Tells the server what this machine has and how it is, on a deadline of its own."""

import asyncio
import time
from contextlib import suppress

from bridge.client import Backoff, Reply
from bridge.daemon import decisions
from bridge.daemon.context import Context, log
from bridge.daemon.supervisor import Supervisor
from bridge.errors import BridgeError
from bridge.protocol import Health, Heartbeat, Pace, SharedFolder
from bridge.state import config
from bridge.state.config import Config, Policy
from bridge.state.daemon import RE_ENROLL
from relay_sdk.harness import HARNESSES
from relay_sdk.harness.probes import probe
from relay_sdk.wire.codec import Json
from relay_sdk.wire.version import VERSION

PROBE_EVERY_SECONDS = 300
_BEATS_WITHOUT_HEALTH = 20
"""After these it is offered again, in case the server has been upgraded."""


class Heartbeats:
    def __init__(self, context: Context, supervisor: Supervisor) -> None:
        self._context = context
        self._supervisor = supervisor
        self._runtimes: dict[str, Json] = {}
        self._interval = 15.0
        self._without_health = 0
        self._notice: str | None = None

    async def keep_beating(self) -> None:
        """The next is timed from the last, so a daemon that has been paused sends one and no more."""
        backoff = Backoff()
        while True:
            sent_at = time.monotonic()
            reply = await self.beat()
            if self._context.state.connection == "unreachable":
                pause = min(backoff.next(), self._interval)
                await asyncio.sleep(max(pause, reply.retry_after or 0))
            else:
                backoff.reset()
                await self._context.heartbeat_due.ring_or(max(sent_at + self._interval - time.monotonic(), 0.02))

    async def beat(self) -> Reply:
        context, body = self._context, self._describe()
        self._without_health = max(self._without_health - 1, 0)
        bare = body.model_copy(update={"health": None})
        reply = await context.call("POST", "heartbeat", bare if self._without_health else body)
        if not self._without_health and decisions.refuses_health(reply):
            self._without_health = _BEATS_WITHOUT_HEALTH
            reply = await context.call("POST", "heartbeat", bare)
        connection = decisions.connection_after(reply)
        problems = {"connected": None, "unauthorized": RE_ENROLL}
        context.set_connection(connection, problems.get(connection, f"The heartbeat failed. {reply}"))
        if connection == "connected" and (pace := reply.read(Pace)):
            self._interval = min(max(pace.heartbeat_interval_ms / 1000, 0.05), 300)
            context.claim_seconds = min(max(pace.min_claim_interval_ms / 1000, 0.01), 300)
            for run_id in set(pace.stop_run_ids) & set(body.active_run_ids):
                self._supervisor.ask_to_stop(run_id)
        return reply

    async def probe_runtimes(self) -> None:
        """Each by itself, so that one which hangs delays no other."""

        async def one(name: str) -> None:
            found = await probe(HARNESSES[name])
            runtime = {"adapter": name, "available": found.available, "version": found.version}
            runtime |= {"authenticated": found.signed_in, "problem": found.problem}
            if self._runtimes.get(name) != runtime:
                self._runtimes[name] = runtime
                self._context.heartbeat_due.set()

        await asyncio.gather(*map(one, HARNESSES))

    async def keep_probing(self) -> None:
        while True:
            await self.probe_runtimes()
            await asyncio.sleep(PROBE_EVERY_SECONDS)

    async def watch_config(self) -> None:
        """So that the server soon hears of a new folder."""
        path, seen = self._context.home.path / "config.json", None
        while True:
            with suppress(OSError):
                if (changed_at := path.lstat().st_ctime_ns) != (seen or changed_at):
                    self._context.heartbeat_due.set()
                seen = changed_at
            await asyncio.sleep(0.5)

    def _describe(self) -> Heartbeat:
        context, current = self._context, self._config()
        quarantined, pending = context.count("quarantined"), context.count("pending")
        entries = context.own_entries()
        return Heartbeat(
            version=VERSION,
            runtimes=[self._runtimes[name] for name in HARNESSES if name in self._runtimes],
            folders=[SharedFolder(id=each.id, name=each.name, identity=each.identity) for each in current.folders],
            policy=current.policy.shared(),
            # Also one whose exit is on its way, or the server might call it lost first.
            active_run_ids=[
                e.run_id for e in entries if e.run_id and e.nonce and (not e.exit or e.exit.state == "pending")
            ],
            health=Health(
                status="degraded" if quarantined else "ok", quarantined_outcomes=quarantined, pending_outcomes=pending
            ),
        )

    def _config(self) -> Config:
        """If it cannot be read then nothing may start, and the server is shown that."""
        try:
            current = config.read(self._context.home)
            changed = current.enrollment != self._context.enrollment
            notice = "The enrollment has changed. Restart Bridge to use it." if changed else None
        except BridgeError as error:
            current, notice = Config(policy=Policy(adapters=[], permissions=[], max_runs=0)), str(error)
        if notice not in (None, self._notice):
            log.error("%s", notice)
        self._notice = notice
        return current
