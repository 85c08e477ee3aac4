"""Faults that a test has asked for. They are kept on the workspace's row, which every request reads anyway."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from broker_emulator.core.effects import Wake
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.tx import Tx
from relay_sdk.wire.codec import Json

RELEASED = "faults"
"""The key on which delayed and frozen requests wait."""
MOST_FAULTS = 100

_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 422: "validation_failed", 429: "rate_limited"}


class Fault(BaseModel):
    model_config = ConfigDict(extra="forbid")

    effect: Literal["error", "delay", "drop_request", "drop_response", "duplicate", "disconnect", "freeze"]
    method: Annotated[str, Field(pattern=r"^(?i:GET|POST|PUT|PATCH|DELETE)$")] | None = None
    path: Annotated[str, Field(pattern=r"^[/*]", max_length=200)] = "*"
    times: Annotated[int, Field(gt=0)] | None = None
    status: Annotated[int, Field(ge=200, le=599)] = 503
    code: Annotated[str, Field(max_length=200)] | None = None
    fields: dict[str, list[str]] | None = None
    body: Annotated[str, Field(max_length=10_000)] | None = None
    """Sent as HTML in place of the service's error, as an intermediary would."""
    retry_after: Annotated[int, Field(ge=0)] | None = None
    delay_ms: Annotated[int, Field(ge=0, le=3_600_000)] | None = None

    @model_validator(mode="after")
    def _has_what_its_effect_needs(self) -> Self:
        if (self.effect == "delay") != (self.delay_ms is not None):
            raise ValueError("delay_ms goes with the effect `delay`, which needs it")
        return self

    def refusal(self) -> Refusal:
        code = self.code or _CODES.get(self.status, "service_unavailable")
        refusal = Refusal(self.status, code, "A fault that was set through the control API", fields=self.fields)
        refusal.raw_body = None if self.body is None else self.body.encode()
        refusal.headers = () if self.retry_after is None else ((b"retry-after", b"%d" % self.retry_after),)
        return refusal


def add(tx: Tx, fault: Fault) -> Json:
    if len(faults := tx.workspace.faults) >= MOST_FAULTS:
        raise Refusal(409, "too_many_faults", f"A workspace has at most {MOST_FAULTS} faults. Remove some.")
    added = {"id": f"flt_{tx.new_id()}", "hits": 0, **fault.model_dump(exclude_unset=True)}
    tx.update(tx.workspace, faults=[*faults, added])
    return added


def remove(tx: Tx, id: str | None) -> None:
    """One, or all. The requests that faults are holding are let go."""
    faults = tx.workspace.faults
    if id is not None and all(fault["id"] != id for fault in faults):
        raise not_found("fault", id)
    tx.update(tx.workspace, faults=[fault for fault in faults if id not in (None, fault["id"])])
    for fault in faults:
        if id in (None, fault["id"]):
            tx.emit(Wake(f"{RELEASED} {fault['id']}"))


def hit(tx: Tx, method: str, path: str) -> tuple[str, Fault] | None:
    """Count a hit on the oldest fault that matches and is not used up. Gives it with the key that releases it."""
    for stored in (faults := tx.workspace.faults):
        fault = Fault.model_validate({key: value for key, value in stored.items() if key not in ("id", "hits")})
        if (
            stored["hits"] != fault.times
            and (fault.method or method).upper() == method
            and fnmatchcase(path, fault.path)
        ):
            stored["hits"] += 1
            tx.update(tx.workspace, faults=faults)
            return f"{RELEASED} {stored['id']}", fault
    return None
