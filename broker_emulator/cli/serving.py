"""Runs a standalone emulator: with a default workspace, a discovery file, and signals."""

import asyncio
import gc
import logging
import resource
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import cast

import uvloop

from broker_emulator.control import seed_files
from broker_emulator.control.operations import ChangeWorkspace
from broker_emulator.control.seeds import Seed
from broker_emulator.control.startup import Keys
from broker_emulator.core.budget import MOST_SOCKETS
from broker_emulator.core.database import MEMORY, is_postgres
from broker_emulator.core.errors import EmulatorError, Refusal, SeedError
from broker_emulator.core.profile_names import PROFILE_NAMES
from broker_emulator.dashboard.link import link
from broker_emulator.server import Server
from broker_emulator.settings import Settings
from relay_sdk.cli.console import note
from relay_sdk.cli.signals import on_stop_signals
from relay_sdk.fleet import discovery
from relay_sdk.fleet.discovery import Discovery
from relay_sdk.fleet.home import default_home, make_folder


@asynccontextmanager
async def standalone(settings: Settings, home: Path) -> AsyncIterator[Discovery]:
    """Keys are stored hashed, so the discovery file is their only copy. Without it, new ones are issued."""
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(message)s")
    seeds = seed_files.read(settings.seed) if settings.seed else []
    make_folder(home)
    db = settings.db or str(home / "emulator.db")
    shared = is_postgres(db)
    known = None if db == MEMORY else Discovery.load(discovery.path_for(home, db))
    admin_token = settings.admin_token or (known.admin_token if known else None)
    server = Server(
        host=settings.host, port=settings.port, db=db, admin_token=admin_token, allow_hosts=settings.allow_hosts
    )
    async with server:
        try:
            kept = Keys(known.api_key, known.user_token, shared) if known else Keys(others_in_use=shared)
            id, slug, key, user_token, switched = await server.prepare(seeds, _profiles(settings, seeds, shared), kept)
        except Refusal as refusal:
            problem = refusal.message
            raise (SeedError(settings.seed, problem) if seeds else EmulatorError(problem)) from None
        for change in switched:
            note(f"The default workspace has gone from {change}. --relay-profile and --crewx-profile choose.")
        keys = {"api_key": key, "user_token": user_token, "admin_token": server.admin_token}
        record = Discovery(url=server.url, workspace_id=id, slug=slug, started_at=time.time(), **keys)
        while_running = discovery.path_for(home, server.url)  # a database's own file names only the last to start on it
        if db != MEMORY:
            record.save(discovery.path_for(home, db))
        if db == MEMORY or shared:
            record.save(while_running)
        try:
            await server.start()
            yield record
        finally:
            while_running.unlink(missing_ok=True)


def _profiles(settings: Settings, seeds: list[Seed], shared: bool) -> ChangeWorkspace:
    """The default workspace's: a flag's, or else its seed's, or else the usual one.

    A replica that starts has no reason to undo a switch that the others are serving, so there only a flag counts.
    """

    def choose(service: str) -> str | None:
        if shared:
            return cast("str | None", getattr(settings, f"{service}_profile"))
        given = (getattr(source, f"{service}_profile") for source in (settings, *seeds[:1]))
        return next(filter(None, given), PROFILE_NAMES[service][0])

    return ChangeWorkspace(relay_profile=choose("relay"), crewx_profile=choose("crewx"))


def serve(settings: Settings) -> None:
    async def main() -> None:
        stopping = asyncio.Event()
        on_stop_signals(stopping.set)
        async with standalone(settings, default_home()) as emulator:
            gc.freeze()  # what exists now lives for good, so no collection need look at it
            gc.set_threshold(20_000)
            gc.enable()
            print(f"Relay Lab emulator ready at {emulator.url}", flush=True)
            note(f"Dashboard: {link(emulator.url, emulator.admin_token)}")
            await stopping.wait()

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # the usual 1,024 or 256 would not hold a thousand nodes
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * MOST_SOCKETS)), hard))
    uvloop.run(main())
