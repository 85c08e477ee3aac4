"""Runs the emulator on the current event loop."""

import asyncio
import errno
import socket
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import NamedTuple, Self

import uvicorn

from broker_emulator import clock
from broker_emulator.app import create_app
from broker_emulator.core import tokens, workspaces
from broker_emulator.core.database import MEMORY, Database
from broker_emulator.core.errors import EmulatorError, PortInUse
from broker_emulator.core.runtime import Runtime
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import service as crewx
from broker_emulator.crewx import users
from broker_emulator.relay.triggers import jobs
from broker_emulator.relay.triggers.lanes import Lane
from broker_emulator.relay.workspaces import found
from relay_sdk.wire.codec import MAX_BYTES


class DefaultWorkspace(NamedTuple):
    id: str
    slug: str
    api_key: str
    user_token: str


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
            database = Database(self._db)
            stack.callback(database.close)
            self._runtime = Runtime(database, clock.sweep)
            stack.callback(self._runtime.close)
            store = self._runtime.store
            existing = await store.run(lambda tx: tx.run(workspaces.EVERY))
            await asyncio.gather(*(store.run(clock.resume, workspace.workspace_id) for workspace in existing))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def default_workspace(
        self, known_key: str | None, known_user_token: str | None, crewx_profile: str
    ) -> DefaultWorkspace:
        """The database's default workspace, made if need be. Keys are stored hashed, so a lost one is replaced."""

        def key_of_default(tx: Tx) -> str:
            for workspace in tx.run(workspaces.EVERY):
                if workspace.is_default:
                    tx.enter(id := workspace.workspace_id)
                    if known_key is not None and tokens.is_current(tx, tokens.digest(known_key), id):
                        return known_key
                    return tokens.replace(tx, Kind.WORKSPACE, id)
            return found(tx, "default", is_default=True)

        def ensure(tx: Tx) -> DefaultWorkspace:
            api_key = key_of_default(tx)
            crewx.switch_profile(tx, crewx_profile)
            return DefaultWorkspace(
                tx.workspace_id, tx.workspace.slug, api_key, users.founders_token(tx, known_user_token)
            )

        return await self._runtime.store.run(ensure)

    async def start(self) -> None:
        server = _Uvicorn(
            uvicorn.Config(
                create_app(self._runtime, admin_token=self.admin_token, allowed_hosts=self._allow_hosts),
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
            for lane in lanes:
                lane.cancel()
            self._runtime.waiters.wake_all()
            server.stopping.set()
            await asyncio.wait(lanes)
            await serving

        self._stack.push_async_callback(stop)
        await server.ready.wait()
        if serving.done():
            serving.result()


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
