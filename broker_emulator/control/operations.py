"""What the control API and the dashboard do to a workspace as a whole."""

from dataclasses import asdict, fields
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from broker_emulator import clock
from broker_emulator.core import journal
from broker_emulator.core.clock import Timers, iso
from broker_emulator.core.effects import Evict
from broker_emulator.core.errors import Refusal
from broker_emulator.core.profile_names import known_profile
from broker_emulator.core.tables import LogPage, StoredSeed, Table, Token, Workspace
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import service as crewx
from broker_emulator.relay import service as relay
from broker_emulator.relay.stream import events
from relay_sdk.wire.codec import Json

_FURTHEST_SECONDS = 10**10


def _known_timers(timers: dict[str, float]) -> dict[str, float]:
    known = [timer.name for timer in fields(Timers)]
    if unknown := [name for name in timers if name not in known]:
        raise ValueError(f"there is no timer {unknown[0]!r}; the timers are {', '.join(known)}")
    return timers


Seconds = Annotated[float, Field(ge=0, le=10**9)]
RelayProfile = Annotated[str, AfterValidator(lambda name: known_profile("relay", name))]
CrewxProfile = Annotated[str, AfterValidator(lambda name: known_profile("crewx", name))]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ChangeWorkspace(Body):
    relay_profile: RelayProfile | None = None
    crewx_profile: CrewxProfile | None = None
    timers: Annotated[dict[str, Seconds], AfterValidator(_known_timers)] = {}


def describe(tx: Tx) -> Json:
    about = {name: getattr(tx.workspace, name) for name in ("name", "slug", "relay_profile", "crewx_profile")}
    return {"id": tx.workspace_id, **about, "now": iso(tx.now), "timers": asdict(tx.timers)}


def configure(tx: Tx, body: ChangeWorkspace) -> None:
    if body.timers:
        tx.workspace = tx.update(tx.workspace, timers=tx.workspace.timers | body.timers)
    if body.relay_profile is not None:
        relay.switch_profile(tx, body.relay_profile)
    if body.crewx_profile is not None:
        crewx.switch_profile(tx, body.crewx_profile)


def change(tx: Tx, body: ChangeWorkspace) -> Json:
    changes = body.model_dump(exclude_none=True, exclude={"timers"}) | body.timers
    tx.note("control", note="Set " + (", ".join(f"{name} to {value}" for name, value in changes.items()) or "nothing"))
    configure(tx, body)
    clock.sweep(tx)
    return describe(tx)


def advance(tx: Tx, seconds: float) -> Json:
    """Flush the journal first, since its entries take the clock's offset when they are stored."""
    if tx.workspace.clock_offset + seconds > _FURTHEST_SECONDS:
        raise Refusal(400, "invalid_request", f"The clock cannot be more than {_FURTHEST_SECONDS:,} seconds ahead")
    tx.note("control", note=f"Advanced the clock by {seconds:,g} s")
    clock.advance(tx, seconds)
    return describe(tx)


def empty(tx: Tx, note: str, **settings: object) -> None:
    """Take away all but its name, its seed and its tokens, and let go of its clients. Flush the journal first."""
    for model in Table.__subclasses__():
        if model not in (Workspace, StoredSeed, Token, LogPage):
            tx.delete(model)
    tx.delete(LogPage, log=events.LOG)
    names = ("clock_offset", "timers", "system_prompt", "meta", "faults", "relay_profile", "crewx_profile")
    defaults = {name: Workspace.model_fields[name].default for name in names}
    tx.update(tx.workspace, epoch=tx.workspace.epoch + 1, **defaults | settings)
    tx.enter(tx.workspace_id)
    tx.emit(Evict(1012, "workspace reset"))
    journal.restart(tx, note)
