"""Releasing an agent: its host stops it, and then the broker lets it go."""

from typing import Annotated

from pydantic import Field, ValidationError

from broker_emulator.core import tokens
from broker_emulator.core.api import Body, Name, Routes
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import invocations, recovery
from broker_emulator.relay.agents import hosting, identity, removal
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Agent, Invocation, Node, Provider
from relay_sdk.wire.codec import Json, explain

routes = Routes()

_REPLACED = "agent_release_generation_conflict"


class Release(Body):
    name: Name
    reason: str | None = None
    delete_agent: bool | None = None
    expected_token_hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """The guard: release the agent only if this is still the hash of its token."""

    def guard_holds(self, tx: Tx, agent: Agent) -> bool:
        expected = self.expected_token_hash
        return expected is None or not has(tx, Trait.SPAWN_GUARDS) or tokens.is_current(tx, expected, agent.id)


def release(
    tx: Tx, input: Json, caller: Agent | None, *, id: str | None = None, node: Node | None = None
) -> Invocation:
    try:
        request = Release.model_validate(input)
    except ValidationError as error:
        raise Refusal(400, "invalid_release_request", explain(error)) from None
    agent = identity.require(tx, request.name)
    if node is not None and agent.node_id != node.id:
        raise Refusal(404, "agent_not_found", f"The node {node.name!r} does not host {agent.name!r}")
    if not request.guard_holds(tx, agent):
        raise Refusal(409, _REPLACED, f"{agent.name!r} has had a new token since, so it was not released")

    host = tx.find(Provider, node_id=agent.node_id, name=agent.provider)
    if host is not None and roster.is_connected(host) and not roster.is_direct(agent.node_id):
        return invocations.create(tx, "release", "release", input, caller, to=host, id=id, agent_id=agent.id)
    # An official broker deregisters a worker and then releases it, and fails its own caller on a refusal.
    if not (request.delete_agent or agent.deregistered):
        message = f"No live node hosts {agent.name!r}. To remove it all the same, set delete_agent."
        raise Refusal(503, "agent_host_unavailable", message)
    _let_go(tx, agent, request, agent.node_id)
    output = {"released": True, "deleted": False, "reaped_locally": True, "released_name": agent.name}
    return invocations.finish(tx, invocations.create(tx, "release", "release", input, caller, id=id), output=output)


def conclude(tx: Tx, invocation: Invocation) -> str | None:
    """The host has stopped the agent, and may have deregistered it first. Returns the release's error, if any."""
    request = Release.model_validate(invocation.input)
    if agent := tx.find(Agent, id=invocation.agent_id):
        if not request.guard_holds(tx, agent):
            return _REPLACED
        _let_go(tx, agent, request, invocation.node_id)
    return None


def _let_go(tx: Tx, agent: Agent, request: Release, node_id: str | None) -> None:
    if agent.node_id == node_id and not roster.is_direct(agent.node_id):
        hosting.unbind(tx, agent, "released")
    if request.delete_agent:
        removal.delete(tx, tx.get(Agent, id=agent.id))
    recovery.send_waiting_spawns(tx)


@routes.post("/v1/agents/release", who="WA", status=201)
def release_agent(tx: Tx, body: Release, caller: Caller) -> Json:
    invocation = release(tx, body.model_dump(exclude_none=True), caller.agent)
    if invocation.completed_at is None:
        invocations.admit(tx, invocation)
    return invocations.ack(invocation)
