"""Invoking an action, and reading or completing an invocation."""

from collections.abc import Callable
from typing import Any

from broker_emulator.core.api import REPLAYED, Answer, Body, Hold, Params, Routes, WaitMs, idempotency_key
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.http import Headers
from broker_emulator.core.tx import Tx
from broker_emulator.relay import idempotency
from broker_emulator.relay.actions import catalogue, invocations, placement, releasing, spawning
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.deliveries import notices
from broker_emulator.relay.departures import Departure, departs
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.nodes.link import DEFAULT_PROVIDER
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Action, Agent, Invocation
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import HANDLER_UNAVAILABLE

routes = Routes()


class Invoke(Body):
    input: Json | None = None


class Complete(Body):
    output: Any = None
    error: str | None = None
    duration_ms: float | None = None


class Wait(Params):
    wait_ms: WaitMs = 0


@routes.post("/v1/nodes/{node}/actions/{name}/invoke", who="WA", status=201)
def invoke_on_node(
    tx: Tx, node: str, name: str, body: Invoke, query: Wait, agent: Agent, headers: Headers
) -> Answer | Hold:
    input = body.input or {}

    def start(id: str | None) -> Invocation:
        target = roster.require(tx, node)
        if action := tx.find(Action, name=name, node_id=target.id):
            return _call(tx, action, input, agent, id, queue=action.queue)
        if name == "spawn" or name.startswith("spawn:"):
            return spawning.spawn(tx, input, agent, id=id, node=target, capability=None if name == "spawn" else name)
        if name == "release":
            return releasing.release(tx, input, agent, id=id, node=target)
        raise Refusal(404, "action_not_found", f"The node {node!r} has no action {name[:200]!r}")

    key = idempotency_key(headers) if has(tx, Trait.KEEPS_WORK) else None
    invocation, replayed = _once(tx, key, (agent.id, name), input, start)
    if replayed:
        departs(tx, Departure.NODE_INVOKE_KEY, invocation_id=invocation.id)
    return _answer(tx, invocation, query, invocations.ack, replayed)


@routes.post("/v1/actions/{name}/invoke", who="WA", status=201)
def invoke(tx: Tx, name: str, body: Invoke, query: Wait, agent: Agent, headers: Headers) -> Answer | Hold:
    input = body.input or {}

    def start(id: str | None) -> Invocation:
        action = catalogue.holder(tx, name)
        if name == "spawn" and (action is None or (action.node_id and spawning.first_text(input, "target_node"))):
            return spawning.spawn(tx, input, agent, id=id)
        if action is not None:
            return _call(tx, action, input, agent, id, queue=action.queue or action.provider == DEFAULT_PROVIDER)
        if name == "release":
            return releasing.release(tx, input, agent, id=id)
        refusal = not_found("action", name)
        if tx.find(Action, name=name):
            refusal.message = f"{name!r} is not global. Invoke it at POST /v1/nodes/{{node}}/actions/{{name}}/invoke."
        raise refusal

    key = idempotency_key(headers) if has(tx, Trait.INVOKE_KEYS) else None
    invocation, replayed = _once(tx, key, (agent.id, name), input, start)
    return _answer(tx, invocation, query, invocations.ack, replayed)


def _once(
    tx: Tx, key: str | None, scope: tuple[str, ...], input: Json, start: Callable[[str | None], Invocation]
) -> tuple[Invocation, bool]:
    """Start an invocation, unless the request's idempotency key already has. Says whether it had."""
    id = None if key is None else f"inv_idem_{idempotency.fingerprint(tx.workspace_id, key, *scope)}"
    if id is not None and (earlier := tx.find(Invocation, id=id)):
        if idempotency.fingerprint(earlier.input) != idempotency.fingerprint(input):
            raise idempotency.key_reused()
        return earlier, True
    invocation = start(id)
    if invocation.completed_at is None:
        invocations.admit(tx, invocation)
    return invocation, False


def _call(tx: Tx, action: Action, input: Json, caller: Agent, id: str | None, *, queue: bool) -> Invocation:
    if not catalogue.allows(action, caller):
        message = f"{action.name!r} is not available to {caller.name!r}"
        data = {"action_name": action.name, "caller_name": caller.name, "error": message}
        publish(tx, Event("action.denied", data, caller.id))
        notices.notify(tx, caller, "action.denied", tx.new_id(), data)
        raise Refusal(403, "action_denied", message, keep_changes=True)
    provider = placement.provider_of(tx, action)
    if action.agent_id is not None:
        if provider is None and has(tx, Trait.DEAD_HANDLER_REFUSED):
            raise Refusal(503, HANDLER_UNAVAILABLE, f"The agent that handles {action.name!r} is not connected")
        return invocations.create(tx, "agent", action.name, input, caller, to=provider, id=id, agent_id=action.agent_id)
    handler: Json = {"node_id": action.node_id, "provider": action.provider}
    if provider is None and not queue:
        # On record, as on hosted, but not under the key: nothing ran, so the same request may be tried again.
        refused = invocations.create(tx, "action", action.name, input, caller, **handler)
        invocations.finish(tx, refused, error=HANDLER_UNAVAILABLE)
        message = f"The provider {action.provider!r}, which handles {action.name!r}, is offline or takes no work"
        raise Refusal(503, HANDLER_UNAVAILABLE, message, keep_changes=True)
    return invocations.create(tx, "action", action.name, input, caller, to=provider, id=id, **handler)


def _answer(
    tx: Tx, invocation: Invocation, query: Wait, view: Callable[[Invocation], Json], replayed: bool = False
) -> Answer | Hold:
    headers = (REPLAYED,) if replayed else ()
    if not (query.wait_ms and has(tx, Trait.EXTENSIONS)):
        return Answer(view(invocation), headers=headers)
    if invocation.completed_at is not None:
        return Answer(invocations.view(invocation), headers=headers)
    id = invocation.id
    return Hold(
        id,
        query.wait_ms,
        lambda tx: invocations.view(tx.get(Invocation, id=id)),
        headers,
        lambda: invocations.view(invocation),
    )


@routes.get("/v1/actions/{name}/invocations/{id}", who="WAN")
def read(tx: Tx, name: str, id: str, query: Wait, caller: Caller) -> Answer | Hold:
    """A node may read only the spawns that it was given."""
    if caller.node is not None and not has(tx, Trait.VERIFIED_SPAWNS):
        raise Refusal(401, "node_token_forbidden", "This route takes a workspace key or an agent token")
    invocation = tx.find(Invocation, id=id, action_name=name)
    if invocation is None or (caller.node is not None and (name, invocation.node_id) != ("spawn", caller.node.id)):
        raise not_found("invocation", id)
    return _answer(tx, invocation, query, invocations.view)


@routes.post("/v1/actions/{name}/invocations/{id}/complete", who="WA")
def complete(tx: Tx, name: str, id: str, body: Complete, caller: Caller) -> Json:
    invocation = tx.find(Invocation, id=id, action_name=name)
    if invocation is not None and invocation.kind != "agent":
        raise Refusal(403, "node_owned_invocation", "A node's invocation is completed on its socket")
    if invocation is not None and caller.agent is not None and caller.agent.id != invocation.agent_id:
        raise Refusal(403, "forbidden", "Only the agent that handles the action may complete it")
    if invocation is None or invocation.completed_at is not None:
        raise Refusal(404, "invocation_not_found", f"No open invocation {id[:200]!r} of {name[:200]!r}")
    finished = invocations.finish(
        tx, invocation, output=body.output, error=body.error or None, duration_ms=body.duration_ms
    )
    return {key: value for key, value in invocations.view(finished).items() if key != "caller_id"}
