"""Server-sent events. Each only says that the workspace may have changed, and the page then reads itself again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from broker_emulator.core import journal, logs
from broker_emulator.core.errors import Refusal
from broker_emulator.core.runtime import Runtime
from broker_emulator.dashboard import rendering
from broker_emulator.dashboard.serving import runtime_of

_QUIET_MS = 5000
"""Timers change things without a journal entry, and "5 s ago" grows old, so an event is sent at least this often."""
_PAUSE_SECONDS = 0.1
"""A burst of entries makes one event."""


async def _events(runtime: Runtime, workspace_id: str) -> AsyncIterator[bytes]:
    with suppress(Refusal):  # the workspace is gone, as the page finds out when it reads itself
        while not runtime.waiters.closed:
            runtime.journal.flush()
            seq = await runtime.store.run(partial(logs.last_seq, log=journal.LOG), workspace_id)
            yield b"data: changed\n\n"
            await asyncio.sleep(_PAUSE_SECONDS)
            await runtime.journal.read(workspace_id, after=seq, limit=1, wait_ms=_QUIET_MS)


async def changes(request: Request) -> Response:
    events = _events(runtime_of(request), request.path_params["workspace"])
    return StreamingResponse(events, headers=rendering.HEADERS, media_type="text/event-stream")
