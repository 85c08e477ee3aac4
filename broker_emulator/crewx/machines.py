"""Enrolling a machine, its heartbeats, and revoking it."""

from bridge.protocol import Enroll, Heartbeat
from broker_emulator.core import tokens
from broker_emulator.core.api import Routes
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import not_found
from broker_emulator.core.tables import Token
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import queue, runs
from broker_emulator.crewx.face import rejected, unauthorized
from broker_emulator.crewx.profiles import profile_of
from broker_emulator.crewx.tables import Machine, Run
from relay_sdk.wire.codec import Json

routes = Routes()

UNUSED = ""
_MISSED_HEARTBEATS = 3


def require(tx: Tx, id: str) -> Machine:
    if (machine := tx.find(Machine, id=id, revoked=False)) is None:
        raise not_found("machine", id)
    return machine


def is_online(tx: Tx, machine: Machine) -> bool:
    heard_at = machine.last_heartbeat_at
    return heard_at is not None and tx.now - heard_at <= _MISSED_HEARTBEATS * tx.timers.bridge_heartbeat


def _view(tx: Tx, machine: Machine) -> Json:
    names = ("id", "name", "platform", "version", "runtimes", "folders", "policy", "health")
    view = {name: getattr(machine, name) for name in names}
    return view | {"online": is_online(tx, machine), "last_heartbeat_at": iso(machine.last_heartbeat_at)}


@routes.post("/api/workspaces/{slug}/enrollment-codes", who="member", status=201)
def mint_code(tx: Tx) -> Json:
    expires_at = tx.now + tx.timers.enrollment_code
    return {"code": tokens.issue(tx, Kind.ENROLLMENT, UNUSED, expires_at), "expires_at": iso(expires_at)}


@routes.post("/api/bridge/enroll", who="code", status=201)
def enroll(tx: Tx, body: Enroll, caller: Token) -> Json:
    """The same install may use its code again, since the first answer may have been lost."""
    install = tokens.digest(body.install_id)
    if caller.subject_id not in (UNUSED, install):
        raise unauthorized("code")
    tx.update(caller, subject_id=install)
    about = {"name": body.name, "platform": body.platform, "version": body.version, "revoked": False}
    known = tx.find(Machine, install_hash=install)
    machine = (
        tx.update(known, **about)
        if known
        else tx.insert(Machine, id=f"mch_{tx.new_id()}", install_hash=install, **about)
    )
    queue.wake(tx, machine.id)  # a claim that is held under the old token ends
    workspace = {"id": tx.workspace_id, "slug": tx.workspace.slug, "name": tx.workspace.name}
    return {"machine_id": machine.id, "workspace": workspace, "token": tokens.replace(tx, Kind.MACHINE, machine.id)}


@routes.post("/api/bridge/heartbeat", who="machine")
def heartbeat(tx: Tx, body: Heartbeat, caller: Machine) -> Json:
    if "health" in body.model_fields_set and not profile_of(tx).takes_health:
        raise rejected("health", "is not accepted")
    tx.update(caller, last_heartbeat_at=tx.now, **body.model_dump(exclude={"active_run_ids"}))
    return {
        "heartbeat_interval_ms": int(tx.timers.bridge_heartbeat * 1000),
        "min_claim_interval_ms": int(tx.timers.claim_interval * 1000),
        "stop_run_ids": runs.reconcile(tx, caller, body.active_run_ids),
    }


@routes.get("/api/bridge/machine", who="machine")
def read_own(tx: Tx, caller: Machine) -> Json:
    return _view(tx, caller)


@routes.get("/api/workspaces/{slug}/machines", who="member")
def list_all(tx: Tx) -> Json:
    return {"machines": [_view(tx, machine) for machine in tx.all(Machine, revoked=False)]}


@routes.delete("/api/workspaces/{slug}/machines/{id}", who="admin")
def revoke(tx: Tx, id: str) -> None:
    machine = tx.update(require(tx, id), revoked=True, last_heartbeat_at=None)
    tokens.revoke(tx, Kind.MACHINE, id)
    tokens.revoke(tx, Kind.ENROLLMENT, machine.install_hash)  # or it could enroll again with the code that it used
    for run in tx.all(Run, machine_id=id, active=True):
        runs.end(tx, run, "revoked", {"code": "machine_revoked", "message": "Its machine was removed"})
    queue.wake(tx, id)
