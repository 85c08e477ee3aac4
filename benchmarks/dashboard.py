"""Every page of the dashboard, with a large workspace behind it."""

import asyncio
import time

import aiohttp
import uvloop

from benchmarks import load, processes
from broker_emulator.dashboard.link import link
from broker_emulator.dashboard.rendering import to
from broker_emulator.dashboard.serving import PAGES
from broker_emulator.testing.crewx import CrewX
from relay_sdk.fleet import discovery

GOAL_MS = 100
INVOCATIONS = 100_000
NODES = 1000
_MESSAGES = 200
_AGENTS = 100
_READS = 30


async def _add_nodes(api, lab) -> None:
    """Each has had a provider with three actions. The node that answers the invocations is one more."""
    async with aiohttp.ClientSession(lab.url) as session:
        for n in range(NODES):
            node = await api("POST", "/v1/nodes", lab.api_key, {"name": f"node-{n}"})
            frame = {"v": 1, "type": "node.register", "id": "1", "name": node["name"], "node_id": node["id"]}
            frame |= {"provider": {"name": "tools", "instance_id": "1"}, "max_agents": 0, "tags": [], "version": "1"}
            async with session.ws_connect(f"/v1/node/ws?token={node['token']}") as socket:
                await socket.send_json(frame | {"capabilities": [{"name": each} for each in ("build", "lint", "test")]})
                await socket.receive_json()
                await socket.send_json({"v": 1, "type": "agent.register", "id": "2", "name": f"worker-{n}"})
                await socket.receive_json()


def _add_crew(lab) -> dict[str, dict]:
    control = lab.control()
    (found,) = discovery.every(lab.home)
    crewx = CrewX(control, found.slug, found.user_token)
    for n in range(_AGENTS):
        about = {"install_id": f"i{n}", "name": f"machine-{n}", "platform": "linux", "version": "1"}
        machine = control.request("POST", "/api/bridge/enroll", "-", {"code": crewx.enrollment_code(), **about})
        usual = {"folder_id": "f", "adapter": "scripted", "permission": "standard"}
        agent = crewx.call("POST", "/agents", {"name": f"agent-{n}", "machine_id": machine["machine_id"], **usual})
        crewx.call("POST", f"/agents/{agent['id']}/start")
    for n in range(_MESSAGES):
        crewx.call("POST", f"/agents/{agent['id']}/messages", {"text": f"message {n}"})
    return {"machine": {"id": machine["machine_id"]}, "agent": {"id": agent["id"]}}


async def _fill(lab) -> list[str]:
    """Through the APIs, so the journal is full too. Gives the addresses to read."""
    async with load.api(lab.url) as api:
        await _add_nodes(api, lab)
        queries = _add_crew(lab)
        token = (await api("POST", "/v1/agents", lab.api_key, {"name": "caller", "auto_join_general": False}))["token"]
        for n in range(20):
            await api("POST", "/v1/triggers", lab.api_key, {"action_name": "stamp", "pattern": rf"ship x{n}\b"})
        await api("POST", "/v1/channels", lab.api_key, {"name": "deploys"})
        remaining, ids = iter(range(INVOCATIONS)), []

        async def invoke() -> None:
            for n in remaining:
                body = {"input": {"n": n, "text": "x" * 100}}
                done = await api("POST", "/v1/nodes/bench/actions/echo/invoke?wait_ms=30000", token, body)
                ids.append(done["invocation_id"])

        await asyncio.gather(*(invoke() for _ in range(load.CONCURRENCY)))
        for n in range(_MESSAGES):
            message = await api("POST", "/v1/channels/deploys/messages", token, {"text": f"ship x{n % 20}"})
    queries |= {
        "node": {"name": "bench"},
        "invoke": {"node": "bench", "action": "echo"},
        "invocation": {"id": ids[0]},
        "channels": {"name": "deploys"},
        "message": {"id": message["id"]},
    }
    hardest = [
        to("nodes", skip=NODES - 50),
        to("actions", skip=3 * NODES - 50),
        to("invocations", status="failed"),
        to("invocations", q="absent"),
        to("journal", q="absent"),
        to("journal", q="e-"),
        to("journal", problems="true"),
    ]
    return [to(page, **queries.get(page, {})) for page in PAGES] + hardest


async def _measure(lab) -> list[list]:
    rows, addresses = [], await _fill(lab)
    async with aiohttp.ClientSession(lab.url, cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        await browser.get(link("", lab.admin_token), allow_redirects=False)
        for address in addresses:
            durations = []
            for _ in range(1 + _READS):
                started = time.perf_counter()
                async with browser.get(f"/w/{lab.workspace_id}/{address}", raise_for_status=True) as response:
                    await response.read()
                durations.append(time.perf_counter() - started)
            first, *later = durations
            name = address.partition("?")[0] if len(rows) < len(PAGES) else address
            rows.append([f"`{name}`", first * 1000, load.p50(later), max(later) * 1000])
    return rows


def run() -> bool:
    print(f"The dashboard, with {INVOCATIONS:,} invocations and {NODES:,} nodes\n")
    with processes.lab() as lab, lab.node():
        rows = uvloop.run(_measure(lab))
    load.print_table(["Page", "First read, ms", "p50 ms", f"Slowest of {_READS} more, ms"], rows)
    met = max(max(row[1:]) for row in rows) <= GOAL_MS
    return load.goals((f"every read of every page within {GOAL_MS} ms", met))
