"""Each agent's durable, ordered deliveries: queued, sent, replayed and settled."""

import math
from collections.abc import Iterable
from itertools import groupby

import sqlalchemy as sa

from broker_emulator.core.effects import Send, Wake
from broker_emulator.core.sql import Query, columns, earliest, select, table_of, within
from broker_emulator.core.tx import Tx
from broker_emulator.relay.deliveries import notices
from broker_emulator.relay.departures import Departure, departs
from broker_emulator.relay.messages import views
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Agent, Channel, Delivery, Member, Message
from relay_sdk.wire import frames
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import mentions

CAPACITY = 1000
"""A recipient with this many open deliveries is skipped."""

_agent, _member, _delivery = columns(Agent), columns(Member), columns(Delivery)
_is_open = _delivery.settled_at.is_(None)
OPEN = select(Delivery, "agent_id", _is_open, _delivery.seq <= sa.bindparam("seq"), order_by=_delivery.seq, limit=True)
_NEWEST = select(Delivery, "agent_id", order_by=_delivery.message_id.desc(), limit=True)
_DUE = select(Agent, _agent.mailbox_due_at <= sa.bindparam("now"))
_NEXT_DUE = earliest(Agent, "mailbox_due_at")
_MEMBERS = Query(
    table_of(Agent)
    .select()
    .where(within(Member, "channel_id"), within(Agent), _agent.id == _member.agent_id)
    .order_by(_member.agent_id),
    Agent,
)


def delivery_id(message_id: str, agent_id: str) -> str:
    return f"del_{message_id}_{agent_id}"


def reference(delivery: Delivery) -> Json:
    return {"delivery_id": delivery_id(delivery.message_id, delivery.agent_id), "message_id": delivery.message_id}


def wake_key(agent: Agent) -> str:
    return f"mailbox {agent.id}"


def open_deliveries(tx: Tx, agent: Agent, *, up_to_seq: int | None = None, limit: int = CAPACITY * 2) -> list[Delivery]:
    return tx.run(OPEN, agent_id=agent.id, seq=agent.last_seq if up_to_seq is None else up_to_seq, limit=limit)


def enqueue(tx: Tx, channel: Channel, message: Message) -> None:
    """Make a delivery for each member but the sender. One who muted the channel gets it only if mentioned."""
    mentioned = set(mentions(message.text))
    muted = {member.agent_id for member in tx.all(Member, channel_id=channel.id, muted=True)}
    usual_reason = "thread-reply" if message.thread_id else "dm" if channel.dm_type else "message"
    expires_at = math.ceil(tx.now + tx.timers.delivery_expiry)  # whole seconds, so that expiries share a sweep
    payload = None
    accepted = []
    for agent in tx.run(_MEMBERS, channel_id=channel.id):
        if agent.id == message.agent_id or (agent.id in muted and agent.name not in mentioned):
            continue
        if agent.open_deliveries >= CAPACITY:
            data = {"delivery_id": None, "message_id": message.id, "error": f"mailbox of {agent.name} is full"}
            accepted.append(Event("delivery.failed", data | {"retryable": False}, agent.id))
            notices.update_context(tx, tx.all(Agent, id=message.agent_id), "agent", *accepted[-1][:2])
            continue
        sent = agent.connection_id is not None
        delivery = tx.insert(
            Delivery,
            agent_id=agent.id,
            message_id=message.id,
            seq=agent.last_seq + 1,
            channel_id=channel.id,
            status="delivered" if sent else "queued",
            mode=message.mode,
            reason="mention" if agent.name in mentioned and not channel.dm_type else usual_reason,
            created_at=tx.now,
            expires_at=expires_at,
            delivered_at=tx.now if sent else None,
            attempts=int(sent),
        )
        due_at = min(agent.mailbox_due_at or expires_at, expires_at)
        tx.update(agent, last_seq=delivery.seq, open_deliveries=agent.open_deliveries + 1, mailbox_due_at=due_at)
        data = reference(delivery) | {"channel_id": channel.id, "reason": delivery.reason}
        accepted.append(Event("delivery.accepted", data, agent.id))
        tx.emit(Wake(wake_key(agent)))
        if sent:
            payload = payload or views.event_of(tx, channel, message)
            _send(tx, agent, delivery, *payload)
    if accepted:
        tx.wake_at([expires_at])
        publish(tx, *accepted, channel=channel)


def replay(tx: Tx, agent: Agent, *, contiguous: bool) -> None:
    """Send what is open, in order.

    The official broker waits for ever at a gap in `seq`. With `contiguous`, a delivery that was settled another way
    goes out as a notice of that, which the broker acknowledges without showing it.
    """
    if contiguous:
        deliveries = tx.run(_NEWEST, agent_id=agent.id, limit=agent.last_seq - agent.ack_seq)[::-1]
    else:
        deliveries = open_deliveries(tx, agent)
    for delivery in deliveries:
        if delivery.settled_at is None:
            tx.update(delivery, status="delivered", delivered_at=tx.now, attempts=delivery.attempts + 1)
            message = tx.get(Message, id=delivery.message_id)
            _send(tx, agent, delivery, *views.event_of(tx, tx.get(Channel, id=message.channel_id), message))
        else:
            event = "delivery.delivered" if delivery.status == "acked" else "delivery.failed"
            _send(tx, agent, delivery, event, reference(delivery))
    if any(delivery.settled_at is not None for delivery in deliveries):
        departs(tx, Departure.SEQUENCE_FILLED, agent=agent.name)


def skip_settled(tx: Tx, agent: Agent) -> Agent:
    """Move the cursor up to the first open delivery. Only safe when its new host is about to be told the cursor."""
    first = open_deliveries(tx, agent, limit=1)
    return tx.update(agent, ack_seq=max(agent.ack_seq, first[0].seq - 1 if first else agent.last_seq))


def settle(tx: Tx, deliveries: Iterable[Delivery], status: str, **details: object) -> list[Delivery]:
    """Close deliveries of one agent as `acked`, `failed` or `dead_lettered`."""
    settled, closed = [], 0
    for delivery in deliveries:
        closed += delivery.settled_at is None
        settled.append(tx.update(delivery, status=status, settled_at=tx.now, updated_at=tx.now, **details))
    if settled:
        agent = count_open(tx, settled[0].agent_id, -closed)
        event = "delivery.delivered" if status == "acked" else "delivery.failed"
        announce(tx, agent, settled, event, details)
    return settled


def count_open(tx: Tx, agent_id: str, change: int) -> Agent:
    agent = tx.get(Agent, id=agent_id)
    return tx.update(agent, open_deliveries=agent.open_deliveries + change)


def announce(tx: Tx, agent: Agent, deliveries: list[Delivery], event: str, details: Json) -> None:
    for channel_id, run in groupby(deliveries, key=lambda delivery: delivery.channel_id):
        events = [Event(event, reference(delivery) | details, agent.id) for delivery in run]
        publish(tx, *events, channel=tx.get(Channel, id=channel_id))
        for each in events:
            notices.update_context(tx, [agent], "agent", event, each.data)


def sweep(tx: Tx) -> None:
    for agent in tx.run(_DUE, now=tx.now):
        waiting = open_deliveries(tx, agent)
        expired = [delivery for delivery in waiting if delivery.expires_at <= tx.now]
        settle(tx, expired, "dead_lettered", error="expired", retryable=False)
        tx.update(agent, mailbox_due_at=min((d.expires_at for d in waiting if d.expires_at > tx.now), default=None))
    tx.wake_at(tx.run(_NEXT_DUE)[0])


def _send(tx: Tx, agent: Agent, delivery: Delivery, event: str, data: Json) -> None:
    assert agent.connection_id is not None
    frame = frames.deliver(
        delivery_id=delivery_id(delivery.message_id, agent.id),
        agent_id=agent.id,
        agent=agent.name,
        msg_id=delivery.message_id,
        seq=delivery.seq,
        mode=delivery.mode,
        event=event,
        data=data,
    )
    tx.emit(Send(agent.connection_id, frame))
