"""`serve_node` and `start_serve_node`: a node's lifetime."""

import asyncio
import logging
import signal
import threading
from contextlib import suppress
from typing import Self

from relay_sdk.fleet.connection import Connection
from relay_sdk.fleet.definition import NodeDefinition
from relay_sdk.fleet.errors import BrokerUnreachable, DefinitionError, FleetError
from relay_sdk.fleet.events import Callback, Events
from relay_sdk.fleet.options import ServeOptions

_LAST_WORDS_SECONDS = 2


class RunningNode:
    """A node that is being served. `async with` waits until it is ready, and stops it at the end."""

    done: asyncio.Task[None]
    """Ends when the node has stopped. It raises the FleetError that ended it, if one did."""

    def __init__(
        self, definition: NodeDefinition, connection: Connection, options: ServeOptions, events: Events
    ) -> None:
        from relay_sdk.fleet.provider import Provider  # a program that only calls nodes need not import websockets

        self._definition = definition
        self._options = options
        self._events = events
        self._provider = Provider(definition, connection, options, events)
        self._stopping = asyncio.Event()
        self._deregister = True
        self.done = asyncio.create_task(self._serve())

    @property
    def name(self) -> str:
        """The node's name in the roster."""
        return self._events.node

    @property
    def connected(self) -> bool:
        return self._provider.uplink.link is not None

    @property
    def busy_with(self) -> list[str]:
        """The action of each handler that is running."""
        return self._provider.runner.running

    async def connection_changed(self) -> None:
        """Wait until the node next gains or loses its connection."""
        await self._provider.uplink.changed.wait()

    async def ready(self, timeout: float | None = 30) -> None:
        """Wait until the node is registered and has synced its triggers. Raises the error that keeps it from that."""
        synced = asyncio.create_task(self._provider.triggers.attempted.wait())
        try:
            finished, _ = await asyncio.wait([synced, self.done], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            synced.cancel()
        if self.done in finished:
            self.done.result()
            raise FleetError(f"The node {self.name!r} has been stopped")
        if not finished:
            cause = self._provider.last_error or "the broker has not answered"
            raise BrokerUnreachable(f"The node {self.name!r} is not ready after {timeout:g} s: {cause}")

    async def stop(self, *, deregister: bool = True) -> None:
        """Take no more work, let running handlers and turns finish, and leave. It is harmless to call this again.

        With `deregister=False` the node's actions stay on the broker, as for a restart: triggers that fire in the
        meantime wait for it.
        """
        if not self._stopping.is_set():
            self._deregister = deregister
            self._stopping.set()
        await asyncio.wait([self.done])

    async def __aenter__(self) -> Self:
        try:
            await self.ready()
        except BaseException:
            await self.stop()
            raise
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self.stop()
        if error_type is None:
            self.done.result()

    async def _serve(self) -> None:
        if self._stopping.is_set():
            return
        for name in self._definition.capabilities:
            self._events.debug(
                "capability.registered", f'Capability "{name}" registered', capability=name, kind="action"
            )
        for warning in self._definition.warnings:
            self._events.warn("definition.warning", warning)
        provider = self._provider
        provider.workers.warm_up()
        connection, stopping = asyncio.create_task(provider.run()), asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([connection, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not self._stopping.is_set():
                connection.result()
            await self._leave(connection)
        finally:
            stopping.cancel()
            connection.cancel()
            await asyncio.gather(connection, stopping, return_exceptions=True)
            await provider.runner.drain(0)
            await provider.workers.stop(0)
            await provider.runner.close()
            await provider.uplink.broker.close()

    async def _leave(self, connection: asyncio.Task[None]) -> None:
        """Heartbeats, and attempts to reconnect, go on for as long as there is work to finish or report."""
        provider, loop = self._provider, asyncio.get_running_loop()
        deadline = loop.time() + self._options.grace_seconds
        provider.runner.accepting = False
        with suppress(TimeoutError):  # a send can block on a dead link
            await asyncio.wait_for(provider.heartbeat(), _LAST_WORDS_SECONDS)
        provider.spawner.interrupt()
        grace = self._options.grace_seconds
        await asyncio.gather(provider.runner.drain(grace), provider.workers.stop(grace))
        flushed = asyncio.create_task(provider.runner.results.flushed.wait())
        patience = max(deadline - loop.time(), _LAST_WORDS_SECONDS)
        await asyncio.wait([flushed, connection], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        if flushed.cancel():
            message = "Fleet node stopped before it could report every result. The broker will place that work again."
            self._events.warn("node.unreported", message)
        if self._deregister:
            with suppress(TimeoutError):
                await asyncio.wait_for(provider.deregister(), _LAST_WORDS_SECONDS)


def start_serve_node(
    node: NodeDefinition,
    connection: Connection | None = None,
    *,
    logger: logging.Logger | None = None,
    log: Callback | None = None,
    warn: Callback | None = None,
    options: ServeOptions | None = None,
) -> RunningNode:
    """Start serving on the running event loop, and return at once.

    Events go to `logger`, with their fields as `extra`. Without one, their messages go to `log` and `warn`.
    """
    if not isinstance(node, NodeDefinition):
        raise DefinitionError(f"A node is made by define_node(...), and {type(node).__name__} is not")
    options = options or ServeOptions()
    events = Events(options.name or node.name, node.mask, logger, log, warn)
    return RunningNode(node, connection or Connection(), options, events)


async def serve_node(
    node: NodeDefinition,
    connection: Connection | None = None,
    *,
    logger: logging.Logger | None = None,
    log: Callback | None = None,
    warn: Callback | None = None,
    options: ServeOptions | None = None,
) -> None:
    """Serve until cancelled, or until the broker refuses the node for good, which raises.

    Cancelling lets running handlers finish first. So does SIGTERM, unless the program has a handler for it.
    """
    running = start_serve_node(node, connection, logger=logger, log=log, warn=warn, options=options)
    loop = asyncio.get_running_loop()
    terminated = loop.create_future()
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        loop.add_signal_handler(signal.SIGTERM, terminated.cancel)
    try:
        await asyncio.wait([running.done, terminated], return_when=asyncio.FIRST_COMPLETED)
    finally:
        if ours:
            loop.remove_signal_handler(signal.SIGTERM)
        await running.stop()
    if terminated.done():
        signal.raise_signal(signal.SIGTERM)  # now let it do what it would have done
    running.done.result()
