"""Runs in an official wheel's environment: its Python driver spawns an agent, writes to it and releases it."""

import asyncio
import sys
from pathlib import Path

from agent_relay.client import AgentRelayClient


async def main(heard):
    client = await AgentRelayClient.spawn(broker_name="driver")
    try:
        while not (await client.health_check())["nodeConnected"]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        stub = [str(Path(__file__).with_name("stub_agent.py")), str(heard)]
        await client.spawn_pty(name="driven", cli=sys.executable, args=stub, channels=["general"])
        await client.send_message(to="driven", text="from the driver")
        while not (heard.exists() and "from the driver" in heard.read_text()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        await client.release("driven", reason="done")
    finally:
        await client.shutdown()


asyncio.run(asyncio.wait_for(main(Path(sys.argv[1])), 60))
