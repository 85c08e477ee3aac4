"""Waiting for an invocation: held by a broker that can, and polled on one that cannot."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from relay_sdk.fleet.http import REQUEST_SECONDS, Broker, path
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import WAIT
from relay_sdk.wire.objects import Invocation

Read = Callable[..., Awaitable[Any]]
"""A GET with some token. It takes a path, and the options of `Broker.call`."""

_LONGEST_HOLD_SECONDS = 30


def held_until(broker: Broker, deadline: float) -> Json:
    """Options that have the broker hold its answer for the result, if it can."""
    if WAIT not in broker.extensions:
        return {}
    seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_HOLD_SECONDS)
    return {"params": {"wait_ms": int(seconds * 1000) + 1}, "timeout": seconds + REQUEST_SECONDS}


async def read_again(broker: Broker, read: Read, action: str, invocation_id: str, deadline: float) -> Invocation:
    where = path("actions", action, "invocations", invocation_id)
    answer = await read(where, repeat_for=deadline - time.monotonic(), **held_until(broker, deadline))
    return Invocation.model_validate({"output": None, **answer})


async def until_finished(broker: Broker, read: Read, invocation: Invocation, deadline: float) -> Invocation:
    """At the deadline, gives the invocation as it then is."""
    pause = 0.02
    # A replayed acknowledgement can say "completed" and still lack the output.
    while not (invocation.finished and "output" in invocation.model_fields_set):
        if (remaining := deadline - time.monotonic()) <= 0 and not invocation.finished:
            break
        if WAIT not in broker.extensions:
            await asyncio.sleep(min(pause := min(pause * 1.5, 1), remaining))
        invocation = await read_again(broker, read, invocation.action_name, invocation.invocation_id, deadline)
    return invocation
