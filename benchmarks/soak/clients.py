"""The callers, and the administrators who keep the Bridges busy."""

import asyncio
import itertools
import random
import threading
from collections.abc import Iterator
from contextlib import suppress

import aiohttp

from benchmarks import processes
from benchmarks.soak.ledger import Ledger
from benchmarks.soak.world import AGENT_TOKEN, World
from broker_emulator.testing import Bridge
from relay_sdk.fleet import FleetError

_CALLERS = 16
_PATIENCE_SECONDS = 180


async def call_until(stop: asyncio.Event, world: World, ledger: Ledger, dice: random.Random) -> None:
    numbers = itertools.count(1)
    async with aiohttp.ClientSession(headers={"authorization": f"Bearer {AGENT_TOKEN}"}) as session:
        await asyncio.gather(*(_call(stop, session, world, ledger, dice, numbers) for _ in range(_CALLERS)))


async def _call(stop, session, world: World, ledger: Ledger, dice: random.Random, numbers: Iterator[int]) -> None:
    """One in ten posts a message. Each request has a key, and is repeated at any replica until it is answered."""
    while not stop.is_set():
        n, node, posts = str(next(numbers)), dice.choice(world.nodes).name, dice.random() < 0.1
        path = f"/v1/nodes/{node}/actions/work/invoke?wait_ms={dice.choice([0, 100, 100])}"
        path, body = ("/v1/channels/general/messages", {"text": f"work {n}"}) if posts else (path, {"input": {"n": n}})
        data = None
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while data is None:
                with suppress(aiohttp.ClientError):
                    url = dice.choice(world.urls) + path
                    async with session.post(url, json=body, headers={"idempotency-key": n}) as response:
                        if response.status in range(400, 500):
                            raise SystemExit(f"{path} was refused: {await response.text()}")
                        data = (await response.json()).get("data")
                if data is None:
                    await asyncio.sleep(0.05)
        if posts:
            ledger.messages.add(data["id"])
        else:
            ledger.invocations[data["invocation_id"]] = n
            if data.get("completed_at"):
                ledger.results[data["invocation_id"]] = data["output"]


def run_agents_until(stop: threading.Event, bridge: Bridge, ledger: Ledger, name: str) -> None:
    """Each agent is started, asked two things and stopped."""
    crewx, patiently = bridge.crewx, processes.patiently

    def wait(condition, what: str) -> None:
        processes.wait_until(lambda: patiently(condition), what, _PATIENCE_SECONDS, pause=0.2)

    def order(agent: str, verb: str) -> None:
        ledger.commands.add(id := patiently(lambda: crewx.call("POST", f"/agents/{agent}/{verb}"))["command_id"])
        wait(lambda: crewx.command(id)["state"] in ("succeeded", "failed", "cancelled"), id)

    def ask(agent: str) -> None:
        with suppress(FleetError):  # it has no key, so it is not repeated
            ledger.questions.add(id := crewx.call("POST", f"/agents/{agent}/messages", {"text": "hello"})["id"])
            wait(lambda: id in {each["in_reply_to"] for each in crewx.messages(agent)}, f"the answer to {id}")

    for number in itertools.count():
        if stop.wait(2):
            return
        try:
            agent = bridge.create_agent(f"{name}-{number}", adapter="acp:gemini", model=f"{name}-{number}")
        except FleetError:
            continue
        order(agent, "start")
        for _ in range(2):
            if patiently(lambda agent=agent: crewx.agent(agent))["state"] == "running":
                ask(agent)
        order(agent, "stop")
