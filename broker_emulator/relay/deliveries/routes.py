"""An agent's own view of its mailbox, over HTTP."""

from typing import Annotated, Literal

from broker_emulator.core.api import Body, Hold, Limit, Moment, Params, Routes, WaitMs, capped
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import not_found
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tx import Tx
from broker_emulator.relay.deliveries import mailbox
from broker_emulator.relay.messages import reading, views
from broker_emulator.relay.tables import Agent, Delivery, Message, Node
from relay_sdk.wire.codec import Json

routes = Routes()

MODES = {"wait": "immediate", "steer": "next-tool-call"}
_WITH_STATUS = select(Delivery, "agent_id", "status", order_by=columns(Delivery).message_id, limit=True)


class Listing(Params):
    status: Literal["queued", "delivered", "acked", "failed", "dead_lettered"] | None = None
    limit: Annotated[Limit, capped(200)] = 100
    wait: WaitMs = 0


class Fail(Body):
    error: str | None = None
    retryable: bool | None = None


class Defer(Body):
    available_at: Moment
    reason: str | None = None


def _view(delivery: Delivery, node: Node) -> Json:
    return {
        "id": mailbox.delivery_id(delivery.message_id, delivery.agent_id),
        "message_id": delivery.message_id,
        "channel_id": delivery.channel_id,
        "agent_id": delivery.agent_id,
        "status": delivery.status,
        "seq": delivery.seq,
        "mode": MODES[delivery.mode],
        "reason": delivery.reason,
        "priority": "normal",
        "location_type": "via_node",
        "location_node_id": node.id,
        "route_node_id": node.id,
        "route_node_kind": "ws",
        "route_node_role": node.role,
        "delivery_adapter": "ws.node.v1",
        "dispatch_attempts": delivery.attempts,
        "next_attempt_at": None,
        "last_dispatch_error": None,
        "retryable": delivery.retryable,
        "error": delivery.error,
        "deadline": None,
        "available_at": iso(delivery.available_at),
        "expires_at": iso(delivery.expires_at),
        "delivered_at": iso(delivery.delivered_at),
        "acked_at": iso(delivery.settled_at) if delivery.status == "acked" else None,
        "dead_lettered_at": iso(delivery.settled_at) if delivery.status == "dead_lettered" else None,
        "created_at": iso(delivery.created_at),
        "updated_at": iso(delivery.updated_at),
    }


def _require(tx: Tx, agent: Agent, id: str) -> Delivery:
    message_id = id.removeprefix("del_").partition("_")[0]
    delivery = tx.find(Delivery, agent_id=agent.id, message_id=message_id)
    if delivery is None or id != mailbox.delivery_id(message_id, agent.id):
        raise not_found("delivery", id)
    return delivery


def _listed(tx: Tx, agent_id: str, query: Listing) -> list[Json]:
    agent = tx.find(Agent, id=agent_id)
    if agent is None:  # deleted while its request was held
        return []
    if query.status in (None, "queued", "delivered"):
        deliveries = [d for d in mailbox.open_deliveries(tx, agent) if query.status in (None, d.status)][: query.limit]
    else:
        deliveries = tx.run(_WITH_STATUS, agent_id=agent.id, status=query.status, limit=query.limit)
    node = tx.get(Node, id=agent.node_id)
    return [_view(d, node) | {"message": views.brief(tx.get(Message, id=d.message_id))} for d in deliveries]


@routes.get("/v1/deliveries", who="A")
def list_deliveries(tx: Tx, agent: Agent, query: Listing) -> list[Json] | Hold:
    listed = _listed(tx, agent.id, query)
    if listed or not query.wait:
        return listed
    return Hold(mailbox.wake_key(agent), query.wait, lambda tx: _listed(tx, agent.id, query))


@routes.post("/v1/deliveries/{id}/ack", who="A")
def acknowledge(tx: Tx, agent: Agent, id: str) -> Json:
    delivery = _require(tx, agent, id)
    if delivery.status not in ("acked", "dead_lettered"):
        (delivery,) = reading.acknowledge(tx, agent, [delivery])
    return _view(delivery, tx.get(Node, id=agent.node_id))


@routes.post("/v1/deliveries/{id}/fail", who="A")
def fail(tx: Tx, agent: Agent, id: str, body: Fail) -> Json:
    delivery = _require(tx, agent, id)
    if delivery.settled_at is None:
        (delivery,) = mailbox.settle(tx, [delivery], "failed", error=body.error, retryable=body.retryable)
    return _view(delivery, tx.get(Node, id=agent.node_id))


@routes.post("/v1/deliveries/{id}/defer", who="A")
def defer(tx: Tx, agent: Agent, id: str, body: Defer) -> Json:
    delivery = _require(tx, agent, id)
    wanted = {"status": "queued", "available_at": body.available_at, "reason": body.reason or delivery.reason}
    unchanged = all(getattr(delivery, name) == value for name, value in wanted.items())
    if delivery.status not in ("acked", "dead_lettered") and not unchanged:
        if delivery.settled_at is not None:
            due_at = min(agent.mailbox_due_at or delivery.expires_at, delivery.expires_at)
            tx.update(mailbox.count_open(tx, agent.id, 1), mailbox_due_at=due_at)
            tx.wake_at([due_at])
        delivery = tx.update(delivery, settled_at=None, updated_at=tx.now, **wanted)
        details = {"available_at": iso(body.available_at), "reason": body.reason}
        mailbox.announce(tx, agent, [delivery], "delivery.deferred", details)
    return _view(delivery, tx.get(Node, id=agent.node_id))
