"""A run's life. Every way of ending one goes through `end`, which revokes its tokens."""

import sqlalchemy as sa

from bridge.protocol import Exit
from broker_emulator.core import tokens
from broker_emulator.core.api import Routes
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import columns, earliest, select
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import conversations, queue
from broker_emulator.crewx.tables import Command, CrewAgent, Machine, Run
from relay_sdk.wire.codec import Json

routes = Routes()

_DUE = select(Run, columns(Run).stop_due_at <= sa.bindparam("now"))
_NEXT_DUE = earliest(Run, "stop_due_at")
_OMISSIONS = 2


def start(tx: Tx, agent: CrewAgent) -> Run:
    if run := tx.find(Run, id=agent.run_id, active=True):
        if run.stop_id is not None:
            raise Refusal(409, "agent_stopping", f"{agent.name!r} is being stopped. Start it once it has.")
        return run
    id = f"run_{tx.new_id()}"
    command = queue.add(tx, "start_agent", agent.machine_id, id)
    tx.update(agent, state="starting", wanted=True, run_id=id, diagnostic=None)
    return tx.insert(Run, id=id, agent_id=agent.id, machine_id=agent.machine_id, start_id=command.id)


def stop(tx: Tx, agent: CrewAgent) -> Run | None:
    """Gives its latest run, if it has had one."""
    run = tx.find(Run, id=agent.run_id)
    agent = tx.update(agent, wanted=False)
    if run is None or not run.active or run.stop_id is not None:
        return run
    if tx.get(Command, id=run.start_id).attempt == 0:
        done = queue.add(tx, "stop_agent", run.machine_id, run.id, state="succeeded", outcome={"status": "succeeded"})
        return end(tx, tx.update(run, stop_id=done.id), "stopped")
    tx.update(agent, state="stopping")
    command = queue.add(tx, "stop_agent", run.machine_id, run.id)
    run = tx.update(run, stop_id=command.id, stop_due_at=tx.now + tx.timers.stop_deadline)
    tx.wake_at([run.stop_due_at])
    return run


def end(tx: Tx, run: Run, reason: str, diagnostic: Json | None = None) -> Run:
    if not run.active:
        return run
    tokens.revoke(tx, Kind.RUN, run.id)
    if (command := tx.get(Command, id=run.start_id)).attempt == 0:
        tx.update(command, state="cancelled")
    agent = tx.get(CrewAgent, id=run.agent_id)
    asked_for = run.stop_id is not None
    failed = not asked_for and (diagnostic is not None or reason == "crashed")
    agent = tx.update(agent, state="failed" if failed else "stopped", diagnostic=diagnostic if failed else None)
    if failed and diagnostic:
        conversations.add_diagnostic(tx, agent, diagnostic)
    conversations.wake(tx, agent.id)
    return tx.update(run, active=False, reason="stopped" if asked_for else reason, stop_due_at=None)


def apply_outcome(tx: Tx, command: Command) -> None:
    if (run := tx.find(Run, id=command.run_id)) is None or command.id not in (run.start_id, run.stop_id):
        return
    diagnostic, failed = (command.outcome or {}).get("diagnostic"), command.state == "failed"
    if command.id == run.stop_id:
        end(tx, run, "stopped")
        if failed and diagnostic:
            conversations.add_diagnostic(tx, tx.get(CrewAgent, id=run.agent_id), diagnostic)
    elif failed:
        end(tx, run, "start_failed", diagnostic or {"code": "start_failed", "message": "The machine gave no reason"})
    elif run.active:
        tx.update(run, started=True)
        if run.stop_id is None:
            tx.update(tx.get(CrewAgent, id=run.agent_id), state="running")


def reconcile(tx: Tx, machine: Machine, reported: list[str]) -> list[str]:
    """Ends the runs that the machine has lost, and gives those that it should no longer have."""
    unknown = dict.fromkeys(reported)
    for run in tx.all(Run, machine_id=machine.id, active=True):
        omissions = run.omissions + 1 if run.started and run.id not in unknown else 0
        unknown.pop(run.id, None)
        if omissions >= _OMISSIONS:
            end(tx, run, "lost", {"code": "run_lost", "message": "Its machine no longer reports this run"})
        elif omissions != run.omissions:
            tx.update(run, omissions=omissions)
    return list(unknown)


def sweep(tx: Tx) -> None:
    for run in tx.run(_DUE, now=tx.now):
        end(tx, run, "stopped")
    tx.wake_at(tx.run(_NEXT_DUE)[0])


@routes.post("/api/bridge/runs/{id}/exit", who="machine")
def report_exit(tx: Tx, id: str, body: Exit, caller: Machine) -> Json:
    if (run := tx.find(Run, id=id, machine_id=caller.id)) is None:
        raise Refusal(404, "run_missing", f"This machine has no run {id[:200]!r}")
    if not run.exit_reported:
        end(tx, tx.update(run, exit_reported=True), body.reason, body.model_dump()["diagnostic"])
        agent = tx.get(CrewAgent, id=run.agent_id)
        if body.resume and agent.wanted and agent.run_id == run.id and run.reason != "revoked":
            start(tx, agent)
    return {"run_id": id}


@routes.get("/api/workspaces/{slug}/runs", who="member")
def list_all(tx: Tx) -> Json:
    names = ("id", "agent_id", "machine_id", "active", "reason")
    return {"runs": [{name: getattr(run, name) for name in names} for run in tx.all(Run)]}
