"""Placing a new spawn."""

from typing import Literal

from broker_emulator.core.api import Body, Name, Routes
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import invocations, placement
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.nodes.link import Link
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Agent, Invocation, Node
from relay_sdk.wire.codec import Json
from relay_sdk.wire.frames import NodeSpawn
from relay_sdk.wire.names import HANDLER_UNAVAILABLE

routes = Routes()


class Spawn(Body):
    name: Name
    cli: Literal["claude", "codex", "gemini", "aider", "goose", "opencode", "grok", "muse", "devin"]
    task: str
    channel: str | None = None
    persona: str | None = None
    model: str | None = None
    metadata: Json | None = None


def first_text(input: Json, *keys: str) -> str | None:
    """The first of the keys that holds more than white space, trimmed."""
    return next((value.strip() for key in keys if isinstance(value := input.get(key), str) and value.strip()), None)


def _capability(input: Json) -> str:
    name = first_text(input, "capability", "cli") or "spawn"
    return name if name == "spawn" or name.startswith("spawn:") else f"spawn:{name}"


def _target(tx: Tx, input: Json, caller: Agent | None) -> Node | None:
    name = first_text(input, "target_node", "node", "target")
    if name != "self":
        return roster.require(tx, name) if name else None
    if caller is None:
        raise Refusal(400, "placement_self_requires_agent", "Only an agent can ask for a spawn on its own node")
    if roster.is_direct(caller.node_id):
        raise Refusal(409, "placement_self_unavailable", f"No node hosts {caller.name!r}")
    return tx.get(Node, id=caller.node_id)


def spawn(
    tx: Tx,
    input: Json,
    caller: Agent | None,
    *,
    id: str | None = None,
    node: Node | None = None,
    capability: str | None = None,
    is_child: bool = False,
) -> Invocation:
    if first_text(input, "name") is None and has(tx, Trait.SPAWN_GUARDS):
        raise Refusal(400, "invalid_spawn_request", "A spawn needs input.name, the new agent's name")
    capability = capability or _capability(input)
    target = node or _target(tx, input, caller)
    if target is None:
        node = next(iter(placement.nodes_for_spawn(tx, capability)), None)
        if node is None:
            raise Refusal(503, HANDLER_UNAVAILABLE, f"No live node with room offers {capability!r}")
    elif not roster.offers(node := target, capability):
        raise Refusal(409, "capability_mismatch", f"The node {node.name!r} does not offer {capability!r}")
    elif node.online and not roster.has_room(tx, node):
        raise Refusal(503, HANDLER_UNAVAILABLE, f"The node {node.name!r} is at its limit of {node.max_agents} agents")

    route = placement.spawn_route(tx, node, capability, past_shadow=is_child)
    if route.provider is None:
        message = f"The provider of {capability!r} on the node {node.name!r} cannot take work"
        if invocations.is_verified(tx, input):
            raise Refusal(503, "spawn_target_unavailable", message)
        if route.shadow is not None and node.online and not route.shadow.queue:
            raise Refusal(503, HANDLER_UNAVAILABLE, message)
    return invocations.create(
        tx,
        "shadow" if route.shadow else "spawn",
        "spawn",
        input,
        caller,
        to=route.provider,
        id=id,
        capability=capability,
        node_id=node.id,
        provider=route.provider_name,
        pinned=target is not None,
        is_child=is_child,
        reserved=route.provider is not None and route.shadow is None,
    )


def spawn_child(tx: Tx, link: Link, frame: NodeSpawn) -> Json:
    """`node.spawn`: a handler asks its own node's capacity for a worker."""
    return invocations.ack(spawn(tx, frame.input, None, node=link.node(tx), is_child=True))


@routes.post("/v1/agents/spawn", who="WA", status=201)
def spawn_agent(tx: Tx, body: Spawn, caller: Caller) -> Json:
    input = body.model_dump() | {"metadata": (body.metadata or {}) | body.not_null("model")}
    invocation = spawn(tx, input, caller.agent)
    invocations.admit(tx, invocation)
    return invocations.ack(invocation)
