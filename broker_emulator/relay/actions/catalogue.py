"""The actions that can be invoked: those that providers offer, and those registered over HTTP."""

from broker_emulator.core.api import Answer, Body, Name, Routes
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import invocations
from broker_emulator.relay.agents import identity
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.nodes.link import DEFAULT_PROVIDER
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Action, Agent, Invocation, Node, Provider
from relay_sdk.wire.codec import Json

routes = Routes()


class Register(Body):
    name: Name
    description: str
    handler_agent: Name | None = None
    handler_node: Name | None = None
    input_schema: Json | None = None
    output_schema: Json | None = None
    available_to: list[str] | None = None


def allows(action: Action, agent: Agent | None) -> bool:
    names = action.available_to
    return not names or (agent is not None and agent.name in names)


def named(tx: Tx, name: str) -> list[Action]:
    """In the order in which a name is resolved: agent-hosted, global, then the oldest."""
    return sorted(tx.all(Action, name=name), key=lambda action: (action.agent_id is None, not action.is_global))


def holder(tx: Tx, name: str) -> Action | None:
    """The action that has this name for the whole workspace."""
    return tx.find(Action, name=name, node_id=None) or tx.find(Action, name=name, is_global=True)


def offer(tx: Tx, provider: Provider) -> None:
    """Make the provider's actions those in its capability set."""
    offered = {c["name"]: c for c in provider.capabilities if roster.kind_of(c) == "action"}
    delete(tx, [a for a in tx.all(Action, node_id=provider.node_id, provider=provider.name) if a.name not in offered])
    for name, capability in offered.items():
        action = tx.find(Action, name=name, node_id=provider.node_id)
        if action is not None and action.provider != provider.name:
            raise Refusal(409, "action_name_conflict", f"The provider {action.provider!r} on this node has {name!r}")
        taken = (other := holder(tx, name)) is not None and other.node_id != provider.node_id
        if taken and capability.get("global"):
            raise Refusal(409, "action_name_conflict", f"Another handler holds the global name {name!r}")
        global_if_free = provider.name == DEFAULT_PROVIDER or (action is not None and action.registered)
        flags = {
            "is_global": bool(capability.get("global")) or (global_if_free and not taken),
            "queue": bool(capability.get("queue")),
        }
        if action is not None:
            tx.update(action, **flags)
        else:
            _insert(
                tx, name, description=f"Node handler {name}", node_id=provider.node_id, provider=provider.name, **flags
            )


def _insert(tx: Tx, name: str, **values: object) -> Action:
    return tx.insert(Action, id=f"act_{tx.new_id()}", name=name, created_at=tx.now, **values)


def delete(tx: Tx, actions: list[Action]) -> None:
    """Calls that were queued for these very handlers fail. Those already sent stay open."""
    for action in actions:
        tx.delete(Action, id=action.id)
        if action.node_id is not None:
            where = {"node_id": action.node_id, "provider": action.provider, "capability": action.name}
            for invocation in tx.all(Invocation, completed_at=None, dispatched_at=None, **where):
                invocations.finish(tx, invocation, error="action_deleted")


def _view(tx: Tx, action: Action) -> Json:
    return {
        "id": action.id,
        "name": action.name,
        "description": action.description,
        "handler_agent": tx.get(Agent, id=action.agent_id).name if action.agent_id else None,
        "handler_node": tx.get(Node, id=action.node_id).name if action.node_id else None,
        "handler_node_id": action.node_id,
        "input_schema": action.input_schema,
        "output_schema": action.output_schema,
        "available_to": action.available_to,
        "is_active": True,
        "created_at": iso(action.created_at),
    }


def _handler(tx: Tx, body: Register, caller: Caller) -> Json:
    if body.handler_agent and body.handler_node:
        raise Refusal(400, "invalid_action_handler", "Give handler_agent or handler_node, not both")
    name = body.handler_agent or body.handler_node
    if name is None:
        raise Refusal(400, "invalid_request", "Give handler_agent or handler_node")
    if caller.agent is not None and body.handler_agent != caller.agent.name:
        raise Refusal(403, "forbidden", "An agent may register only itself as a handler")
    if body.handler_agent:
        return {"agent_id": identity.require(tx, name).id, "node_id": None, "provider": None}
    node = roster.require(tx, name)
    if not roster.offers(node, body.name):
        raise Refusal(409, "capability_mismatch", f"The node {node.name!r} does not offer {body.name!r}")
    owners = [p.name for p in roster.providers_of(tx, node.id) if any(c["name"] == body.name for c in p.capabilities)]
    return {"agent_id": None, "node_id": node.id, "provider": next(iter(owners), DEFAULT_PROVIDER)}


@routes.post("/v1/actions", who="WA", status=201)
def register(tx: Tx, body: Register, caller: Caller) -> Answer:
    handler = _handler(tx, body, caller)
    action = tx.find(Action, name=body.name, node_id=handler["node_id"])
    if action is not None and action.registered and not has(tx, Trait.ACTION_REFRESH):
        raise Refusal(500, "internal_error", "This generation cannot register an action twice")
    if (other := holder(tx, body.name)) is not None and (action is None or other.id != action.id):
        tx.update(other, is_global=False)
    values = handler | {
        "description": body.description,
        "input_schema": body.input_schema or {},
        "output_schema": body.output_schema or {},
        "available_to": body.available_to,
        "is_global": True,
        "registered": True,
    }
    if action is None:
        return Answer(_view(tx, _insert(tx, body.name, **values)))
    return Answer(_view(tx, tx.update(action, **values)), 200)


@routes.get("/v1/actions", who="WA")
def list_all(tx: Tx, caller: Caller) -> list[Json]:
    return [_view(tx, action) for action in tx.all(Action) if allows(action, caller.agent)]


@routes.get("/v1/actions/{name}", who="WA")
def read(tx: Tx, name: str, caller: Caller) -> Json:
    for action in named(tx, name):
        if allows(action, caller.agent):
            return _view(tx, action)
    raise not_found("action", name)


@routes.delete("/v1/actions/{name}", who="WA")
def delete_named(tx: Tx, name: str) -> None:
    actions = tx.all(Action, name=name)
    if not actions:
        raise not_found("action", name)
    delete(tx, actions)
    for invocation in tx.all(Invocation, completed_at=None, node_id=None, action_name=name):
        invocations.finish(tx, invocation, error="action_deleted")
