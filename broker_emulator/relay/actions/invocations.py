"""An invocation's states: made, sent, finished."""

import sqlalchemy as sa

from broker_emulator.core.clock import iso
from broker_emulator.core.effects import Send, Wake
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import Query, columns, within
from broker_emulator.core.tx import Tx
from broker_emulator.relay.deliveries import notices
from broker_emulator.relay.departures import HOSTED_RESULT_TIMEOUT
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Agent, Invocation, Provider
from relay_sdk.wire import frames
from relay_sdk.wire.codec import Json

MOST_QUEUED = 100_000

_QUEUED = Query[tuple[int]](
    sa.select(sa.func.count().label("total")).where(within(Invocation), columns(Invocation).due_at.is_not(None))
)


def ack(invocation: Invocation) -> Json:
    return {
        "invocation_id": invocation.id,
        "action_name": invocation.action_name,
        "handler_agent_id": invocation.agent_id if invocation.kind == "agent" else None,
        "handler_node_id": invocation.node_id,
        "dispatched_node_id": invocation.node_id if invocation.connection_id else None,
        "input": invocation.input,
        "status": invocation.status,
        "created_at": iso(invocation.created_at),
    }


def view(invocation: Invocation) -> Json:
    return ack(invocation) | {
        "caller_id": invocation.caller_id,
        "caller_name": invocation.caller_name,
        "output": invocation.output,
        "error": invocation.error,
        "duration_ms": invocation.duration_ms,
        "dispatched_at": iso(invocation.dispatched_at),
        "completed_at": iso(invocation.completed_at),
    }


def is_verified(tx: Tx, input: Json) -> bool:
    """A verified spawn finishes only when its worker is ready, and is never queued."""
    return input.get("verify_ready") is True and has(tx, Trait.VERIFIED_SPAWNS)


def open_on(tx: Tx, provider: Provider) -> list[Invocation]:
    """What the provider has been sent or is to be sent, oldest first."""
    return oldest_first(tx.all(Invocation, completed_at=None, node_id=provider.node_id, provider=provider.name))


def oldest_first(invocations: list[Invocation]) -> list[Invocation]:
    return sorted(invocations, key=lambda invocation: invocation.seq)


def create(
    tx: Tx,
    kind: str,
    name: str,
    input: Json,
    caller: Agent | None,
    *,
    to: Provider | None = None,
    id: str | None = None,
    **values: object,
) -> Invocation:
    """Store an invocation and send it `to` a provider. With none it is queued."""
    seq = tx.new_id()
    values = {"capability": name, **values, **(_sent_to(tx, to) if to else {"due_at": tx.now + tx.timers.queue_expiry})}
    invocation = tx.insert(
        Invocation,
        id=id or f"inv_{seq}",
        seq=seq,
        kind=kind,
        action_name=name,
        input=input,
        created_at=tx.now,
        caller_id=caller.id if caller else None,
        caller_name=caller.name if caller else None,
        **values,
    )
    if to is None:
        tx.wake_at([invocation.due_at])
    else:
        _send_frame(tx, invocation, input)
    return invocation


def send(tx: Tx, invocation: Invocation, provider: Provider, **changes: object) -> None:
    _send_frame(tx, tx.update(invocation, **_sent_to(tx, provider), **changes), invocation.input)


def _sent_to(tx: Tx, provider: Provider) -> Json:
    due_at = None if has(tx, Trait.KEEPS_WORK) else tx.now + HOSTED_RESULT_TIMEOUT
    if due_at is not None or provider.simulation:
        tx.wake_at([tx.now if provider.simulation else due_at])
    return {
        "status": "dispatched",
        "dispatched_at": tx.now,
        "due_at": due_at,
        "node_id": provider.node_id,
        "provider": provider.name,
        "connection_id": provider.connection_id,
    }


def _send_frame(tx: Tx, invocation: Invocation, input: Json) -> None:
    assert invocation.connection_id is not None
    frame = frames.action_invoke(invocation.id, invocation.capability, input)
    if invocation.kind == "agent":
        frame |= {"agent_id": invocation.agent_id, "agent_name": tx.get(Agent, id=invocation.agent_id).name}
    tx.emit(Send(invocation.connection_id, frame))


def admit(tx: Tx, invocation: Invocation) -> None:
    """A call made over HTTP is refused if the queue is full, and is otherwise announced."""
    if invocation.status == "pending":
        queued = tx.workspace.queued + 1
        if queued > MOST_QUEUED and (queued := tx.run(_QUEUED)[0][0]) > MOST_QUEUED:
            raise Refusal(429, "queue_full", f"{MOST_QUEUED:,} invocations are already waiting for a node")
        tx.update(tx.workspace, queued=queued)
    _announce(tx, invocation)


def _announce(tx: Tx, invocation: Invocation) -> None:
    """Tell the stream of a call made over HTTP. The TypeScript SDK's schema wants strings where hosted has nulls."""
    data = {
        "invocation_id": invocation.id,
        "action_name": invocation.action_name,
        "caller_name": invocation.caller_name or "",
        "handler_agent_id": invocation.agent_id if invocation.kind == "agent" else "",
        "handler_node_id": invocation.node_id,
    }
    publish(tx, Event("action.invoked", data, invocation.caller_id))


def finish(
    tx: Tx, invocation: Invocation, *, output: object = None, error: str | None = None, **changes: object
) -> Invocation:
    status = "completed" if error is None else "failed"
    if invocation.due_at is not None:  # otherwise leave that index alone
        changes["due_at"] = None
    invocation = tx.update(invocation, status=status, output=output, error=error, completed_at=tx.now, **changes)
    tx.emit(Wake(invocation.id, view(invocation)))

    data = {"invocation_id": invocation.id, "action_name": invocation.action_name, "status": status, "error": error}
    if invocation.caller_id is not None:
        caller = tx.find(Agent, id=invocation.caller_id)
        notices.notify(tx, caller, f"action.{status}", invocation.id, data | {"output": output})
    # On the stream, the TypeScript SDK's schema takes only an object or null.
    on_stream = output if output is None or isinstance(output, dict) else {"value": output}
    publish(tx, Event(f"action.{status}", data | {"output": on_stream}, invocation.caller_id))
    return invocation
