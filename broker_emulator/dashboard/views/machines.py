"""CrewX's machines, and the commands and runs that they are given."""

import sqlalchemy as sa

from broker_emulator.core.api import Params
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import machines
from broker_emulator.crewx.tables import Command, CrewAgent, Machine, Run
from broker_emulator.dashboard.declaring import PAGE_ROWS, ById, Done, Fields, Search, Views, paged, searching
from broker_emulator.dashboard.rendering import render
from broker_emulator.dashboard.wording import listed
from relay_sdk.wire.codec import Json

views = Views()

_MACHINES = searching(Machine, sa.not_(columns(Machine).revoked), order_by=(columns(Machine).name, columns(Machine).id))
_command_id, _run_id, _before = columns(Command).id, columns(Run).id, sa.bindparam("before", type_=sa.String)
_COMMANDS = select(Command, _command_id < _before, order_by=_command_id.desc(), limit=True)
_RUNS = select(Run, _run_id < _before, order_by=_run_id.desc(), limit=True)


class History(Params):
    before: str = "z"


def describe(tx: Tx, machine: Machine) -> Json:
    state = "removed" if machine.revoked else "online" if machines.is_online(tx, machine) else "offline"
    return {
        "machine": machine,
        "state": state,
        "runs": tx.count(Run, machine_id=machine.id, active=True),
        "present": [runtime for runtime in machine.runtimes if runtime.get("available")],
        "absent": [runtime for runtime in machine.runtimes if not runtime.get("available")],
    }


def _adapters(machine: Machine) -> list[tuple[str, str]]:
    """Each with what would keep it from starting, those with nothing first. Trying one of the others is allowed."""
    allowed = [str(name) for name in listed(machine.policy.get("adapters"))]
    problems = dict.fromkeys(allowed, "not reported")
    for runtime in machine.runtimes:
        name, signed_out = str(runtime.get("adapter")), runtime.get("authenticated") is False
        usable = "not allowed" if name not in allowed else "signed out" if signed_out else ""
        problems[name] = usable if runtime.get("available") else "not available"
    return sorted(problems.items(), key=lambda pair: bool(pair[1]))


def enrolled(tx: Tx, query: Search) -> tuple[list[Machine], bool]:
    return paged(tx.run(_MACHINES, **query.window()))


@views.page("machines")
def listing(tx: Tx, query: Search) -> Json:
    found, more = enrolled(tx, query)
    return {"machines": [describe(tx, machine) for machine in found], "more": more}


@views.page("machine")
def one(tx: Tx, query: ById) -> Json:
    machine = machines.require(tx, query.id)
    return describe(tx, machine) | {"agents": tx.all(CrewAgent, machine_id=query.id), "adapters": _adapters(machine)}


def _with_owners(tx: Tx, machine_id: str, run: Run | None) -> Json:
    return {"machine": tx.get(Machine, id=machine_id), "agent": run and tx.get(CrewAgent, id=run.agent_id), "run": run}


@views.page("commands")
def commands(tx: Tx, query: History) -> Json:
    found, more = paged(tx.run(_COMMANDS, before=query.before, limit=PAGE_ROWS + 1))
    rows = [_with_owners(tx, each.machine_id, tx.find(Run, id=each.run_id or "")) | {"command": each} for each in found]
    return {"commands": rows, "older": found[-1].id if more else None}


@views.page("runs")
def runs(tx: Tx, query: History) -> Json:
    found, more = paged(tx.run(_RUNS, before=query.before, limit=PAGE_ROWS + 1))
    return {"runs": [_with_owners(tx, run.machine_id, run) for run in found], "older": found[-1].id if more else None}


@views.form("enrollment-code")
def mint_code(tx: Tx, fields: Fields) -> Done:
    code = machines.mint_code(tx)["code"]
    return Done(html=render("code", code=code, url=fields["url"], seconds=tx.timers.enrollment_code))


@views.form("remove-machine")
def remove(tx: Tx, fields: Fields) -> Done:
    machines.revoke(tx, fields["id"])
    return Done("The machine was removed", go="machines")
