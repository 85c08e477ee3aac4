"""The agent routes."""

from typing import Annotated, Any, Literal

from broker_emulator.core import tokens
from broker_emulator.core.api import NO_DATA, Body, Limit, Name, Params, Routes, capped
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import catalogue
from broker_emulator.relay.agents import hosting, identity, presence, removal
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.deliveries import mailbox
from broker_emulator.relay.deliveries.routes import MODES
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.stream.visibility import sees
from broker_emulator.relay.tables import Action, Agent, AgentEvent, Channel, Member, Observer
from relay_sdk.wire.codec import Json

routes = Routes()

Status = Literal["active", "idle", "blocked", "waiting", "offline", "online", "away"]
_ALIASES = {"online": "active", "away": "idle"}
_newest = columns(AgentEvent).sequence.desc()
_EVENTS = select(AgentEvent, "agent_id", order_by=_newest, limit=True)
_EVENTS_OF_TYPE = select(AgentEvent, "agent_id", "type", order_by=_newest, limit=True)


class Profile(Body):
    persona: str | None = None
    metadata: Json | None = None
    capabilities: Any = None
    skills: list[Any] | None = None

    def merged_into(self, meta: Json) -> Json:
        return meta | (self.metadata or {}) | self.not_null("skills")


class Register(Profile):
    name: Name
    type: Literal["agent", "human", "system"] | None = None
    auto_join_general: bool | None = None


class Change(Profile):
    status: Status | None = None


class Recover(Body):
    expected_agent_id: str


class Takeover(Recover):
    actor: Name
    reason: str
    session_ref: str
    node_id: str


class Report(Body):
    type: Name
    payload: Json | None = None


class Listing(Params):
    status: Status | Literal["all"] = "all"


class Guard(Params):
    expected_agent_id: str | None = None
    """An extension."""


class EventListing(Params):
    type: str | None = None
    limit: Annotated[Limit, capped(500)] = 100


def _view(agent: Agent) -> Json:
    return {
        "id": agent.id,
        "workspace_id": agent.workspace_id,
        "name": agent.name,
        "handle": f"@{agent.name}",
        "type": agent.type,
        "persona": agent.persona,
        "capabilities": agent.capabilities,
        "metadata": agent.meta,
        "created_at": iso(agent.created_at),
        "last_seen": iso(agent.last_seen),
        # The official Python SDK knows no other statuses, and requires a hash.
        "status": "offline" if agent.status == "offline" else "online",
        "token_hash": "",
    }


def _full_view(tx: Tx, agent: Agent, observer: Observer | None = None) -> Json:
    joined = [(member, tx.get(Channel, id=member.channel_id)) for member in tx.all(Member, agent_id=agent.id)]
    actions = [action for action in tx.all(Action) if catalogue.allows(action, agent) or action.agent_id == agent.id]
    briefs = [(action, {"id": action.id, "name": action.name, "description": action.description}) for action in actions]
    return _view(agent) | {
        "channels": [
            {"id": channel.id, "name": channel.name, "role": member.role, "joined_at": iso(member.joined_at)}
            for member, channel in joined
            if channel.dm_type is None and sees(observer, channel=channel)
        ],
        "actions_provided": [brief for action, brief in briefs if action.agent_id == agent.id],
        "actions_available_to": [brief for action, brief in briefs if catalogue.allows(action, agent)],
        "pending_deliveries": [
            {
                "id": mailbox.delivery_id(delivery.message_id, agent.id),
                "message_id": delivery.message_id,
                "mode": MODES[delivery.mode],
                "reason": delivery.reason,
                "status": delivery.status,
                "created_at": iso(delivery.created_at),
            }
            for delivery in mailbox.open_deliveries(tx, agent, limit=50)
            if sees(observer, channel=tx.get(Channel, id=delivery.channel_id))
        ],
    }


def _require_self(tx: Tx, name: str, caller: Caller) -> Agent:
    agent = identity.require(tx, name)
    if caller.agent is not None and caller.agent.id != agent.id:
        raise Refusal(403, "forbidden", f"An agent may do this only for itself, not for {name!r}")
    return agent


def _require_with_id(tx: Tx, name: str, id: str | None) -> Agent:
    agent = identity.require(tx, name)
    if id not in (None, agent.id):
        raise Refusal(409, "agent_identity_conflict", f"{name!r} does not have the id {str(id)[:200]!r}")
    return agent


def _new_token(tx: Tx, agent: Agent) -> Json:
    token = tokens.rotate(tx, Kind.AGENT, agent.id, tx.timers.token_overlap)
    return {"agent_id": agent.id, "name": agent.name, "token": token, "audit_id": f"aid_{tx.new_id()}"}


@routes.post("/v1/agents", who="W", status=201)
def register(tx: Tx, body: Register) -> Json:
    values: Json = body.not_null("type", "persona", "capabilities") | {"meta": body.merged_into({})}
    agent = identity.create(tx, body.name, general=body.auto_join_general is not False, **values)
    return _view(agent) | {"token": tokens.issue(tx, Kind.AGENT, agent.id)}


@routes.get("/v1/agents", who="WO", scope="agents")
def list_all(tx: Tx, query: Listing, caller: Caller) -> list[Json]:
    wanted = {"all": presence.STATUSES, "online": presence.STATUSES[:-1]}.get(query.status)
    wanted = wanted or (_ALIASES.get(query.status, query.status),)
    return [_view(a) for a in tx.all(Agent) if a.status in wanted and sees(caller.observer, agent_id=a.id)]


@routes.get("/v1/agent", who="A")
def me(tx: Tx, agent: Agent) -> Json:
    return _full_view(tx, agent)


@routes.post("/v1/agent/node-token", who="A")
def node_token(tx: Tx, agent: Agent) -> Json:
    node, token = hosting.direct_token(tx, agent)
    return {"node_id": node.id, "node_name": node.name, "token": token}


@routes.get("/v1/agents/presence", who="WA")
def list_presence(tx: Tx) -> list[Json]:
    return [
        {"agent_id": a.id, "agent_name": a.name, "status": "online" if presence.is_present(tx, a) else "offline"}
        for a in tx.all(Agent)
    ]


@routes.post("/v1/agents/heartbeat", who="A")
def heartbeat(tx: Tx, agent: Agent) -> object:
    presence.set_presence(tx, agent, present_until=tx.now + tx.timers.presence)
    return NO_DATA


@routes.post("/v1/agents/disconnect", who="A")
def disconnect(tx: Tx, agent: Agent) -> object:
    presence.set_presence(tx, agent, present_until=None, disconnected=True)
    return NO_DATA


@routes.get("/v1/agents/{name}", who="WO", scope="agents")
def read(tx: Tx, name: str, caller: Caller) -> Json:
    return _full_view(tx, identity.require(tx, name, caller.observer), caller.observer)


@routes.patch("/v1/agents/{name}", who="W")
def change(tx: Tx, name: str, body: Change) -> Json:
    agent = identity.require(tx, name)
    if "identity_key" in (body.metadata or {}):
        raise Refusal(400, "reserved_agent_metadata_key", "metadata.identity_key can be set only at registration")
    agent = tx.update(agent, meta=body.merged_into(agent.meta), **body.given("persona", "capabilities"))
    if body.status is not None:
        agent = presence.set_status(tx, agent, _ALIASES.get(body.status, body.status))
    return _view(agent)


@routes.delete("/v1/agents/{name}", who="W")
def delete(tx: Tx, name: str, query: Guard) -> None:
    removal.delete(tx, _require_with_id(tx, name, query.expected_agent_id if has(tx, Trait.EXTENSIONS) else None))


@routes.post("/v1/agents/{name}/rotate-token", who="WA")
def rotate_token(tx: Tx, name: str, caller: Caller) -> Json:
    """Hosted has stopped taking the workspace key here and on `recover`, but official clients send it."""
    return _new_token(tx, _require_self(tx, name, caller))


@routes.post("/v1/agents/{name}/takeover", who="W")
def take_over(tx: Tx, name: str, body: Takeover) -> Json:
    return _new_token(tx, _require_with_id(tx, name, body.expected_agent_id))


@routes.post("/v1/agents/{name}/recover", who="WAN")
def recover(tx: Tx, name: str, body: Recover, caller: Caller) -> Json:
    agent = identity.require(tx, name)
    if (
        agent.id != body.expected_agent_id
        or (caller.agent is not None and caller.agent.id != agent.id)
        or (caller.node is not None and caller.node.id != agent.origin_node_id)
    ):
        message = "Recovery needs the agent's id, and its own token, the token of the node that made it, or the key"
        raise Refusal(403, "agent_recovery_not_authorized", message)
    return _new_token(tx, agent)


def _event_view(event: AgentEvent) -> Json:
    view = {"id": event.id, "agent_id": event.agent_id, "type": event.type, "payload": event.payload}
    return view | {"sequence": event.sequence, "created_at": iso(event.created_at)}


@routes.post("/v1/agents/{name}/events", who="WA", status=201)
def report(tx: Tx, name: str, body: Report, caller: Caller) -> Json:
    """Hosted takes only a fixed list of types, which official brokers go beyond."""
    agent = _require_self(tx, name, caller)
    agent = tx.update(agent, event_seq=agent.event_seq + 1)
    payload = body.payload or {}
    about = {"id": f"evt_{tx.new_id()}", "agent_id": agent.id, "sequence": agent.event_seq, "payload": payload}
    event = tx.insert(AgentEvent, type=body.type, created_at=tx.now, **about)
    status = payload.get("status") if body.type == "status.changed" else body.type.removeprefix("status.")
    if body.type.startswith("status.") and status in presence.STATUSES:
        presence.announce(tx, tx.update(agent, status=status), status, f"agent.{body.type}")
    elif body.type == "status.changed":
        raise Refusal(400, "invalid_request", f"payload.status must be one of {', '.join(presence.STATUSES)}")
    else:
        publish(tx, Event(f"harness.{body.type}", about | {"agent_name": agent.name}, agent.id))
    return _event_view(event)


@routes.get("/v1/agents/{name}/events", who="WO", scope="activity")
def events(tx: Tx, name: str, query: EventListing, caller: Caller) -> list[Json]:
    agent = identity.require(tx, name, caller.observer)
    found = tx.run(_EVENTS_OF_TYPE if query.type else _EVENTS, agent_id=agent.id, type=query.type, limit=query.limit)
    return [_event_view(event) for event in found if sees(caller.observer, at=event.created_at)]
