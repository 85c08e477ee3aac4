"""Enrollment, the roster, and binding agents over HTTP."""

from typing import Annotated, Literal

from broker_emulator.core import tokens
from broker_emulator.core.api import Body, Limit, Name, Params, Routes, capped
from broker_emulator.core.clock import iso
from broker_emulator.core.effects import Close
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.http import Headers
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import recovery
from broker_emulator.relay.agents import hosting, identity
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.deliveries import mailbox
from broker_emulator.relay.nodes import providers, roster
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.stream.visibility import sees
from broker_emulator.relay.tables import Action, Agent, Node, Provider
from relay_sdk.wire.codec import Json
from relay_sdk.wire.frames import Count, Tag

routes = Routes()


class Enroll(Body):
    name: Name
    node_id: Name | None = None
    kind: Literal["ws"] | None = None
    role: Literal["broker", "direct"] | None = None
    capabilities: list[str] | None = None
    max_agents: Count | None = None
    tags: list[Tag] | None = None
    version: str | None = None
    machine_id: str | None = None


class Bind(Body):
    agent_name: Name
    session_ref: str | None = None
    priority: Count | None = None


class Listing(Params):
    name: str | None = None
    capability: str | None = None
    status: Literal["online", "offline"] | None = None
    history: bool = False
    cursor: str = ""
    limit: Annotated[Limit, capped(500)] = 100
    providers: bool = False
    """An extension: list each node's providers."""


class Deletion(Params):
    force: bool = False


@routes.post("/v1/nodes", who="W", status=201)
def enroll(tx: Tx, body: Enroll, headers: Headers) -> Json:
    name = body.name.removeprefix("#")
    if not name.strip() or name.startswith("#"):
        raise Refusal(400, "invalid_node_name", "A node's name cannot be empty or start with #")
    node = tx.find(Node, id=body.node_id) if body.node_id else tx.find(Node, name=name)
    node_id = node.id if node else body.node_id or f"node_{tx.new_id()}"
    if roster.is_direct(node_id):
        raise Refusal(400, "reserved_node_id", f"Ids that start with {roster.DIRECT_PREFIX} are for agents' own nodes")
    roster.require_name_free(tx, name, node_id)
    values = body.not_null("role", "max_agents", "tags", "version", "machine_id") | {"name": name}
    if body.capabilities is not None:
        values["capabilities"] = [{"name": capability} for capability in dict.fromkeys(body.capabilities)]
    if body.role == "direct" and values.setdefault("max_agents", 1) != 1:
        raise Refusal(400, "direct_node_capacity_exceeded", "A direct node hosts exactly one agent")

    if node is None:
        tx.insert(Node, id=node_id, seq=tx.new_id(), created_at=tx.now, **values)
    else:
        # Hosted now requires the proof, but older official brokers and both SDKs never send it.
        proof = headers.get(b"x-relaycast-node-token")
        proven = proof is not None and tokens.is_current(tx, tokens.digest(proof.decode("latin-1")), node.id)
        if not proven and (proof is not None or has(tx, Trait.TOKEN_PROOF)):
            raise Refusal(409, "node_token_proof_required", "X-Relaycast-Node-Token is not this node's current token")
        tx.update(node, **values)
        for provider in tx.all(Provider, node_id=node.id, online=True, simulation=None):
            providers.mark_offline(tx, provider, "disconnected")
    return roster.view(tx, tx.get(Node, id=node_id)) | {"token": tokens.replace(tx, Kind.NODE, node_id)}


@routes.get("/v1/nodes", who="WAO", scope="nodes")
def list_all(tx: Tx, query: Listing) -> list[Json] | Json:
    if not has(tx, Trait.ROSTER_CONTRACT):
        query = Listing(name=query.name, capability=query.capability)
    nodes = [
        node
        for node in (tx.all(Node, name=query.name) if query.name else tx.all(Node))
        if (query.capability is None or roster.offers(node, query.capability))
        and (query.status is None or node.online == (query.status == "online"))
    ]
    if not query.history:
        return [roster.view(tx, node, with_providers=query.providers) for node in sorted(nodes, key=lambda n: n.seq)]
    rest = [node for node in nodes if node.id > query.cursor]
    page = [roster.view(tx, node, with_providers=query.providers) for node in rest[: query.limit]]
    return {"nodes": page, "next_cursor": page[-1]["id"] if len(rest) > len(page) else None}


@routes.get("/v1/nodes/{name}", who="WAO", scope="nodes")
def read(tx: Tx, name: str) -> Json:
    return roster.view(tx, roster.require(tx, name))


@routes.get("/v1/node/me", who="N")
def me(tx: Tx, caller: Caller) -> Json:
    assert caller.node is not None
    return {"id": caller.node.id, "name": caller.node.name, "workspace_id": tx.workspace_id}


@routes.delete("/v1/nodes/{name}", who="W", status=200)
def delete(tx: Tx, name: str, query: Deletion) -> Json:
    if not has(tx, Trait.NODE_DELETE):
        raise Refusal(404, "not_found", "This generation has no route that deletes a node")
    node = tx.find(Node, id=name) or roster.require(tx, name)
    if node.direct_agent:
        raise Refusal(400, "reserved_node_id", f"{node.name!r} is an agent's own node. Delete the agent.")
    actions = tx.count(Action, node_id=node.id)
    if node.online and not query.force:
        raise Refusal(409, "node_online", f"The node {node.name!r} is online. Stop it, or add ?force=true.")
    if actions and not query.force:
        raise Refusal(409, "node_has_actions", f"The node {node.name!r} has actions. Add ?force=true to delete them.")
    providers.delete_node(tx, node)
    return {"id": node.id, "name": node.name, "deleted": True, "cascaded_actions": actions}


@routes.delete("/v1/nodes/{name}/providers/{provider}", who="W")
def remove_provider(tx: Tx, name: str, provider: str) -> None:
    found = tx.find(Provider, node_id=roster.require(tx, name).id, name=provider)
    if found is None:
        raise not_found("provider", provider)
    if found.connection_id is not None:  # or it would sit there, connected and unable to get work
        tx.emit(Close(found.connection_id, 1000, "provider removed"))
    providers.remove(tx, found)


def _binding(agent: Agent, node: Node) -> Json:
    return {
        "id": agent.binding_id,
        "agent_id": agent.id,
        "agent_name": agent.name,
        "node_id": node.id,
        "node_name": node.name,
        "node_kind": "ws",
        "node_role": node.role,
        "status": "active",
        "session_ref": agent.session_ref,
        "priority": agent.priority,
        "created_at": iso(agent.bound_at),
        "updated_at": None,
    }


@routes.get("/v1/nodes/{name}/agents", who="WAO", scope="nodes")
def bindings(tx: Tx, name: str, caller: Caller) -> list[Json]:
    node = roster.require(tx, name)
    return [_binding(a, node) for a in tx.all(Agent, node_id=node.id) if sees(caller.observer, agent_id=a.id)]


def _hosting_provider(tx: Tx, node: Node) -> Provider | None:
    """The provider that runs agents, as against one that only handles actions."""
    attached = roster.providers_of(tx, node.id)
    with_capacity = [p for p in attached if any(roster.kind_of(c) == "capacity" for c in p.capabilities)]
    return next(iter(with_capacity or attached), None)


@routes.post("/v1/nodes/{name}/agents", who="W", status=201)
def bind(tx: Tx, name: str, body: Bind) -> Json:
    node, agent = roster.require(tx, name), identity.require(tx, body.agent_name)
    if node.direct_agent and node.id != roster.direct_id(agent.id):
        raise Refusal(409, "node_capacity_exceeded", f"{node.name!r} is another agent's own node")
    if refusal := hosting.held_elsewhere(tx, agent, node):
        raise refusal
    provider = _hosting_provider(tx, node)
    if agent.node_id != node.id:
        hosting.require_room(tx, node)
        agent = hosting.move(tx, agent, node, provider.name if provider else None)
        hosting.count_slot(tx, agent, 1)
    agent = mailbox.skip_settled(tx, tx.update(agent, **body.not_null("session_ref", "priority")))
    if provider is not None and roster.is_connected(provider):
        hosting.attach(tx, agent, provider)
    return _binding(agent, node) | {"delivery_ack_seq": agent.ack_seq}


@routes.delete("/v1/nodes/{name}/agents/{agent_name}", who="W")
def unbind(tx: Tx, name: str, agent_name: str) -> None:
    agent = tx.find(Agent, name=agent_name, node_id=roster.require(tx, name).id)
    if agent is None:
        raise Refusal(404, "node_agent_binding_not_found", f"The node {name!r} does not host {agent_name!r}")
    hosting.unbind(tx, agent, "deregistered")
    recovery.send_waiting_spawns(tx)
