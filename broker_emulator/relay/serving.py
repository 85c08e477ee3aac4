"""Serves the declared routes as plain ASGI endpoints. FastAPI's request handling would cost more than the work."""

import time
from typing import Any
from urllib.parse import parse_qsl, unquote

from pydantic import BaseModel, ValidationError
from starlette.types import Receive, Scope, Send

from broker_emulator.core import tokens
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import bearer, error_envelope, read_body, respond
from broker_emulator.core.journal import TEXT_LIMIT
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.tx import Tx
from broker_emulator.core.waiters import Waiter
from broker_emulator.relay.api import NO_DATA, Answer, Endpoint, Hold
from broker_emulator.relay.auth import Caller, authenticate
from relay_sdk.wire import codec, names

_EXTENSIONS = (names.EXTENSIONS_HEADER.encode(), f"{names.WAIT}, {names.NODE_INVOKE_KEYS}".encode())


class Served:
    """One endpoint, as an ASGI application."""

    def __init__(self, runtime: Runtime, endpoint: Endpoint) -> None:
        self._runtime = runtime
        self._endpoint = endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        request = _Request(self._runtime, self._endpoint, scope)
        entry: codec.Json = {"kind": "request", "method": scope["method"], "path": scope["path"][:TEXT_LIMIT]}
        try:
            data, status, headers = await request.answer(await read_body(receive))
            status = status or self._endpoint.status
            payload = {"ok": True} if data is NO_DATA else {"ok": True, "data": data}
        except Refusal as refusal:
            status, payload, headers = refusal.status, error_envelope(refusal), ()
            entry |= {"code": refusal.code, "note": refusal.message[:TEXT_LIMIT]}
        if request.tx is not None and request.tx.workspace_id:
            entry["status"], entry["ms"] = status, int((time.perf_counter() - started) * 1000)
            self._runtime.journal.add(request.tx.workspace_id, entry)
        await respond(scope, send, status, payload, (_EXTENSIONS, *headers))


class _Request:
    __slots__ = ("_body", "_endpoint", "_runtime", "_scope", "_waiter", "tx")

    def __init__(self, runtime: Runtime, endpoint: Endpoint, scope: Scope) -> None:
        self._runtime = runtime
        self._endpoint = endpoint
        self._scope = scope
        self._waiter: Waiter
        self.tx: Tx | None = None

    async def answer(self, body: bytes) -> Answer:
        self._body = body
        result = await self._runtime.store.run(self._operate)
        if isinstance(result, Hold):
            assert self.tx is not None
            data: object = await self._waiter
            if data is None:
                data = await self._runtime.store.run(result.read, self.tx.workspace_id)
            return Answer(data, None, result.headers)
        return result if isinstance(result, Answer) else Answer(result)

    def _operate(self, tx: Tx) -> object:
        self.tx = tx
        endpoint, scope = self._endpoint, self._scope
        token = bearer(scope["header_map"])
        caller = authenticate(tx, token, endpoint.who, endpoint.scope) if endpoint.who else Caller()
        arguments: dict[str, Any] = {}
        for name, model in endpoint.parameters.items():
            if name == "body":
                arguments[name] = _validate(model, _decode(self._body))
            elif name == "query":
                arguments[name] = _validate(model, query_of(scope))
            elif name == "headers":
                arguments[name] = scope["header_map"]
            elif name == "caller":
                arguments[name] = caller
            elif name != "agent":
                arguments[name] = unquote(scope["path_params"][name])
        if "agent" in endpoint.parameters:
            arguments["agent"] = caller.require_agent()
        result = endpoint.operation(tx, **arguments)
        if isinstance(result, Hold):  # start waiting now: the wake may come with this very commit
            self._waiter = self._runtime.waiters.add(tx.workspace_id, result.key, result.timeout_ms / 1000)
        return result


def query_of(scope: Scope) -> dict[str, str]:
    return dict(parse_qsl(scope["query_string"].decode("latin-1")))


def _decode(body: bytes) -> object:
    try:
        return codec.loads(body) if body else {}
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}") from None


def _validate(model: type[BaseModel], value: object) -> BaseModel:
    if not isinstance(value, dict):
        raise Refusal(400, "invalid_request", "The body must be a JSON object")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise Refusal(400, "invalid_request", codec.explain(error)) from None


class NotEmulated:
    """Answers any request that no route takes, and tells the journal of the token's workspace."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope.get("method", "GET"), scope["path"][:TEXT_LIMIT]
        refusal = Refusal(404, "not_found", f"{method} {path} is not emulated by Relay Lab")

        def note(tx: Tx) -> None:
            if tokens.enter_with(tx, bearer(scope["header_map"]) or ""):
                tx.note("request", method=method, path=path, status=404, code=refusal.code, note=refusal.message)

        await self._runtime.store.run(note)
        await respond(scope, send, refusal.status, error_envelope(refusal))
