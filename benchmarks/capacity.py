"""One emulator with a thousand connected nodes and two hundred simulated Bridges, at their usual heartbeats."""

import asyncio
import resource
import time

import aiohttp

from benchmarks import load, processes
from relay_sdk.fleet import discovery

NODES, BRIDGES = 1000, 200
GOAL_MIB = 300
HEARTBEAT_SECONDS = 15
SECONDS = 100
"""More than twice the time after which a silent node or machine is offline."""


async def _node(session: aiohttp.ClientSession, node: dict, offset: float) -> None:
    async with session.ws_connect("/v1/node/ws", params={"token": node["token"]}) as socket:

        async def beat() -> None:
            await asyncio.sleep(offset)
            while True:
                await socket.send_json({"v": 1, "type": "node.heartbeat", "active_agents": 0, "handlers_live": True})
                await asyncio.sleep(HEARTBEAT_SECONDS)

        about = {"name": node["name"], "node_id": node["id"], "max_agents": 0, "tags": [], "version": "1"}
        about |= {"capabilities": [{"name": "echo"}], "provider": {"name": "p", "instance_id": "1"}}
        await socket.send_json({"v": 1, "type": "node.register", **about})
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(beat())
            async for message in socket:
                if (frame := message.json())["type"] == "action.invoke":
                    result = {"invocation_id": frame["invocation_id"], "output": frame["input"]}
                    await socket.send_json({"v": 1, "type": "action.result", **result})
            raise SystemExit(f"The socket of {node['name']} was closed")


async def _crewx(session: aiohttp.ClientSession, method: str, path: str, token: str, body: dict | None = None) -> dict:
    async with session.request(
        method, f"/api{path}", json=body, headers={"authorization": f"Bearer {token}"}
    ) as answer:
        answer.raise_for_status()
        return await answer.json()


async def _bridge(session: aiohttp.ClientSession, token: str) -> None:
    """It always has a claim held, as an idle daemon does."""
    while True:
        await _crewx(session, "POST", "/bridge/heartbeat", token, {"version": "1"})
        await _crewx(session, "POST", f"/bridge/commands/claim?wait_ms={HEARTBEAT_SECONDS * 1000}", token)


async def run() -> bool:
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * (NODES + BRIDGES), resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with processes.lab() as lab:
        (user,) = (each.user_token for each in discovery.every(lab.home))
        connector, clients = aiohttp.TCPConnector(limit=0), []
        async with load.api(lab.url) as api, aiohttp.ClientSession(lab.url, connector=connector) as session:
            caller = (await api("POST", "/v1/agents", lab.api_key, {"name": "caller"}))["token"]
            for n in range(NODES):
                node = await api("POST", "/v1/nodes", lab.api_key, {"name": f"node-{n}"})
                clients.append(asyncio.create_task(_node(session, node, n / NODES * HEARTBEAT_SECONDS)))
            for n in range(BRIDGES):
                code = (await _crewx(session, "POST", "/workspaces/default/enrollment-codes", user))["code"]
                machine = {"code": code, "install_id": str(n), "name": f"m{n}", "platform": "linux", "version": "1"}
                token = (await _crewx(session, "POST", "/bridge/enroll", "", machine))["token"]
                clients.append(asyncio.create_task(_bridge(session, token)))
            await asyncio.sleep(1)

            server, durations, memory, offline = processes.family(lab.server), [], 0.0, 0
            cpu, end = processes.cpu_seconds(server), time.monotonic() + SECONDS
            while time.monotonic() < end:
                for _ in range(50):
                    started, path = time.perf_counter(), f"/v1/nodes/node-{len(durations) % NODES}/actions/echo/invoke"
                    if (await api("POST", f"{path}?wait_ms=9000", caller, {"input": {"n": 1}}))["output"] != {"n": 1}:
                        raise SystemExit("A call was not answered")
                    durations.append(time.perf_counter() - started)
                    await asyncio.sleep(0.1)
                machines = (await _crewx(session, "GET", "/workspaces/default/machines", user))["machines"]
                offline += BRIDGES - sum(machine["online"] for machine in machines)
                offline += NODES - len(await api("GET", "/v1/nodes?status=online", lab.api_key))
                memory = max(memory, processes.rss_mib(server))
            cpu = (processes.cpu_seconds(server) - cpu) / SECONDS * 100
            for client in clients:
                if client.done():
                    client.result()
                client.cancel()
            await asyncio.wait(clients)
    print(f"{NODES:,} nodes and {BRIDGES} Bridges, for {SECONDS} s\n")
    load.print_table(
        ["Most MiB", "CPU % of a core", "Seen offline", "Invoke p50 ms", "p99 ms"],
        [[round(memory), round(cpu), offline, load.p50(durations), load.percentile(durations, 0.99)]],
    )
    return load.goals((f"under {GOAL_MIB} MiB with none offline", memory < GOAL_MIB and not offline))
