"""Calling one handler with no server. Its input, timeout, output and errors are treated as on a node."""

import asyncio
import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from relay_sdk.fleet import Context, DefinitionError, Message, NodeDefinition, Worker, define_node
from relay_sdk.fleet.context import NodeInfo
from relay_sdk.fleet.events import Events
from relay_sdk.fleet.runner import Runner
from relay_sdk.fleet.spawning.plan import Plan
from relay_sdk.fleet.triggers import DeclaredTrigger
from relay_sdk.fleet.workspace import Input
from relay_sdk.wire import codec
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import mentions


@dataclass
class HandlerCall:
    output: Any = None
    error: str | None = None
    messages: list[Message] = field(default_factory=list)
    """What it posted."""
    progress: list[str] = field(default_factory=list)
    spawns: list[Worker] = field(default_factory=list)
    """The workers that it asked for. It was told that each is ready, and none was started."""


class _Recorder:
    """Stands for the running node."""

    def __init__(self, node: NodeDefinition) -> None:
        self.call = HandlerCall()
        self.info = NodeInfo(node.name, (*node.capabilities,), (*node.repo_keys,), node.max_agents)
        self.repo_paths = node.repo_paths

    async def post(self, channel: str, body: Json) -> Message:
        sender = body.get("from", self.info.name)
        self.call.messages.append(_message(channel, body["text"], sender, body.get("data")))
        return self.call.messages[-1]

    def report_progress(self, context: Context, text: str) -> None:
        self.call.progress.append(text)

    async def spawn(self, plan: Plan, parent_id: str) -> Worker:
        about = {"name": plan.name, "node": self.info.name, "harness": plan.launch.harness.id, "task": plan.task}
        self.call.spawns.append(Worker.model_validate({"spawned": True, "ready": True, **about}))
        return self.call.spawns[-1]


def _message(channel: str, text: str, sender: str, data: Json | None = None) -> Message:
    about = {"id": "0", "channel_name": channel.removeprefix("#"), "agent_id": "0", "agent_name": sender}
    return Message.model_validate(about | {"text": text, "metadata": data or {}, "mentions": mentions(text)})


def call_handler(
    node: NodeDefinition | Callable[..., Any],
    action: str | Input = None,
    input: Input = None,
    *,
    message: str | None = None,
) -> HandlerCall:
    """Run a node's action, or a bare handler, on `input`. With `message`, run it as its trigger would on that text.

    Where there is only one action, its name may be left out.
    """
    if not isinstance(action, str | None):
        action, input = None, action
    if not isinstance(node, NodeDefinition):
        node = define_node(name="test", capabilities={action or "handler": node})
    names = [*node.capabilities]
    if (name := action or (names[0] if len(names) == 1 else None)) not in names:
        raise DefinitionError(f"Name one of the node's actions: {', '.join(names)}")
    trigger = None
    if message is not None:
        trigger, posted = _firing(node, name, message)
        input = {"trigger_id": "trg_0", "message": posted}
    with ThreadPoolExecutor(1) as apart:  # the test may have an event loop of its own
        return apart.submit(asyncio.run, _run(node, name, codec.loads(codec.encode(input or {})), trigger)).result()


def _firing(node: NodeDefinition, action: str, text: str) -> tuple[DeclaredTrigger | None, Message]:
    declared = [trigger for trigger in node.triggers if trigger.action == action]
    for trigger in declared:
        if trigger.matches(message := _message(trigger.channel or "general", text, "person")):
            return trigger, message
    if declared:
        raise AssertionError(f"No trigger of {action!r} fires on {text!r}")
    return None, _message("general", text, "person")


async def _run(node: NodeDefinition, action: str, input: Json, trigger: DeclaredTrigger | None) -> HandlerCall:
    async def find_trigger(*_: object) -> DeclaredTrigger | None:
        return trigger

    host = _Recorder(node)
    events = Events(node.name, node.mask, logging.getLogger("relay_sdk.fleet"), None, None)
    runner = Runner(node, host, events, find_trigger)
    runner.receive("inv_0", action, input)
    result = json.loads((await runner.results.next())[1])
    await runner.close()
    host.call.output, host.call.error = result.get("output"), result.get("error")
    return host.call
