"""Carries out one command. Each step is journaled first, so another daemon can go on from any of them."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable

from bridge.client import Backoff
from bridge.daemon import admission, decisions, runners
from bridge.daemon.context import Bell, Context, log
from bridge.daemon.decisions import Facts, Step
from bridge.errors import BridgeError, Refused
from bridge.protocol import Diagnostic, Exit, Lease, Outcome
from bridge.state.journal import Entry, Report
from bridge.state.runs import Progress, progress_file, progress_of
from relay_sdk.wire.codec import Json

START, STOP = "start_agent", "stop_agent"

_RENEWAL_SECONDS = 10
_RUNNERS_OWN_START_SECONDS = 5
"""A runner times its harness out itself, and says more. This covers a runner that is stuck."""


def _report(body: Outcome | Exit) -> Report:
    return Report(body=body.model_dump(exclude_none=True))


class Job:
    task: asyncio.Task[None]

    def __init__(self, context: Context, entry: Entry, stop_run: Callable[[str | None], Awaitable[list[int]]]) -> None:
        self.entry = entry
        self.delivery: Json | None = None
        self.survivors: list[int] = []
        self.poked = Bell()
        self.decided = asyncio.Event()
        """Its outcome is in the journal, or it can do no more."""
        self._context = context
        self._stop_run = stop_run
        self._runner = runners.RunnerProcess()
        self._stopping = entry.stopping
        self._lease_seconds = 30.0
        self._watched = False
        self._deadline = time.monotonic() + 120

    def ask_to_stop(self, exit: Exit) -> None:
        """An administrator's stop overrules a restart, and not the other way round."""
        if self._stopping is None or not exit.resume:
            self._stopping = exit.model_dump(exclude_none=True)
        self.poked.set()

    async def run(self) -> None:
        renewing = asyncio.create_task(self._keep_lease())
        try:
            while True:
                try:
                    return await self._carry_out()
                except BridgeError as error:  # such as a full disk
                    log.error("%s", error)
                    if self._stopping:
                        await self._runner.stop(self.entry)
                    await asyncio.sleep(1)
        finally:
            renewing.cancel()
            self.decided.set()

    async def _carry_out(self) -> None:
        try:
            if self.entry.type == START:
                await self._supervise()
            elif self._reload().outcome is not None:
                return
            elif self.entry.type != STOP:
                raise Refused("unsupported_command", f"Bridge has no command {self.entry.type!r}")
            elif await self._accept():
                if survivors := await self._stop_run(self.entry.run_id):
                    raise Refused(
                        "runner_exited", f"The run was stopped, but {len(survivors)} of its processes live on"
                    )
                self._finish(decisions.SUCCEEDED)
        except Refused as refusal:
            self._finish(Outcome(status="failed", diagnostic=refusal.diagnostic))

    async def _supervise(self) -> None:
        while True:
            entry = self._reload()
            if self._stopping not in (None, entry.stopping) and (entry.has_runner or entry.outcome is None):
                entry = self._change(stopping=self._stopping)
            alive = entry.has_runner and self._runner.is_alive(entry)
            self._watched |= alive
            progress = (
                progress_of(self._context.home, entry.nonce)
                if entry.nonce and not (alive and entry.outcome)
                else Progress()
            )
            facts = Facts(self.delivery is not None, alive, progress.ready, time.monotonic() > self._deadline)
            match decisions.next_step(entry, facts):
                case Step.NOTHING:
                    return
                case Step.CALL_OFF:
                    self._finish(Outcome(status="failed", diagnostic=decisions.INTERRUPTED))
                case Step.LAUNCH:
                    await self._launch()
                case Step.WATCH:
                    await self._watch(entry)
                case Step.SUCCEED:
                    self._finish(decisions.SUCCEEDED)
                case Step.TIME_OUT:
                    late = Diagnostic(code="start_timeout", message="The runner was not ready in time: see its log")
                    self.ask_to_stop(Exit(reason="stopped", diagnostic=late))
                case Step.STOP:
                    await self._runner.stop(entry)
                case Step.CLOSE:
                    await self._close(progress)

    async def _watch(self, entry: Entry) -> None:
        if entry.outcome is None:
            return await self.poked.ring_or(0.02)
        self.decided.set()
        while self._runner.is_alive(entry) and self._stopping is None:
            await self.poked.ring_or(0.5)
        return None

    async def _launch(self) -> None:
        assert self.delivery is not None
        start = admission.read_start(delivery := self.delivery)
        admission.admit(self._context, start)
        if not await self._accept():
            self.delivery = None if self.delivery is delivery else self.delivery
        elif self._stopping is None:
            # From here to the spawn nothing is awaited, so no other start can take the same slot.
            brief, nonce = admission.admit(self._context, start), secrets.token_hex(12)
            self._change(step="spawning", nonce=nonce)
            self.delivery, self._watched = None, True
            self._deadline = time.monotonic() + brief.start_seconds + _RUNNERS_OWN_START_SECONDS
            try:
                await self._runner.spawn(
                    start.run_id, nonce, brief, lambda it: self._change(step="spawned", process=it)
                )
            except OSError as error:
                failed = Diagnostic(code="runner_exited", message=f"The runner could not be started: {error.strerror}")
                self.ask_to_stop(Exit(reason="crashed", diagnostic=failed))
            self._context.heartbeat_due.set()

    async def _close(self, progress: Progress) -> None:
        assert self.entry.nonce is not None
        self.survivors = await runners.clear_up(self.entry.nonce)
        entry = self._reload()
        failure, exit = decisions.ending(entry, progress, watched=self._watched, exit_code=self._runner.exit_code)
        if self.survivors:
            log.error("Processes of %s could not be stopped: %s", entry.run_id, self.survivors)
            left = Diagnostic(code="runner_exited", message=f"{len(self.survivors)} of the run's processes live on")
            exit = exit.model_copy(update={"diagnostic": left})
        self._change(outcome=entry.outcome or _report(failure), exit=_report(exit))
        progress_file(self._context.home, self.entry.nonce).unlink(missing_ok=True)
        log.info("Run %s ended: %s", entry.run_id, exit.diagnostic.message if exit.diagnostic else exit.reason)
        self._context.report_due.set()

    async def _accept(self) -> bool:
        """True once the server has renewed the lease, and recently enough to act on."""
        if self._reload().step == "prepared":
            self._change(step="accepted")
        backoff = Backoff()
        while self._stopping is None:
            lease_id, asked_at = self._reload().lease_id, time.monotonic()
            reply = await self._context.call("POST", f"commands/{self.entry.id}/accept", Lease(lease_id=lease_id))
            if isinstance(lease_ms := (reply.data or {}).get("lease_ms"), int):
                self._lease_seconds = min(lease_ms, 10**9) / 1000
                if time.monotonic() - asked_at < self._lease_seconds:
                    return True
            elif (
                reply.code in ("lease_lost", "command_missing") and lease_id == self._reload().lease_id
            ) or reply.status == 401:
                return False
            await self.poked.ring_or(backoff.next(reply=reply))
        return False

    async def _keep_lease(self) -> None:
        """A daemon that adopts a start renews at once, since the lease may be about to end."""
        renewed_at = -float("inf") if self.entry.nonce else time.monotonic()
        while self.entry.outcome is None:
            if time.monotonic() - renewed_at >= min(self._lease_seconds / 3, _RENEWAL_SECONDS):
                renewed_at = time.monotonic()
                await self._context.call(
                    "POST", f"commands/{self.entry.id}/accept", Lease(lease_id=self.entry.lease_id)
                )
            await asyncio.sleep(0.1)

    def _finish(self, outcome: Outcome) -> None:
        if self._reload().outcome is None:
            self._change(outcome=_report(outcome))
            said = f": {outcome.diagnostic.message}" if outcome.diagnostic else ""
            log.info("%s %s %s%s", self.entry.type, self.entry.run_id or self.entry.id, outcome.status, said)
        self.decided.set()
        self._context.report_due.set()

    def _reload(self) -> Entry:
        self.entry = self._context.journal.find(*self.entry.key) or self.entry
        return self.entry

    def _change(self, **changes: object) -> Entry:
        self.entry = self._context.journal.change(self.entry, **changes)
        return self.entry
