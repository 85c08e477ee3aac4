"""Faults that a test has asked for. They are kept on the workspace's row, which every request reads anyway."""

from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from broker_emulator.core.effects import Wake, Watch
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.tx import Tx
from relay_sdk.wire.codec import Json

MOST_FAULTS = 100

_LONGEST_FREEZE_SECONDS = 3600
_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 422: "validation_failed", 429: "rate_limited"}
_FOR_REQUESTS = ("method", "path", "status", "fields", "body", "retry_after")

Direction = Literal["in", "out"]
Glob = Annotated[str, Field(min_length=1, max_length=200)]


class Fault(BaseModel):
    effect: Literal["error", "delay", "drop_request", "drop_response", "duplicate", "disconnect", "freeze"]
    method: Annotated[str, Field(pattern=r"^(?i:GET|POST|PUT|PATCH|DELETE)$")] | None = None
    path: Annotated[str, Field(pattern=r"^[/*]", max_length=200)] = "*"
    frame: Glob | None = None
    """With this it hits frames of that type, and no requests."""
    direction: Direction | None = None
    peer: Glob | None = None
    """The name or id of the node, agent or machine at the other end."""
    times: Annotated[int, Field(gt=0)] | None = None
    status: Annotated[int, Field(ge=200, le=599)] = 503
    code: Annotated[str, Field(max_length=200)] | None = None
    fields: dict[str, list[str]] | None = None
    body: Annotated[str, Field(max_length=10_000)] | None = None
    """Sent as HTML in place of the service's error, as an intermediary would."""
    retry_after: Annotated[int, Field(ge=0)] | None = None
    delay_ms: Annotated[int, Field(ge=0, le=3_600_000)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, given: object) -> object:
        if isinstance(given, dict) and (unknown := given.keys() - cls.model_fields.keys()):
            raise ValueError(f"a fault has no {min(unknown)[:50]!r}. It has {', '.join(cls.model_fields)}")
        return given

    @model_validator(mode="after")
    def _has_what_its_effect_needs(self) -> Self:
        if (self.effect == "delay") != (self.delay_ms is not None):
            raise ValueError("delay_ms goes with the effect `delay`, which needs it")
        if self.frame is None and self.direction is not None:
            raise ValueError("direction goes with frame")
        if self.frame is not None and (extra := [name for name in _FOR_REQUESTS if name in self.model_fields_set]):
            raise ValueError(f"{extra[0]} is for faults on requests, so it cannot go with frame")
        return self

    @property
    def hold_seconds(self) -> float | None:
        """How long it holds what it hits, unless it is removed first."""
        return _LONGEST_FREEZE_SECONDS if self.effect == "freeze" else self.delay_ms and self.delay_ms / 1000

    def refusal(self) -> Refusal:
        code = self.code or ("node_control_failed" if self.frame else _CODES.get(self.status, "service_unavailable"))
        refusal = Refusal(self.status, code, "A fault that was set through the control API", fields=self.fields)
        refusal.raw_body = None if self.body is None else self.body.encode()
        refusal.headers = () if self.retry_after is None else ((b"retry-after", b"%d" % self.retry_after),)
        return refusal


class Hit(NamedTuple):
    fault: Fault
    key: str
    """Woken when the fault is removed."""


def _key(stored: Json) -> str:
    return f"faults {stored['id']}"


def on_frames(tx: Tx) -> list[str]:
    return [fault["frame"] for fault in tx.workspace.faults if fault.get("frame")]


def _store(tx: Tx, faults: list[Json]) -> None:
    tx.workspace = tx.update(tx.workspace, faults=faults)
    tx.emit(Watch(on_frames(tx)))


def add(tx: Tx, fault: Fault) -> Json:
    if len(faults := tx.workspace.faults) >= MOST_FAULTS:
        raise Refusal(409, "too_many_faults", f"A workspace has at most {MOST_FAULTS} faults. Remove some.")
    added = {"id": f"flt_{tx.new_id()}", "hits": 0, **fault.model_dump(exclude_unset=True)}
    _store(tx, [*faults, added])
    tx.note("control", note=f"Added the fault {added['id']}: {fault.effect} on {fault.frame or fault.path}")
    return added


def remove(tx: Tx, id: str | None) -> None:
    """One, or all. What they are holding is let go."""
    removed = [fault for fault in tx.workspace.faults if id in (None, fault["id"])]
    if id is not None and not removed:
        raise not_found("fault", id)
    _store(tx, [fault for fault in tx.workspace.faults if fault not in removed])
    for fault in removed:
        tx.emit(Wake(_key(fault)))
        tx.note("control", note=f"Removed the fault {fault['id']}")


def hit_request(tx: Tx, method: str, path: str, peer: Collection[str]) -> Hit | None:
    def matches(fault: Fault) -> bool:
        return fault.frame is None and (fault.method or method).upper() == method and fnmatchcase(path, fault.path)

    return _hit(tx, matches, peer)


def hit_frame(tx: Tx, type: str, direction: Direction, peer: Collection[str]) -> Hit | None:
    def matches(fault: Fault) -> bool:
        return fault.frame is not None and fault.direction in (None, direction) and fnmatchcase(type, fault.frame)

    return _hit(tx, matches, peer)


def _hit(tx: Tx, matches: Callable[[Fault], bool], peer: Collection[str]) -> Hit | None:
    """Count a hit on the oldest fault that matches and is not used up."""
    for stored in (faults := tx.workspace.faults):
        if stored["hits"] == stored.get("times"):
            continue
        fault = Fault.model_validate({key: value for key, value in stored.items() if key not in ("id", "hits")})
        if matches(fault) and (fault.peer is None or any(fnmatchcase(name, fault.peer) for name in peer)):
            stored["hits"] += 1
            tx.update(tx.workspace, faults=faults)
            return Hit(fault, _key(stored))
    return None
