"""`kill -9` of the emulator under load."""

import asyncio
import itertools
import re
import signal
from collections import Counter
from contextlib import closing, suppress

import aiohttp

from broker_emulator.testing.control import Control
from relay_sdk.fleet import Connection, ServeOptions, define_node, discovery, on_message, start_serve_node
from support import eventually
from support.api import Api

KILLS = 3


async def test_nothing_acknowledged_is_lost_or_run_twice(shell, port):
    emulator = shell.serve(port=port)
    (found,) = discovery.every(shell.home)
    runs = Counter()

    async def work(input, ctx):
        runs[ctx.invocation_id] += 1
        await asyncio.sleep(0.002)
        return input["n"]

    node = define_node(
        name="n", capabilities={"work": work}, triggers=[on_message("work", match=re.compile(r"^ship (?P<n>\d+)"))]
    )
    posted, accepted, results, numbers = set(), set(), {}, map(str, itertools.count())

    async def load(session, kind):
        """Never repeats a request, so the ledger holds exactly what was acknowledged."""
        while True:
            n = next(numbers)
            path, body = {
                "post": ("/v1/channels/general/messages", {"text": f"{'ship' if int(n) % 4 else 'chat'} {n}"}),
                "invoke": ("/v1/nodes/n/actions/work/invoke", {"input": {"n": n}}),
                "wait": ("/v1/nodes/n/actions/work/invoke?wait_ms=20000", {"input": {"n": n}}),
            }[kind]
            with suppress(aiohttp.ClientError):
                async with session.post(path, json=body) as response:
                    if data := (await response.json()).get("data"):
                        posted.add(data["id"]) if kind == "post" else accepted.add(data["invocation_id"])
                        if kind == "wait":
                            results[data["invocation_id"]] = (data["output"], data["completed_at"])
                        continue
            await asyncio.sleep(0.02)

    async def more_of_everything():
        goals = [(ledger, len(ledger) + 150) for ledger in (posted, accepted, results)]
        await asyncio.to_thread(eventually, lambda: all(len(ledger) >= goal for ledger, goal in goals), 40)

    owner = Api(emulator.url, found.api_key)
    options = ServeOptions(max_reconnect_seconds=0.2)
    with owner.stack, closing(Control(emulator.url, found.admin_token)) as control:
        headers = {"authorization": f"Bearer {owner.agent('caller').token}"}
        async with start_serve_node(node, Connection(emulator.url, home=shell.home), options=options):
            async with aiohttp.ClientSession(emulator.url, headers=headers) as session:
                loaders = [asyncio.create_task(load(session, kind)) for kind in ("post", "invoke", "wait") * 4]
                for _ in range(KILLS):
                    await more_of_everything()
                    emulator.end(signal.SIGKILL)
                    emulator = await asyncio.to_thread(shell.serve, port=port)
                await more_of_everything()
                for loader in loaders:
                    loader.cancel()
                await asyncio.wait(loaders)

            # Messages are matched in order, so once this one has fired they all have.
            last = owner.with_token(headers["authorization"].split()[1]).say(f"ship {next(numbers)}")["id"]

            def settled():
                listed = control.call("GET", f"/{found.workspace_id}/invocations", limit=10_000)["invocations"]
                fired = any(each["input"].get("message", {}).get("id") == last for each in listed)
                return fired and all(each["completed_at"] for each in listed) and listed

            stored = {each["invocation_id"]: each for each in await asyncio.to_thread(eventually, settled)}
        messages = owner.get("/v1/channels/general/messages", limit=100)
        while page := owner.get("/v1/channels/general/messages", limit=100, before=messages[-1]["id"]):
            messages += page

    assert len(stored) < 10_000, "the listing is incomplete"
    assert posted <= {message["id"] for message in messages}
    firings = Counter(each["input"]["message"]["id"] for each in stored.values() if each["trigger_id"])
    assert firings == Counter(message["id"] for message in messages if message["text"].startswith("ship"))
    assert {stored[id]["status"] for id in accepted} == {"completed"}
    assert results == {id: (stored[id]["output"], stored[id]["completed_at"]) for id in results}
    completed = {id: each for id, each in stored.items() if each["error"] != "handler_unavailable"}  # those got a 503
    assert runs == Counter(completed.keys())
    for each in completed.values():
        assert each["output"] == (each["input"].get("n") or each["input"]["message"]["text"].split()[1])
