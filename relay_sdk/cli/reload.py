"""`node up --reload`: serves from a child process, and replaces it when a Python file changes.

The new child loads the config before the old one is stopped, so a broken save leaves the old code serving. The old
one drains without deregistering, so a trigger that fires in between waits for the new one.
"""

import asyncio
import multiprocessing
import os
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection as Pipe

import uvloop
import watchfiles

from relay_sdk.cli import config
from relay_sdk.cli.console import exit_code_of, fail, note
from relay_sdk.cli.serve import Job, serve
from relay_sdk.cli.signals import on_stop_signals
from relay_sdk.fleet import ConfigurationError, FleetError


async def _readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def _receive(pipe: Pipe) -> object:
    """None once the other process has gone."""
    await _readable(pipe.fileno())
    with suppress(EOFError, ConnectionError):
        return pipe.recv()
    return None


def _end_with_parent() -> None:
    """A parent that stops cleanly waits for its child, so one that has gone was killed, and the kill was for both."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _child_main(job: Job, pipe: Pipe) -> None:
    os.setsid()  # Ctrl-C is for the parent to act on
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.dont_write_bytecode = True  # a cached module is trusted by size and whole second, which two saves can share
    try:
        definition = config.load(job.run.config)
    except ConfigurationError as error:
        pipe.send(("broken", str(error)))
        return

    async def told_to_stop() -> bool:
        order = await _receive(pipe)
        return order != "restart"

    async def main() -> None:
        pipe.send(("loaded", definition.name))
        if await _receive(pipe) == "serve":
            await serve(job, definition, asyncio.create_task(told_to_stop()))

    try:
        uvloop.run(main())
    except FleetError as error:
        fail(str(error), exit_code_of(error))


class _Child:
    def __init__(self, job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_child_main, args=(job, theirs))
        self._process.start()
        theirs.close()
        self.ended = asyncio.create_task(self._wait())
        self.node_name = ""

    async def load(self) -> None:
        match await _receive(self._pipe):
            case ("loaded", str(name)):
                self.node_name = name
            case ("broken", str(problem)):
                raise ConfigurationError(problem)
            case _:
                raise ConfigurationError("The process ended while it was loading the config file")

    def tell(self, order: str) -> None:
        with suppress(ConnectionError):
            self._pipe.send(order)

    def kill(self) -> None:
        self._process.kill()

    async def _wait(self) -> int:
        await _readable(self._process.sentinel)
        self._process.join()
        return self._process.exitcode or 0


class Supervisor:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._serving: _Child | None = None
        self._changed = asyncio.Event()

    async def run(self) -> int:
        """Returns the exit code. A child that ends by itself has been refused for good, or has crashed."""
        stopping = asyncio.Event()
        on_stop_signals(stopping.set)
        tasks = [asyncio.create_task(each) for each in (self._watch(stopping), self._replace_on_change())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.set()
            tasks[1].cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
            if self._serving is not None:
                self._serving.tell("stop")
                await self._serving.ended
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        code = self._serving.ended.result() if self._serving else 0
        return 128 - code if code < 0 else code

    async def _watch(self, stopping: asyncio.Event) -> None:
        run = self._job.run
        folder = run.project if run.config.is_relative_to(run.project) else run.config.parent
        python_files = watchfiles.PythonFilter()

        def relevant(change: watchfiles.Change, path: str) -> bool:
            return path == str(run.config) or python_files(change, os.path.relpath(path, folder))

        watching = watchfiles.awatch(folder, watch_filter=relevant, stop_event=stopping, ignore_permission_denied=True)
        async for _ in watching:
            self._changed.set()

    async def _replace_on_change(self) -> None:
        await self._replace()
        while self._serving is not None:
            changed = asyncio.create_task(self._changed.wait())
            await asyncio.wait([changed, self._serving.ended], return_when=asyncio.FIRST_COMPLETED)
            if changed.cancel():
                return
            self._changed.clear()
            try:
                await self._replace()
            except ConfigurationError as error:
                note(f"error: {error}\nStill serving the code from before that change.")

    async def _replace(self) -> None:
        old, new = self._serving, _Child(self._job)
        try:
            await new.load()
            if old is not None:
                if not self._job.logs.as_json:
                    note("Reloading.")
                old.tell("restart" if old.node_name == new.node_name else "stop")
                await asyncio.shield(old.ended)
        except BaseException:
            new.kill()
            raise
        self._serving = new
        new.tell("serve")
