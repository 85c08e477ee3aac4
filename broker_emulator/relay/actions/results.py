"""`action.result`: a provider reports how an invocation ended."""

from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import invocations, recovery, releasing
from broker_emulator.relay.departures import HOSTED_RESULT_TIMEOUT, Departure, departs
from broker_emulator.relay.nodes.link import Link
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Invocation
from relay_sdk.wire.frames import ActionResult
from relay_sdk.wire.names import HANDLER_UNAVAILABLE


def accept(tx: Tx, link: Link, frame: ActionResult) -> None:
    """The first result from a provider that was given the invocation counts. Any other is dropped."""
    invocation = tx.find(Invocation, id=frame.invocation_id)
    if invocation is None or invocation.completed_at is not None:
        return
    sender = [link.node_id, link.provider_name]
    was_sent = invocation.status == "dispatched" or (invocation.kind == "shadow" and not has(tx, Trait.KEEPS_WORK))
    assigned = was_sent and sender == [invocation.node_id, invocation.provider]
    if frame.error == HANDLER_UNAVAILABLE:
        if assigned:
            _hand_back(tx, link, invocation)
        return
    changes = {}
    if not assigned:
        late = sender in invocation.earlier_attempts
        if not (late and departs(tx, Departure.LATE_RESULT, invocation_id=invocation.id)):
            return
        changes = {"node_id": link.node_id, "provider": link.provider_name, "connection_id": link.connection_id}
    elif tx.now - (invocation.dispatched_at or tx.now) > HOSTED_RESULT_TIMEOUT:
        departs(tx, Departure.SLOW_HANDLER, invocation_id=invocation.id)

    # Hosted counts an empty error as success, and the official Python provider sends one for a bare exception.
    error = frame.error or None
    if frame.error == "" and has(tx, Trait.KEEPS_WORK):
        error = "The handler failed without a message"
    if invocation.kind == "release" and error is None:
        error = releasing.conclude(tx, invocation)
    invocations.finish(tx, invocation, output=frame.output if error is None else None, error=error, **changes)
    if invocation.reserved:
        recovery.send_waiting_spawns(tx)


def _hand_back(tx: Tx, link: Link, invocation: Invocation) -> None:
    if invocation.kind == "agent":  # it has nowhere else to go
        invocations.finish(tx, invocation, error=HANDLER_UNAVAILABLE)
        return
    if provider := link.provider(tx):
        tx.update(provider, handlers_live=False)
    recovery.take_back(tx, invocation)
