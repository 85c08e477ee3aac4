"""Serves a toolbox to a harness from this process, behind a password, since other users can reach loopback.

Importing the MCP library takes about a second, and a native harness starts its MCP servers for every turn. So the
harness starts `pipe.py`, which only joins its standard streams to a loopback socket.
"""

import asyncio
import importlib
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from relay_sdk.harness.launch import McpCommand
from relay_sdk.harness.tools import Toolbox
from relay_sdk.wire.codec import MAX_BYTES

_GREETING_SECONDS = 10


def load_server() -> Any:
    return importlib.import_module("relay_sdk.harness.tools.server")


class _Lines:
    """A socket, with what the library asks of standard input and output."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()


@asynccontextmanager
async def serve_tools(toolbox: Toolbox) -> AsyncIterator[McpCommand]:
    password = secrets.token_hex(24)
    visits: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(Exception):  # the harness has gone, or this was not the harness
                greeting = await asyncio.wait_for(reader.readexactly(len(password)), _GREETING_SECONDS)
                if secrets.compare_digest(greeting, password.encode()):
                    await (await asyncio.to_thread(load_server)).serve(toolbox, _Lines(reader, writer))
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        visits.add(visit := asyncio.create_task(serve(reader, writer)))
        visit.add_done_callback(visits.discard)

    server = await asyncio.start_server(accept, "127.0.0.1", 0, limit=MAX_BYTES)
    try:
        arguments = ("-I", "-S", str(Path(__file__).with_name("pipe.py")), str(server.sockets[0].getsockname()[1]))
        yield McpCommand(sys.executable, arguments, {"RELAYLAB_TOOLS_TOKEN": password})
    finally:
        server.close()
        for visit in visits:
            visit.cancel()
        await asyncio.gather(*visits, return_exceptions=True)
