"""The Relay API's envelope."""

from pydantic import ValidationError
from starlette.types import Scope

from broker_emulator.core.api import NO_DATA, Endpoint
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import bearer, error_envelope
from broker_emulator.core.serving import Face
from broker_emulator.core.tx import Tx
from broker_emulator.relay.auth import Caller, authenticate
from broker_emulator.relay.profiles import Trait, has
from relay_sdk.wire import codec, names

_EXTENSIONS = ((names.EXTENSIONS_HEADER.encode(), f"{names.WAIT}, {names.NODE_INVOKE_KEYS}".encode()),)


class RelayFace(Face):
    def headers(self, tx: Tx) -> tuple[tuple[bytes, bytes], ...]:
        return _EXTENSIONS if has(tx, Trait.EXTENSIONS) else ()

    def names_of(self, caller: Caller) -> tuple[str, ...]:
        return caller.names

    def authenticate(self, tx: Tx, endpoint: Endpoint, scope: Scope, body: bytes) -> Caller:
        return authenticate(tx, bearer(scope["header_map"]), endpoint.who, endpoint.scope) if endpoint.who else Caller()

    def success(self, data: object) -> object:
        return {"ok": True} if data is NO_DATA else {"ok": True, "data": data}

    def failure(self, refusal: Refusal) -> codec.Json:
        return error_envelope(refusal)

    def invalid(self, error: ValidationError) -> Refusal:
        return Refusal(400, "invalid_request", codec.explain(error))
