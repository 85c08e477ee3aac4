"""Runs each invocation once, within the node's limits, and turns whatever happens into one result."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from relay_sdk.fleet.actions import Action
from relay_sdk.fleet.context import Context, Host
from relay_sdk.fleet.definition import NodeDefinition
from relay_sdk.fleet.errors import ActionError
from relay_sdk.fleet.events import Events
from relay_sdk.fleet.results import Results
from relay_sdk.fleet.triggers import INPUT_REMEDY, DeclaredTrigger
from relay_sdk.wire.codec import dumps, explain
from relay_sdk.wire.objects import Message

FindTrigger = Callable[[str, str, Message], Awaitable[DeclaredTrigger | None]]

_ERROR_CHARACTERS = 8000


@dataclass(slots=True)
class _Call:
    id: str
    name: str
    task: asyncio.Task[None] | None = None
    context: Context | None = None
    """Set once the handler is about to run."""
    started_at: float = 0
    in_thread: bool = False
    reported: bool = False


class Runner:
    def __init__(self, definition: NodeDefinition, host: Host, events: Events, find_trigger: FindTrigger) -> None:
        self.results = Results()
        self.accepting = True
        self._definition = definition
        self._host = host
        self._events = events
        self._find_trigger = find_trigger
        self._calls: dict[str, _Call] = {}
        self._slots = asyncio.Semaphore(definition.max_concurrency)
        self._action_slots = {
            name: asyncio.Semaphore(action.max_concurrency) if action.max_concurrency else nullcontext()
            for name, action in definition.capabilities.items()
        }

    @property
    def load(self) -> float:
        return min(len(self._calls) / self._definition.max_concurrency, 1.0)

    @property
    def running(self) -> list[str]:
        """The action of each handler that is under way."""
        return [call.name for call in self._calls.values() if call.context is not None and not call.reported]

    def receive(self, invocation_id: str, name: str, input: object) -> None:
        if self.results.repeat(invocation_id) or invocation_id in self._calls:
            self._events.debug("action.repeated", f'Action "{name}" was delivered again', invocationId=invocation_id)
        elif not self.accepting:
            self.results.hand_back(invocation_id)
        else:
            call = self._calls[invocation_id] = _Call(invocation_id, name)
            call.task = asyncio.create_task(self._run(call, input))
            call.task.add_done_callback(lambda _: self._calls.pop(invocation_id))

    async def drain(self, seconds: float) -> None:
        """Take no more work, hand back what has not started, and give the rest `seconds` to finish."""
        self.accepting = False
        for call in self._calls.values():
            if call.context is None and call.task is not None and not call.reported:
                call.reported = True
                call.task.cancel()
                self.results.hand_back(call.id)
        if running := [call.task for call in self._calls.values() if call.task is not None and not call.reported]:
            await asyncio.wait(running, timeout=seconds)
        for call in self._calls.values():
            self._interrupt(
                call, f"node_stopped: the node was stopped, and the handler had not finished in {seconds:g} s"
            )

    async def close(self) -> None:
        """Stop waiting for threads, and give cancelled handlers a moment to clean up."""
        for call in self._calls.values():
            if call.in_thread and call.task is not None:
                call.task.cancel()
        if tasks := [call.task for call in self._calls.values() if call.task is not None]:
            await asyncio.wait(tasks, timeout=1)

    async def _run(self, call: _Call, input: object) -> None:
        timer = None
        try:
            action = self._definition.capabilities.get(call.name)
            if action is None:
                raise ActionError(f"The node has no action {call.name!r}", code="action_not_found")
            message, trigger = await self._cause(call, input)
            async with self._action_slots[call.name], self._slots:
                call.context = context = Context(self._host, call.name, call.id)
                call.started_at = time.monotonic()
                context.message = message
                self._events.info("action.invoked", f'Action "{call.name}" invoked', **self._fields(call))
                if action.timeout is not None:
                    context.deadline = call.started_at + action.timeout
                    error = f"timeout: the handler took more than {action.timeout:g} s"
                    timer = asyncio.get_running_loop().call_later(action.timeout, self._interrupt, call, error)
                if message is not None:
                    input = trigger.input_for(message) if trigger else {}
                handler = action.bind(_validated(action, input, triggered=message is not None), context)
                output = handler() if action.is_async else await _in_thread(call, handler)
                self._complete(call, await output if inspect.isawaitable(output) else output)
        except ActionError as error:
            self._fail(call, f"{error.code}: {error}")
        except BaseException as error:  # sys.exit() in a handler ends only that invocation
            if isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
            self._fail(call, _describe(error), traceback=_traceback(error))
        finally:
            if timer is not None:
                timer.cancel()

    async def _cause(self, call: _Call, input: object) -> tuple[Message | None, DeclaredTrigger | None]:
        """The message and trigger behind a call, if it has the form that a broker gives a triggered one."""
        if not (isinstance(input, dict) and input.keys() == {"trigger_id", "message"}):
            return None, None
        try:
            message = Message.model_validate(input["message"])
        except ValidationError:
            return None, None
        return message, await self._find_trigger(call.name, str(input["trigger_id"]), message)

    def _interrupt(self, call: _Call, error: str) -> None:
        """A thread cannot be stopped, so its call keeps its slot until it returns."""
        if call.reported or call.context is None or call.task is None:
            return
        self._fail(call, error)
        call.context.cancelled.set()
        if not call.in_thread:
            call.task.cancel()

    def _complete(self, call: _Call, output: object) -> None:
        if call.reported:
            return
        try:
            self.results.add(call.id, output=output)
        except ValueError as error:
            raise ActionError(f"The handler's result was not sent: {error}", code="invalid_output") from None
        call.reported = True
        self._events.info("action.completed", f'Action "{call.name}" completed', **self._fields(call), ms=_ms(call))

    def _fail(self, call: _Call, error: str, **details: str) -> None:
        if not call.reported:
            call.reported = True
            error = self._events.scrub(error)[:_ERROR_CHARACTERS]
            self.results.add(call.id, error=error)
            fields = {**self._fields(call), "ms": _ms(call), "error": error, **details}
            self._events.warn("action.failed", f'Action "{call.name}" failed', **fields)

    @staticmethod
    def _fields(call: _Call) -> dict[str, object]:
        return {"action": call.name, "kind": "action", "invocationId": call.id}


def _ms(call: _Call) -> int:
    return round((time.monotonic() - call.started_at) * 1000) if call.started_at else 0


def _validated(action: Action[..., Any], input: object, *, triggered: bool) -> object:
    input = {} if input is None else input
    if action.input_type is None:
        return input
    try:
        return action.input_type.validate_json(dumps(input))  # as JSON, so that a strict model takes a date's text
    except ValidationError as error:
        lacking = triggered and any(problem["type"] == "missing" for problem in error.errors())
        remedy = f". The trigger did not supply it. {INPUT_REMEDY}" if lacking else ""
        raise ActionError(explain(error) + remedy, code="invalid_input") from None


async def _in_thread(call: _Call, handler: Callable[[], object]) -> object:
    """A daemon thread of its own, since an executor's would keep the process alive behind a stuck handler."""
    outcome: concurrent.futures.Future[tuple[object, BaseException | None]] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result((handler(), None))
        except BaseException as error:  # passed as a value: a future cannot carry StopIteration
            outcome.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=[work], name=call.name, daemon=True).start()
    call.in_thread = True
    output, error = await asyncio.wrap_future(outcome)
    call.in_thread = False
    if error is not None:
        raise error
    return output


def _describe(error: BaseException) -> str:
    if isinstance(error, ValidationError):  # its own text would quote the values
        return f"ValidationError: {explain(error)}"
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _traceback(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return "".join(traceback.format_list([f for f in frames if Path(f.filename).parent != Path(__file__).parent]))
