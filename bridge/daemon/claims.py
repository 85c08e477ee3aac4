"""Asks the server for commands."""

import asyncio
import time

from bridge.client import Backoff, Reply
from bridge.daemon.context import Context, log
from bridge.daemon.jobs import Job
from bridge.daemon.supervisor import Supervisor
from bridge.errors import BridgeError

_HOLD_MS = 25_000
_SHORTEST_HOLD_SECONDS = 0.05


async def claim(context: Context, supervisor: Supervisor, wait_ms: int = 0) -> tuple[Reply, Job | None]:
    reply = await context.call("POST", "commands/claim", wait_ms=wait_ms)
    command = (reply.data or {}).get("command")
    if reply.data is not None and command is None:  # so nothing from before is left in the queue
        supervisor.unwanted.clear()
    try:
        return reply, supervisor.receive(command) if isinstance(command, dict) else None
    except BridgeError as error:  # nothing has started, and the command is offered again when its lease ends
        log.error("%s", error)
        return reply, None


async def _claim_for_ever(context: Context, supervisor: Supervisor) -> None:
    backoff = Backoff()
    while True:
        asked_at = time.monotonic()
        reply, job = await claim(context, supervisor, _HOLD_MS)
        if job is not None:
            backoff.reset()
        elif (reply.data or {}).get("held") is True:
            backoff.reset()
            await asyncio.sleep(asked_at + _SHORTEST_HOLD_SECONDS - time.monotonic())
        else:
            await asyncio.sleep(backoff.next(context.claim_seconds, reply))


async def keep_claiming(context: Context, supervisor: Supervisor) -> None:
    """A pause also ends the claim that is being held."""
    while True:
        async with asyncio.TaskGroup() as tasks:
            claiming = tasks.create_task(_claim_for_ever(context, supervisor)) if context.may_claim() else None
            await context.claiming_changed.ring_or(None)
            if claiming is not None:
                claiming.cancel()
