"""The journal, faults, and the workspace as a whole."""

from dataclasses import asdict
from itertools import islice
from typing import Annotated, get_args

from pydantic import Field

from broker_emulator.control import operations, seeds
from broker_emulator.core import faults
from broker_emulator.core.api import Params
from broker_emulator.core.profile_names import PROFILE_NAMES
from broker_emulator.core.tx import Tx
from broker_emulator.dashboard import entries, wording
from broker_emulator.dashboard.declaring import PAGE_ROWS, Done, Fields, Position, Views, paged
from relay_sdk.wire.codec import Json

views = Views()

_FAULT_FIELDS = {
    "requests": ("method", "path"),
    "frames": ("frame", "direction"),
    "error": ("status", "code"),
    "delay": ("delay_ms",),
}
"""The form has them all, and hides those that do not go with its target and its effect."""


class Filters(Params):
    q: Annotated[str, Field(max_length=1000)] = ""
    kind: str = ""
    problems: bool = False
    before: Position = entries.END


class Jump(Params):
    seconds: operations.Seconds


@views.page("journal")
def journal(tx: Tx, query: Filters) -> Json:
    text = query.q.strip().lower()
    wanted = (
        entry
        for entry in entries.backwards(tx, text or query.kind, query.before)
        if query.kind in ("", entry["kind"])
        and (not query.problems or wording.entry_tone(entry) in ("bad", "warn"))
        and (not text or entries.mentions(entry, text))
    )
    found, more = paged(list(islice(wanted, PAGE_ROWS + 1)))
    return {"entries": found, "older": found[-1]["seq"] if more else None}


@views.page("faults")
def list_faults(tx: Tx, query: Params) -> Json:
    return {"effects": get_args(faults.Fault.model_fields["effect"].annotation)}


@views.page("workspace")
def settings(tx: Tx, query: Params) -> Json:
    return {"profiles": PROFILE_NAMES, "timers": asdict(tx.timers)}


@views.form("add-fault")
def add_fault(tx: Tx, fields: Fields) -> Done:
    target, effect = fields["target"], fields["effect"]
    names = {"effect", "peer", "times", *_FAULT_FIELDS.get(target, ()), *_FAULT_FIELDS.get(effect, ())}
    given = {name: fields[name].strip() for name in names & fields.keys()}
    if target == "frames":
        given.setdefault("frame", "*")
        given.pop("status", None)
    faults.add(tx, faults.Fault.model_validate(given))
    return Done("The fault is set")


@views.form("remove-fault")
def remove_fault(tx: Tx, fields: Fields) -> Done:
    faults.remove(tx, fields.get("id"))
    return Done()


@views.form("profiles")
def switch_profiles(tx: Tx, fields: Fields) -> Done:
    operations.change(tx, operations.ChangeWorkspace.model_validate(fields))
    return Done("The profile is switched")


@views.form("timer")
def set_timer(tx: Tx, fields: Fields) -> Done:
    operations.change(tx, operations.ChangeWorkspace(timers={fields["timer"]: Jump.model_validate(fields).seconds}))
    return Done("The timer is set")


@views.form("clock")
def advance(tx: Tx, fields: Fields) -> Done:
    operations.advance(tx, seconds := Jump.model_validate(fields).seconds)
    return Done(f"The clock has advanced by {wording.span(seconds)}")


@views.form("reset")
def reset(tx: Tx, fields: Fields) -> Done:
    seeds.reset(tx)
    return Done("The workspace was reset")
