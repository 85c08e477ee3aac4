"""Serves the declared routes as plain ASGI endpoints. FastAPI's request handling would cost more than the work."""

import asyncio
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, unquote

from pydantic import BaseModel, ValidationError
from starlette.types import Receive, Scope, Send

from broker_emulator.core import faults, tokens
from broker_emulator.core.api import Answer, Endpoint, Hold, Poll
from broker_emulator.core.errors import RESET, Refusal
from broker_emulator.core.faults import Fault
from broker_emulator.core.http import bearer, error_envelope, hang_up, read_body, respond
from broker_emulator.core.journal import TEXT_LIMIT
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.tx import Tx
from broker_emulator.core.waiters import Waiter
from relay_sdk.wire import codec


class Face(ABC):
    """How one emulated service authenticates, and wraps its answers."""

    def headers(self, tx: Tx) -> tuple[tuple[bytes, bytes], ...]:
        """For every answer in the workspace."""
        return ()

    @abstractmethod
    def names_of(self, caller: Any) -> tuple[str, ...]:
        """Those that a fault may know the caller by."""

    @abstractmethod
    def authenticate(self, tx: Tx, endpoint: Endpoint, scope: Scope, body: bytes) -> Any:
        """Enter the caller's workspace, and give what the operation gets as `caller`."""

    @abstractmethod
    def success(self, data: object) -> object: ...

    @abstractmethod
    def failure(self, refusal: Refusal) -> codec.Json: ...

    @abstractmethod
    def invalid(self, error: ValidationError) -> Refusal: ...


class _Dropped(Exception):
    """The request gets no answer."""


class Served:
    """One endpoint, as an ASGI application."""

    def __init__(self, runtime: Runtime, face: Face, endpoint: Endpoint) -> None:
        self._runtime = runtime
        self._face = face
        self._endpoint = endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, face = time.perf_counter(), self._face
        request = _Request(self._runtime, face, self._endpoint, scope, receive)
        entry: codec.Json = {"kind": "request", "method": scope["method"], "path": scope["path"][:TEXT_LIMIT]}
        try:
            data, status, headers = await request.answer()
            status, payload = status or self._endpoint.status, face.success(data)
        except Refusal as refusal:
            status, headers = refusal.status, refusal.headers
            payload = face.failure(refusal) if refusal.raw_body is None else refusal.raw_body
            entry |= {"code": refusal.code, "note": refusal.message[:TEXT_LIMIT]}
        except _Dropped:
            status = None
        if request.fault is not None:
            entry["fault"] = request.fault.effect
        tx = request.tx if request.epoch is not None else None
        if tx is not None and entry.get("code") != RESET:
            entry["status"], entry["ms"] = status, int((time.perf_counter() - started) * 1000)
            self._runtime.journal.add(tx.workspace_id, entry)
        if status is None or entry.get("fault") == "drop_response":
            await hang_up(scope, receive)
        else:
            await respond(scope, send, status, payload, (*face.headers(tx), *headers) if tx else headers)


class _Request:
    def __init__(self, runtime: Runtime, face: Face, endpoint: Endpoint, scope: Scope, receive: Receive) -> None:
        self._runtime = runtime
        self._face = face
        self._endpoint = endpoint
        self._scope = scope
        self._receive = receive
        self._waiter: Waiter
        self.tx: Tx | None = None
        self.epoch: int | None = None
        """Set once it has entered a workspace."""
        self.fault: Fault | None = None

    async def answer(self) -> Answer:
        self._body = await read_body(self._receive)
        result = await self._attempt()
        if isinstance(result, Poll):
            await self._wait_while_connected()
            result = await self._attempt()
            if isinstance(result, Poll):
                self._stop_waiting()
                result = result.otherwise
        elif isinstance(result, Hold):
            assert self.tx is not None
            data: object = await self._waiter
            if data is None:
                try:
                    data = await self._runtime.store.run(partial(self._read_held, result), self.tx.workspace_id)
                except Refusal as refusal:
                    if refusal.status != 500 or result.known is None:
                        raise
                    data = result.known()
            return Answer(data, None, result.headers)
        return result if isinstance(result, Answer) else Answer(result)

    async def _attempt(self) -> object:
        result = await self._runtime.store.run(self._operate)
        if not isinstance(result, Fault):
            return result
        if result.effect == "error":
            raise result.refusal()
        if result.effect == "delay":
            await self._waiter
        elif result.effect == "freeze":
            await self._wait_while_connected()
        elif result.effect == "duplicate":
            await self._runtime.store.run(self._operate)
        if result.effect in ("drop_request", "disconnect", "freeze"):
            raise _Dropped
        return await self._runtime.store.run(self._operate)

    async def _wait_while_connected(self) -> None:
        """What is done for a client that has gone, such as leasing it a command, would be kept from the next."""
        gone: asyncio.Future[Any] = asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait([gone, self._waiter], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._stop_waiting()
            connected = gone.cancel()
        if not connected:
            raise _Dropped

    def _read_held(self, hold: Hold, tx: Tx) -> object:
        assert self.epoch is not None
        tx.expect(self.epoch)
        return hold.read(tx)

    def _authenticate(self, tx: Tx) -> Any:
        if self.tx is not None and self.epoch is not None:
            tx.enter(self.tx.workspace_id)
            tx.expect(self.epoch)
        try:
            return self._face.authenticate(tx, self._endpoint, self._scope, self._body)
        finally:
            self.tx, self.epoch = tx, tx.workspace.epoch if tx.workspace_id else None

    def _operate(self, tx: Tx) -> object:
        endpoint, scope = self._endpoint, self._scope
        caller = self._authenticate(tx)
        if (
            self.fault is None
            and tx.workspace_id
            and tx.workspace.faults
            and (hit := faults.hit_request(tx, scope["method"], scope["path"], self._face.names_of(caller)))
        ):
            self.fault = hit.fault
            if (seconds := hit.fault.hold_seconds) is not None:
                self._start_waiting(tx, hit.key, seconds)
            return self.fault
        arguments: dict[str, Any] = {}
        for name, model in endpoint.parameters.items():
            if name == "body":
                arguments[name] = self._validate(model, decode(self._body))
            elif name == "query":
                arguments[name] = self._validate(model, query_of(scope))
            elif name == "headers":
                arguments[name] = scope["header_map"]
            elif name == "caller":
                arguments[name] = caller
            elif name != "agent":
                arguments[name] = unquote(scope["path_params"][name])
        if "agent" in endpoint.parameters:
            arguments["agent"] = caller.require_agent()
        result = endpoint.operation(tx, **arguments)
        if isinstance(result, Hold | Poll):  # start waiting now: the wake may come with this very commit
            self._start_waiting(tx, result.key, result.timeout_ms / 1000)
        return result

    def _start_waiting(self, tx: Tx, key: str, seconds: float) -> None:
        self._place = (tx.workspace_id, key)
        self._waiter = self._runtime.waiters.add(*self._place, seconds)

    def _stop_waiting(self) -> None:
        self._runtime.waiters.drop(*self._place, self._waiter)

    def _validate(self, model: type[BaseModel], value: object) -> BaseModel:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            raise self._face.invalid(error) from None


def query_of(scope: Scope) -> dict[str, str]:
    return dict(parse_qsl(scope["query_string"].decode("latin-1")))


def decode(body: bytes) -> codec.Json:
    try:
        value = codec.loads(body) if body else {}
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise Refusal(400, "invalid_request", "The body must be a JSON object")
    return value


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
