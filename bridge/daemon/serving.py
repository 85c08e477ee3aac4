"""The daemon's life."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from bridge.client import Client, checked_url
from bridge.daemon import claims, reporter
from bridge.daemon.context import Context, log
from bridge.daemon.heartbeats import Heartbeats
from bridge.daemon.supervisor import STOPPED, Supervisor
from bridge.errors import BridgeError, first_cause
from bridge.protocol import Exit
from bridge.state import config, daemon
from bridge.state.home import Home
from bridge.state.journal import Journal

_RESTART = Exit(reason="restart", resume=True)
_STOP_SECONDS = 20
_LAST_WORDS_SECONDS = 3


async def serve(home: Home, *, once: bool) -> bool:
    """Until a signal. Says whether the server could be reached and has been told everything."""
    enrollment = config.read(home).enrolled()
    url = checked_url(enrollment.url, allow_http=enrollment.allow_http)
    with daemon.exclusive(home), Journal(home) as journal:
        async with Client(url, enrollment.token) as client:
            context = Context(home, enrollment, journal, client)
            log.info("Serving %s in the workspace %s", enrollment.name, enrollment.workspace)
            first: BaseException | None = None
            try:
                async with asyncio.TaskGroup() as tasks:
                    await _serve(context, tasks, once)
            except* BridgeError as errors:
                first = first_cause(errors)
            if first is not None:  # raised inside `except*`, Python 3.11.2 (Debian 12's) would wrap it in a group again
                raise first from None
            return context.state.connection == "connected" and not (
                context.count("pending") + context.count("quarantined")
            )


async def _serve(context: Context, tasks: asyncio.TaskGroup, once: bool) -> None:
    loop = asyncio.get_running_loop()
    told: asyncio.Future[Exit] = loop.create_future()

    def tell(exit: Exit) -> None:
        if not told.done():
            told.set_result(exit)

    for number, exit in ((signal.SIGINT, STOPPED), (signal.SIGTERM, _RESTART), (signal.SIGHUP, _RESTART)):
        loop.add_signal_handler(number, tell, exit)
    supervisor = Supervisor(context, tasks)
    heartbeats = Heartbeats(context, supervisor)
    supervisor.recover(resume=daemon.may_resume(context.home))
    daemon.allow_resuming(context.home)

    def start(*work: Coroutine[Any, Any, None]) -> list[asyncio.Task[None]]:
        return [tasks.create_task(each) for each in work]

    if once:
        lasting, working = [], start(_one_round(context, supervisor, heartbeats))
    else:
        lasting = start(heartbeats.keep_probing(), heartbeats.keep_beating(), reporter.keep_reporting(context))
        working = start(claims.keep_claiming(context, supervisor), heartbeats.watch_config())
    ends: list[asyncio.Future[Any]] = [told, working[0]]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    for task in working:
        task.cancel()
    await supervisor.stop_everything(
        told.result() if told.done() and daemon.may_resume(context.home) else STOPPED, _STOP_SECONDS
    )
    for task in lasting:
        task.cancel()
    with suppress(TimeoutError):
        await asyncio.wait_for(reporter.report_pending(context), _LAST_WORDS_SECONDS)


async def _one_round(context: Context, supervisor: Supervisor, heartbeats: Heartbeats) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(heartbeats.probe_runtimes(), _LAST_WORDS_SECONDS)
    await heartbeats.beat()
    await reporter.report_pending(context)
    if context.may_claim() and (job := (await claims.claim(context, supervisor))[1]):
        with suppress(TimeoutError):  # a server that has gone since is not waited for
            await asyncio.wait_for(job.decided.wait(), config.read(context.home).policy.start_seconds + _STOP_SECONDS)
        await reporter.report_pending(context)
