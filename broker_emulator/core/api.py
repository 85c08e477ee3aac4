"""Declares routes. A route is an operation whose parameters say what to parse from the request.

    @routes.post("/v1/nodes/{name}/agents", who="W", status=201)
    def bind(tx: Tx, name: str, body: Bind) -> Json: ...

After `tx` it may ask for its path parameters, `body` and `query` (pydantic models), `headers`, `caller`, and `agent`
(the caller, who must then be one). It returns the answer's data, an `Answer`, a `Hold` or a `Poll`.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import Headers
from broker_emulator.core.tx import Tx
from relay_sdk.wire.codec import Json

F = TypeVar("F", bound=Callable[..., object])

MAX_NAME_LENGTH = 1000
MAX_WAIT_MS = 60_000
REPLAYED = (b"idempotency-replayed", b"true")


class Body(BaseModel):
    """As on the hosted engine, a wrong type is refused and an unknown key is ignored."""

    model_config = ConfigDict(strict=True, defer_build=True)

    def given(self, *names: str) -> Json:
        """Those of the fields that the request holds, null or not."""
        return {name: getattr(self, name) for name in names if name in self.model_fields_set}

    def not_null(self, *names: str) -> Json:
        return {name: value for name, value in self.given(*names).items() if value is not None}


class Params(BaseModel):
    model_config = ConfigDict(defer_build=True)


def capped(most: int) -> AfterValidator:
    return AfterValidator(lambda value: min(value, most))


def _moment(value: object) -> float:
    if not isinstance(value, str) or (moment := datetime.fromisoformat(value)).tzinfo is None:
        raise ValueError("must be an ISO 8601 time with its zone, such as 2030-01-01T00:00:00Z")
    return moment.timestamp()


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Field(min_length=1)]
Limit = Annotated[int, Field(gt=0)]
WaitMs = Annotated[int, Field(ge=0), capped(MAX_WAIT_MS)]
Moment = Annotated[float, BeforeValidator(_moment)]


class Answer(NamedTuple):
    """For a status or headers other than the route's usual ones."""

    data: object
    status: int | None = None
    headers: tuple[tuple[bytes, bytes], ...] = ()


class Hold(NamedTuple):
    """Keep the request open until `key` is woken or `timeout_ms` has passed.

    The answer is the one that came with the wake, or else what `read` gives then. If the database has failed by then,
    it is what `known` gives, since what the request did is stored all the same.
    """

    key: str
    timeout_ms: int
    read: Callable[[Tx], object]
    headers: tuple[tuple[bytes, bytes], ...] = ()
    known: Callable[[], object] | None = None


class Poll(NamedTuple):
    """Keep the request open in the same way, and then run it once more. If that polls too, answer `otherwise`."""

    key: str
    timeout_ms: int
    otherwise: object


NO_DATA = object()
"""Returned by the routes whose envelope is only `{"ok": true}`."""


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    who: str
    """The kinds of token that it takes, as its service names them. Empty if it needs none, or checks its own."""
    scope: str | None
    """The scope that an observer needs."""
    status: int
    operation: Callable[..., object]
    parameters: dict[str, Any]


class Routes(list[Endpoint]):
    def get(self, path: str, *, who: str, scope: str | None = None) -> Callable[[F], F]:
        return self._add("GET", path, who, scope, 200)

    def post(self, path: str, *, who: str, status: int = 200) -> Callable[[F], F]:
        return self._add("POST", path, who, None, status)

    def put(self, path: str, *, who: str) -> Callable[[F], F]:
        return self._add("PUT", path, who, None, 200)

    def patch(self, path: str, *, who: str) -> Callable[[F], F]:
        return self._add("PATCH", path, who, None, 200)

    def delete(self, path: str, *, who: str, status: int = 204) -> Callable[[F], F]:
        return self._add("DELETE", path, who, None, status)

    def _add(self, method: str, path: str, who: str, scope: str | None, status: int) -> Callable[[F], F]:
        def add(operation: F) -> F:
            parameters = inspect.get_annotations(operation)
            del parameters["tx"], parameters["return"]
            self.append(Endpoint(method, path, who, scope, status, operation, parameters))
            return operation

        return add


def idempotency_key(headers: Headers) -> str | None:
    raw = headers.get(b"idempotency-key")
    if raw is None:
        return None
    if not re.fullmatch(rb"[!-~]{1,255}", raw.strip()):
        raise Refusal(400, "invalid_idempotency_key", "Idempotency-Key must be 1 to 255 visible ASCII characters")
    return raw.strip().decode()
