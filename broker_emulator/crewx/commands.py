"""A command's delivery: claimed under a lease, accepted, and finished by its first outcome."""

import secrets

import sqlalchemy as sa

from bridge.protocol import Completion, Lease, Outcome
from broker_emulator.core import tokens
from broker_emulator.core.api import Params, Poll, Routes, WaitMs
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.sql import columns, earliest, select
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import queue, runs
from broker_emulator.crewx.profiles import profile_of
from broker_emulator.crewx.tables import Command, CrewAgent, Machine, Run
from relay_sdk.wire.codec import Json

routes = Routes()

_command = columns(Command)
_NEXT = select(Command, "machine_id", "state", order_by=_command.id, limit=True)
_DUE = select(Command, _command.lease_ends_at <= sa.bindparam("now"))
_NEXT_DUE = earliest(Command, "lease_ends_at")
_FINISHED = ("succeeded", "failed", "cancelled")


class Wait(Params):
    wait_ms: WaitMs = 0


def view(command: Command) -> Json:
    return {name: getattr(command, name) for name in ("id", "type", "state", "attempt", "run_id", "outcome")}


def sweep(tx: Tx) -> None:
    for command in tx.run(_DUE, now=tx.now):
        tx.update(command, state="queued", lease_id=None, lease_ends_at=None)
        queue.wake(tx, command.machine_id)
    tx.wake_at(tx.run(_NEXT_DUE)[0])


def _lease(tx: Tx, command: Command, **changes: object) -> tuple[Command, int]:
    command = tx.update(command, lease_ends_at=tx.now + tx.timers.command_lease, **changes)
    tx.wake_at([command.lease_ends_at])
    return command, int(tx.timers.command_lease * 1000)


def _start_fields(tx: Tx, run: Run, machine: Machine) -> Json:
    agent = tx.get(CrewAgent, id=run.agent_id)
    about = {name: getattr(agent, name) for name in ("id", "name", "adapter", "permission", "model", "instructions")}
    identity = next((folder["identity"] for folder in machine.folders if folder["id"] == agent.folder_id), "")
    fields = {
        "agent": {name: value for name, value in about.items() if value is not None},
        "folder": {"id": agent.folder_id, "identity": identity},
        # A start is delivered until it has an outcome. Once its run has ended, the token opens nothing.
        "run_token": tokens.issue(tx, Kind.RUN, run.id) if run.active else tokens.generate(Kind.RUN),
    }
    return fields | ({"runner_scope": f"scope_{tokens.digest(agent.id)[:24]}"} if profile_of(tx).sends_scope else {})


@routes.post("/api/bridge/commands/claim", who="machine")
def claim(tx: Tx, query: Wait, caller: Machine) -> Json | Poll:
    if (command := tx.first(_NEXT, machine_id=caller.id, state="queued", limit=1)) is None:
        if query.wait_ms and profile_of(tx).holds_claims:
            return Poll(queue.key(caller.id), query.wait_ms, {"command": None, "held": True})
        return {"command": None}
    command, lease_ms = _lease(tx, command, state="leased", lease_id=secrets.token_hex(12), attempt=command.attempt + 1)
    delivered = {name: getattr(command, name) for name in ("id", "type", "lease_id", "attempt", "run_id")}
    if run := tx.find(Run, id=command.run_id, start_id=command.id):
        delivered |= _start_fields(tx, run, caller)
    return {"command": delivered | {"lease_ms": lease_ms} | command.extra}


def _delivered(tx: Tx, id: str, machine: Machine) -> Command:
    command = tx.find(Command, id=id, machine_id=machine.id)
    if command is None or (command.state, command.attempt) == ("queued", 0):
        raise Refusal(404, "command_missing", f"This machine has been given no command {id[:200]!r}")
    return command


def _require_lease(tx: Tx, command: Command, lease_id: str) -> None:
    if command.lease_id != lease_id or (command.lease_ends_at or 0) <= tx.now:
        raise Refusal(409, "lease_lost", "That lease has ended")


def _finish(tx: Tx, command: Command, body: Outcome) -> Json:
    outcome = body.model_dump(include={"status", "diagnostic"}, exclude_none=True)
    if command.state not in _FINISHED:
        command = tx.update(command, state=body.status, outcome=outcome, lease_id=None, lease_ends_at=None)
        runs.apply_outcome(tx, command)
    elif command.outcome != outcome:
        raise Refusal(409, "outcome_conflict", f"The command has already ended otherwise: it {command.state}")
    return view(command)


@routes.post("/api/bridge/commands/{id}/accept", who="machine")
def accept(tx: Tx, id: str, body: Lease, caller: Machine) -> Json:
    _require_lease(tx, command := _delivered(tx, id, caller), body.lease_id)
    return {"lease_ms": _lease(tx, command, state="accepted")[1]}


@routes.put("/api/bridge/commands/{id}/outcome", who="machine")
def put_outcome(tx: Tx, id: str, body: Outcome, caller: Machine) -> Json:
    if refuse := profile_of(tx).refuse_outcome:
        raise refuse()
    return _finish(tx, _delivered(tx, id, caller), body)


@routes.post("/api/bridge/commands/{id}/complete", who="machine")
def complete(tx: Tx, id: str, body: Completion, caller: Machine) -> Json:
    if (command := _delivered(tx, id, caller)).state not in _FINISHED:
        _require_lease(tx, command, body.lease_id)
    return _finish(tx, command, body)


@routes.get("/api/workspaces/{slug}/commands/{id}", who="member")
def read(tx: Tx, id: str) -> Json:
    if (command := tx.find(Command, id=id)) is None:
        raise not_found("command", id)
    return view(command)
