"""Serves one loaded definition until told to stop."""

import asyncio
from dataclasses import dataclass
from typing import Any

from relay_sdk.cli.console import note
from relay_sdk.cli.logs import LogOptions
from relay_sdk.cli.runs import Run
from relay_sdk.cli.signals import on_stop_signals
from relay_sdk.fleet import Connection, NodeDefinition, RunningNode, ServeOptions, start_serve_node


@dataclass(frozen=True)
class Job:
    run: Run
    connection: Connection
    options: ServeOptions
    logs: LogOptions


async def serve(job: Job, definition: NodeDefinition, told_to_stop: asyncio.Future[bool]) -> None:
    """The future's value says whether to deregister, which a restart does not."""
    running = start_serve_node(definition, job.connection, logger=job.logs.logger(), options=job.options)
    reporting = asyncio.create_task(_report(job, running))
    ends: list[asyncio.Future[Any]] = [running.done, told_to_stop]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    reporting.cancel()
    await asyncio.gather(reporting, return_exceptions=True)
    if (busy := running.busy_with) and not running.done.done():
        job.run.finishing = True
        job.run.save(job.run.path)
        wait = f"Waiting up to {job.options.grace_seconds:g} s (--grace) for {', '.join(sorted(set(busy)))} to finish."
        _say(job, f"{wait} New calls are not taken meanwhile.")
    await running.stop(deregister=not told_to_stop.done() or told_to_stop.result())
    running.done.result()


async def _report(job: Job, running: RunningNode) -> None:
    """Keep the record that `node status` reads up to date."""
    await running.ready(timeout=None)
    run = job.run
    run.node, run.connected = running.name, running.connected
    run.save(run.path)
    _say(job, f"Serving {running.name} on {run.url}. Ctrl-C stops it.")
    while True:
        await running.connection_changed()
        run.connected = running.connected
        run.save(run.path)
        if run.connected:
            _say(job, "Connected again.")


async def serve_until_signalled(job: Job, definition: NodeDefinition) -> None:
    signalled = asyncio.Event()
    on_stop_signals(signalled.set)
    await serve(job, definition, asyncio.create_task(signalled.wait()))


def _say(job: Job, text: str) -> None:
    if not job.logs.as_json:
        note(text)
