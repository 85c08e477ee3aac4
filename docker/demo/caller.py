"""Keeps invoking the builder, which is connected to the other replica, and says how each call went."""

import asyncio
import itertools
import signal
import sys
import time

from handover import READY, URL, WORKSPACE_KEY

from relay_sdk.fleet import Connection, FleetError, Workspace


async def main() -> None:
    async with Workspace(Connection(URL, WORKSPACE_KEY.read_text())) as workspace:
        for number in itertools.count(1):
            started = time.monotonic()
            try:
                done = await workspace.invoke("run:test", {"suite": f"call-{number}"}, timeout=10)
            except FleetError as error:
                print(f"Call {number} failed: {error}")
            else:
                print(f"Call {number} through {URL} gave {done.output} in {(time.monotonic() - started) * 1000:.0f} ms")
                READY.touch()
            await asyncio.sleep(2)


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
asyncio.run(main())
