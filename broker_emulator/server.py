"""Runs the emulator on the current event loop."""

import asyncio
import errno
import socket
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, Self, cast

import uvicorn

from broker_emulator import clock
from broker_emulator.app import create_app
from broker_emulator.control import startup
from broker_emulator.control.operations import ChangeWorkspace
from broker_emulator.control.seeds import Seed
from broker_emulator.control.startup import DefaultWorkspace, Keys
from broker_emulator.core import tokens
from broker_emulator.core.database import MEMORY, open_database
from broker_emulator.core.errors import EmulatorError, PortInUse
from broker_emulator.core.gathering import GatheringProtocol
from broker_emulator.core.runtime import Runtime
from broker_emulator.relay.triggers import jobs
from broker_emulator.relay.triggers.lanes import Lane
from broker_emulator.replicas import Replica, in_each_workspace
from relay_sdk.wire.codec import MAX_BYTES

if TYPE_CHECKING:
    from broker_emulator.core.postgres import Postgres


class _Uvicorn(uvicorn.Server):
    """Leaves signals to its owner, and stops when told rather than at its next tick."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.ready = asyncio.Event()
        self.stopping = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        self.ready.set()
        await self.stopping.wait()


class Server:
    """`async with` opens the port and the database; `start` begins to answer. Raises EmulatorError if it cannot."""

    url: str

    def __init__(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        db: str = MEMORY,
        admin_token: str | None = None,
        allow_hosts: Sequence[str] = (),
    ) -> None:
        self.admin_token = admin_token or tokens.new_admin_token()
        self._address = (host, port)
        self._db = db
        self._allow_hosts = [host, *allow_hosts]

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._listener = stack.enter_context(_listen(*self._address))
            self.url = _url_of(self._listener)
            database = open_database(self._db)
            stack.callback(database.close)
            self._runtime = Runtime(database, clock.sweep)
            stack.callback(self._runtime.close)
            if database.shared:
                replica = Replica(self._runtime, cast("Postgres", database))
                await replica.check()
                stack.push_async_callback(_cancel, [asyncio.create_task(replica.run())])
            else:
                await in_each_workspace(self._runtime, clock.resume)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def prepare(self, seeds: Sequence[Seed], profiles: ChangeWorkspace, known: Keys) -> DefaultWorkspace:
        """Apply the seeds, all or none, and give the default workspace. Raises Refusal."""
        default = await self._runtime.store.run(lambda tx: startup.prepare(tx, seeds, profiles, known))
        await in_each_workspace(self._runtime, clock.sweep)
        return default

    async def start(self) -> None:
        server = _Uvicorn(
            uvicorn.Config(
                create_app(self._runtime, admin_token=self.admin_token, allowed_hosts=self._allow_hosts),
                http=GatheringProtocol,
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                date_header=False,
                ws_max_size=MAX_BYTES * 4,  # between the limit and this, a frame gets an error and the socket stays
                ws_per_message_deflate=False,
                ws_ping_interval=None,  # liveness is the heartbeats' business, as on hosted
                timeout_keep_alive=120,  # longer than clients keep an idle connection, so that none is cut in use
                timeout_graceful_shutdown=2,
            )
        )
        lanes = [asyncio.create_task(Lane(self._runtime, name).run()) for name in (jobs.MAIN_LANE, jobs.SLOW_LANE)]
        serving = asyncio.create_task(server.serve([self._listener]))
        serving.add_done_callback(lambda _: server.ready.set())

        async def stop() -> None:
            self._runtime.waiters.close()
            server.stopping.set()
            await _cancel(lanes)
            await serving

        self._stack.push_async_callback(stop)
        await server.ready.wait()
        if serving.done():
            serving.result()


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            remedy = "Stop what is there, or give another --port (0 picks a free one)."
            raise PortInUse(f"Port {port} on {host} is in use. {remedy}") from None
        raise EmulatorError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
