"""Spawn capacity with no process behind it. It is a provider whose spawns end as its `simulation` says."""

from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from broker_emulator.core.api import Name
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import columns, select, within
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import invocations, results
from broker_emulator.relay.agents import inventory
from broker_emulator.relay.nodes import registration, roster
from broker_emulator.relay.nodes import routes as enrollment
from broker_emulator.relay.nodes.link import Link
from broker_emulator.relay.tables import Invocation, Node, Provider
from relay_sdk.wire import frames
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import SIMULATED

_PROVIDER = "simulated"
_provider, _invocation = columns(Provider), columns(Invocation)
_is_simulated = _provider.simulation.is_not(None)
_QUIET = select(Provider, _is_simulated, _provider.seen_at <= sa.bindparam("since"))
_is_its_own = sa.and_(_invocation.node_id == _provider.node_id, _invocation.provider == _provider.name)
_BUSY = select(
    Provider, _is_simulated, sa.exists().where(within(Invocation), _invocation.completed_at.is_(None), _is_its_own)
)


class SimulatedNode(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name
    harnesses: Annotated[list[Name], Field(min_length=1, max_length=100)] = ["claude"]
    outcome: Literal["ready", "fail", "never"] = "ready"
    delay_ms: Annotated[int, Field(ge=0, le=10**12)] = 0
    error: Annotated[str, Field(min_length=1, max_length=1000)] = "spawn_harness_not_ready"
    max_agents: frames.Count = 0
    repos: list[frames.RepoKey] = []


def add(tx: Tx, wanted: SimulatedNode) -> Json:
    """A node that exists gains the capacity, or has its simulation replaced."""
    node = tx.find(Node, name=wanted.name.removeprefix("#"))
    if node is None:
        node = tx.get(Node, id=enrollment.enroll(tx, enrollment.Enroll(name=wanted.name), {})["id"])
    elif node.direct_agent:
        raise Refusal(400, "reserved_node_id", f"{node.name!r} is an agent's own node")
    others = [tag for each in roster.providers_of(tx, node.id) if each.name != _PROVIDER for tag in each.tags]
    names = [f"spawn:{harness.removeprefix('spawn:')}" for harness in wanted.harnesses]
    offer = [{"name": name, "kind": "capacity", "metadata": {SIMULATED: True}} for name in names]
    register = {"v": 1, "type": "node.register", "name": node.name, "node_id": node.id, "capabilities": offer}
    register |= {"provider": {"name": _PROVIDER, "instance_id": _PROVIDER}, "max_agents": wanted.max_agents}
    register |= {"tags": others + [f"repo:{key}" for key in wanted.repos], "version": _PROVIDER}
    registration.register(tx, _link(node), frames.NodeRegister.model_validate(register))
    simulation = wanted.model_dump(include={"outcome", "delay_ms", "error"})
    provider = tx.update(tx.get(Provider, node_id=node.id, name=_PROVIDER), simulation=simulation)
    if invocations.open_on(tx, provider):
        tx.wake_at([tx.now])
    tx.note("control", note=f"The node {node.name} has simulated capacity")
    return roster.view(tx, tx.get(Node, id=node.id))


def _link(node: Node) -> Link:
    return Link(f"{_PROVIDER} {node.seq}", node.id, node.seq, _PROVIDER)


def sweep(tx: Tx) -> None:
    """Before the sweep that expires providers, since this stands for its heartbeat."""
    for provider in tx.run(_QUIET, since=tx.now - tx.timers.node_expiry / 3):
        tx.update(provider, seen_at=tx.now)
        tx.update(tx.get(Node, id=provider.node_id), last_heartbeat_at=tx.now)
    for provider in tx.run(_BUSY):
        link = _link(tx.get(Node, id=provider.node_id))
        for invocation in invocations.open_on(tx, provider):
            if invocation.status == "dispatched" and (outcome := _outcome(tx, link, provider, invocation)):
                result = {"v": 1, "type": "action.result", "invocation_id": invocation.id, **outcome}
                results.accept(tx, link, frames.ActionResult.model_validate(result))


def _outcome(tx: Tx, link: Link, provider: Provider, invocation: Invocation) -> Json | None:
    name, simulation = str(invocation.input.get("name", "")), provider.simulation or {}
    if invocation.kind == "release":
        return {"output": {"released": True, "name": name}}
    if invocation.kind != "spawn" or simulation["outcome"] == "never":
        return None
    if (ready_at := invocation.created_at + simulation["delay_ms"] / 1000) > tx.now:
        tx.wake_at([ready_at])
        return None
    if simulation["outcome"] == "fail":
        return {"error": simulation["error"]}
    try:
        inventory.register(
            tx, link, frames.AgentRegister(v=1, type="agent.register", name=name, invocation_id=invocation.id)
        )
    except Refusal as refusal:
        taken = refusal.code == "agent_already_exists"
        return {"error": "spawn_agent_name_in_use" if taken else f"spawn_failed: {refusal.code}: {refusal.message}"}
    return {"output": {"spawned": True, "ready": True, "name": name, "simulated": True}}
