"""Keeps one job for each command that is not finished, however often it is delivered."""

import asyncio
import time

from pydantic import ValidationError

from bridge.daemon.context import Context, log
from bridge.daemon.jobs import START, STOP, Job
from bridge.protocol import Command, Exit
from bridge.state.journal import Entry
from relay_sdk.wire.codec import Json, explain

STOPPED = Exit(reason="stopped")


class Supervisor:
    def __init__(self, context: Context, tasks: asyncio.TaskGroup) -> None:
        self._context = context
        self._tasks = tasks
        self._jobs: dict[tuple[str, str], Job] = {}
        self.unwanted: set[str | None] = set()
        """Agents that an earlier daemon had the server queue again, and that the owner has since said not to resume."""

    def recover(self, *, resume: bool) -> None:
        """Adopt what an earlier daemon left. The runners of an earlier enrollment are stopped."""
        if not resume:
            latest = {each.about.get("name"): each.exit for each in self._context.journal.everything() if each.about}
            self.unwanted = {
                name for name, it in latest.items() if it and it.state == "delivered" and it.body["resume"]
            }
        for entry in self._context.journal.open():
            own = entry.machine_id == self._context.enrollment.machine_id
            if entry.has_runner and not (own and resume):
                self._context.journal.change(entry, stopping=STOPPED.model_dump(exclude_none=True))
                self._job(entry).ask_to_stop(STOPPED)
            elif own:
                if not resume and entry.exit is not None and entry.exit.state == "pending":
                    staying = entry.exit.model_copy(update={"body": entry.exit.body | {"resume": False}})
                    self._context.journal.change(entry, exit=staying)
                self._job(entry)

    def receive(self, delivery: Json) -> Job | None:
        """A redelivery only replaces the lease. Raises BridgeError if the journal cannot be written."""
        try:
            command = Command.model_validate(delivery)
        except ValidationError as error:
            log.error("The server sent a command that cannot even be answered: %s", explain(error))
            return None
        journal, machine_id = self._context.journal, self._context.enrollment.machine_id
        if (entry := journal.find(machine_id, command.id)) is None:
            agent = delivery["agent"] if isinstance(delivery.get("agent"), dict) else {}
            about = {name: str(agent[name])[:200] for name in ("name", "adapter", "permission") if name in agent}
            known = command.model_dump(include={"id", "type", "run_id", "lease_id"})
            entry = journal.save(Entry(machine_id=machine_id, at=time.time(), about=about, **known))
        elif entry.outcome is not None and entry.outcome.state == "delivered":  # the server has forgotten it
            again = entry.outcome.model_copy(update={"state": "pending"})
            entry = journal.change(entry, lease_id=command.lease_id, outcome=again)
        else:
            entry = journal.change(entry, lease_id=command.lease_id)
        if entry.outcome is not None and entry.outcome.state == "resolved":  # it would be delivered for ever
            given_up = {"status": "failed", "lease_id": command.lease_id}
            self._tasks.create_task(self._context.call("POST", f"commands/{entry.id}/complete", given_up))
        self._context.report_due.set()
        job = self._job(entry)
        job.entry = entry
        if entry.type == START and entry.nonce is None and command.run_id == entry.run_id:
            job.delivery = delivery
            if journal.of_run(machine_id, entry.run_id, STOP) or entry.about.get("name") in self.unwanted:
                self.unwanted.discard(entry.about.get("name"))
                job.ask_to_stop(STOPPED)
        job.poked.set()
        return job

    def ask_to_stop(self, run_id: str | None) -> list[Job]:
        starts = self._context.journal.of_run(self._context.enrollment.machine_id, run_id, START)
        jobs = [self._job(entry) for entry in starts if entry.has_runner or entry.outcome is None]
        for job in jobs:
            job.ask_to_stop(STOPPED)
        return jobs

    async def stop_everything(self, exit: Exit, seconds: float) -> None:
        """A command that has no runner yet is left for its redelivery."""
        jobs = list(self._jobs.values())
        for job in jobs:
            if job.entry.has_runner:
                job.ask_to_stop(exit)
            elif job.entry.type == START:
                job.task.cancel()
        if running := [job.task for job in jobs if job.entry.has_runner]:
            await asyncio.wait(running, timeout=seconds)
        if jobs:
            await asyncio.wait([job.task for job in jobs], timeout=0.5)
        for job in jobs:
            job.task.cancel()

    async def _stop_run(self, run_id: str | None) -> list[int]:
        if jobs := self.ask_to_stop(run_id):
            await asyncio.wait([job.task for job in jobs])
        return [pid for job in jobs for pid in job.survivors]

    def _job(self, entry: Entry) -> Job:
        self._jobs = {key: job for key, job in self._jobs.items() if not job.task.done()}
        if entry.key not in self._jobs:
            job = self._jobs[entry.key] = Job(self._context, entry, self._stop_run)
            job.task = self._tasks.create_task(job.run())
        return self._jobs[entry.key]
