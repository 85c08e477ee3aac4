"""`broker-emulator demo`: a trigger fires, a node spawns an agent, and a Bridge runs another. All of it is real."""

import asyncio
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import uvloop

from bridge.state import config
from bridge.state.config import Policy
from broker_emulator.cli.demo_node import node
from broker_emulator.cli.serving import standalone
from broker_emulator.core.database import MEMORY
from broker_emulator.core.errors import PortInUse
from broker_emulator.dashboard.link import link
from broker_emulator.settings import read_settings
from broker_emulator.testing.bridge import Bridge
from broker_emulator.testing.control import Control
from broker_emulator.testing.crewx import CrewX
from broker_emulator.testing.journal import Journal
from relay_sdk.cli.console import note, printable
from relay_sdk.cli.signals import on_stop_signals
from relay_sdk.fleet import Connection, FleetError, Invocation, Workspace, start_serve_node
from relay_sdk.fleet.discovery import Discovery
from relay_sdk.fleet.home import default_home
from relay_sdk.wire.names import DEFAULT_URL

T = TypeVar("T")

_PATIENCE_SECONDS = 20


def run(*, check: bool, port: int | None) -> None:
    uvloop.run(_demo(check, port))


async def _demo(check: bool, port: int | None) -> None:
    stopping = asyncio.Event()
    on_stop_signals(stopping.set)
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="relaylab-")))
        start = partial(standalone, home=scratch if check else default_home())
        settings = read_settings(db=MEMORY, port=0 if check and port is None else port)
        try:
            emulator = await stack.enter_async_context(start(settings))
        except PortInUse:
            if port is not None:
                raise
            emulator = await stack.enter_async_context(start(read_settings(db=MEMORY, port=0)))
        _step("Emulator", f"ready at {emulator.url}")

        connection = Connection(emulator.url, emulator.api_key, home=scratch)
        serving = asyncio.Event()

        def log(line: str) -> None:
            if serving.is_set():
                _step("Node", line)

        await stack.enter_async_context(start_serve_node(node, connection, log=log, warn=note))
        async with Workspace(connection) as workspace:
            await _play(emulator, workspace)
            await _spawn(workspace)
        machine = ExitStack()
        stack.push_async_callback(asyncio.to_thread, machine.close)
        await asyncio.to_thread(_run_bridge, emulator, scratch, machine)
        if check:
            print("\nThe demo's story checks out.")
            return
        _step("Browse", link(emulator.url, emulator.admin_token))
        _suggest(emulator.url)
        serving.set()
        await stopping.wait()


async def _play(emulator: Discovery, workspace: Workspace) -> None:
    for online in await workspace.nodes():
        _step("Node", f"{online.name} is {online.status} with {', '.join(each.name for each in online.capabilities)}")
    for trigger in await workspace.triggers():
        _step("Trigger", f"/{trigger.pattern}/ in #{trigger.channel} invokes {trigger.action_name}")
    message = await workspace.post("#deploys", "ship unit")
    _step("Posted", f'"{message.text}" to #{message.channel_name}')

    with closing(Control(emulator.url, emulator.admin_token)) as control:
        read = partial(Journal(control, emulator.workspace_id).entries, kind="trigger", message_id=message.id)
        decision = await _first(lambda: asyncio.to_thread(read), "the message was never matched against the trigger")
    _expect("the trigger's decision", decision["note"], "Fired")
    _step("Fired", f"{decision['trigger_id']} started {decision['invocation_id']}")

    started = Invocation(invocation_id=decision["invocation_id"], action_name=decision["action"], status="dispatched")
    finished = await workspace.wait(started, timeout=_PATIENCE_SECONDS)
    _step("Result", json.dumps(finished.output))
    _expect("the result", finished.output, {"ok": True, "suite": "unit"})
    reply = (await workspace.messages("#deploys"))[-1]
    _step("Reply", f'{reply.agent_name} posted "{reply.text}"')
    _expect("the last message's author", reply.agent_name, node.name)


async def _spawn(workspace: Workspace) -> None:
    worker = await workspace.spawn("scripted", name="echo", task="hello", timeout=_PATIENCE_SECONDS)
    _step("Spawned", f"{worker.name}, a scripted agent with no model behind it, is ready on {worker.node}")
    answer = await _first(lambda: workspace.messages("#general"), "the scripted agent never answered")
    _step("Answer", f'{answer.agent_name} posted "{answer.text}" to #general')
    _expect("the scripted agent's answer", (answer.agent_name, answer.text), ("echo", "echo: hello"))


def _run_bridge(emulator: Discovery, scratch: Path, stack: ExitStack) -> None:
    control = stack.enter_context(closing(Control(emulator.url, emulator.admin_token)))
    (root := scratch / "machine").mkdir()
    bridge = stack.enter_context(Bridge(CrewX(control, emulator.slug, emulator.user_token), root))
    config.change(bridge.home, lambda _: {"policy": Policy(adapters=["scripted"])})
    try:
        bridge.start()
        _step(
            "Bridge",
            f"{bridge.crewx.machines()[0]['name']} is enrolled from a temporary home, with one approved folder",
        )
        agent = bridge.start_agent(bridge.create_agent("helper"))
        _expect("the Bridge agent's state", agent["state"], "running")
        _step("Started", f"{agent['name']}, another scripted agent, as {agent['run_id']}")
        answer = bridge.ask(agent["id"], "hello from CrewX")
    except AssertionError as error:
        raise FleetError(f"The demo went wrong: {error}") from None
    _step("Answer", f'{agent["name"]} said "{answer}"')
    _expect("the Bridge agent's answer", answer, "echo: hello from CrewX")


async def _first(read: Callable[[], Awaitable[list[T]]], problem: str) -> T:
    for _ in range(_PATIENCE_SECONDS * 50):
        if entries := await read():
            return entries[0]
        await asyncio.sleep(0.02)
    raise FleetError(f"The demo went wrong: {problem}")


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise FleetError(f"The demo went wrong: {what} was {found!r}, not {wanted!r}")


def _step(label: str, text: str) -> None:
    print(f"{label:<9}{printable(text)}", flush=True)


def _command(name: str) -> str:
    """As the user must type it: our environment need not be on the PATH, and the official CLI may be."""
    ours, on_path = Path(sys.executable).with_name(name), shutil.which(name)
    if not ours.exists() or (on_path and Path(on_path).samefile(ours)):
        return name
    return shlex.quote(f"./{ours.relative_to(Path.cwd())}" if ours.is_relative_to(Path.cwd()) else str(ours))


def _suggest(url: str) -> None:
    relay, emulator = _command("agent-relay"), _command("broker-emulator")
    needs_env = url != DEFAULT_URL or "RELAY_BASE_URL" in os.environ or "RELAY_WORKSPACE_KEY" in os.environ
    commands = [
        *([f'eval "$({emulator} env --url {url})"'] if needs_env else []),
        f"{relay} fleet nodes",
        f'{relay} fleet post deploys "ship e2e"',
        f"""{relay} fleet invoke run:test '{{"suite": "smoke"}}'""",
        f'{relay} fleet post @echo "are you there?"',
        f"{relay} fleet messages @echo",
        f"{emulator} journal --kind trigger",
    ]
    print(
        "\nStill serving; Ctrl-C stops it. In another terminal, try:\n", *commands, sep="\n  ", end="\n\n", flush=True
    )
