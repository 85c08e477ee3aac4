"""The actions on offer, and invoking one."""

from typing import NamedTuple

from broker_emulator.core.api import Answer, Params
from broker_emulator.core.errors import not_found
from broker_emulator.core.sql import columns
from broker_emulator.core.tx import Tx
from broker_emulator.dashboard import schema_form
from broker_emulator.dashboard.author import author
from broker_emulator.dashboard.declaring import Done, Fields, Search, Views, paged, searching
from broker_emulator.dashboard.rendering import to
from broker_emulator.dashboard.views import nodes
from broker_emulator.relay.actions import catalogue, placement, routes
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.tables import Action, Agent, Invocation, Node
from relay_sdk.wire.codec import Json

views = Views()

_ACTIONS = searching(Action, order_by=(columns(Action).name, columns(Action).node_id))
_SPAWN = {
    "properties": {
        "name": {"type": "string", "description": "The worker's name."},
        "task": {"type": "string", "description": "Its first message."},
        "channels": {"type": "array", "description": "The channels that it joins."},
        "model": {"type": "string"},
    },
    "required": ["name"],
}
"""For spawn capacity that publishes no schema, as an official broker's does not."""


class Target(Params):
    action: str
    node: str | None = None
    like: str = ""
    """An invocation whose input fills the form."""


class Offer(NamedTuple):
    name: str
    node: str | None
    agent: str | None
    state: str
    description: object
    schema: object


def _offer(tx: Tx, name: str, node: Node | None) -> Offer:
    action = tx.find(Action, name=name, node_id=node.id) if node else catalogue.holder(tx, name)
    if action is not None and action.agent_id is not None:
        state = "ready" if placement.provider_of(tx, action) else "offline"
        agent = tx.get(Agent, id=action.agent_id).name
        return Offer(name, None, agent, state, action.description, action.input_schema)
    if node := node or (tx.find(Node, id=action.node_id) if action else None):
        for offered in nodes.capabilities(node, roster.providers_of(tx, node.id)):
            if offered.name == name and offered.can_be_invoked:
                description, schema = offered.metadata.get("description"), offered.metadata.get("input_schema")
                if action is not None and action.registered:
                    description, schema = action.description or description, action.input_schema or schema
                schema = schema or (_SPAWN if name.startswith("spawn") else None)
                return Offer(name, node.name, None, offered.state, description, schema)
    if action is None:
        raise not_found("action", name)
    return Offer(name, node.name if node else None, None, "offline", action.description, action.input_schema)


def _chosen(tx: Tx, target: Target) -> Offer:
    return _offer(tx, target.action, roster.require(tx, target.node) if target.node else None)


@views.page("actions")
def actions(tx: Tx, query: Search) -> Json:
    found, more = paged(tx.run(_ACTIONS, **query.window()))
    handlers = [(action, tx.get(Node, id=action.node_id) if action.node_id else None) for action in found]
    return {"offers": [(action.id, _offer(tx, action.name, node)) for action, node in handlers], "more": more}


@views.page("invoke")
def invoke_page(tx: Tx, query: Target) -> Json:
    offer, earlier = _chosen(tx, query), tx.find(Invocation, id=query.like)
    controls, input = schema_form.controls(offer.schema), earlier.input if earlier else {}
    fits = bool(controls) and input.keys() <= {control.name for control in controls}
    return {"offer": offer, "controls": controls, "input": input, "fits": fits}


@views.form("invoke")
def invoke(tx: Tx, fields: Fields) -> Done:
    target = Target.model_validate(fields)
    if "as_json" in fields:
        input = schema_form.parse("The input", fields.get("json", "{}"), "object")
    else:
        input = schema_form.read(_chosen(tx, target).schema, fields)
    request = (target.action, routes.Invoke.model_validate({"input": input}), routes.Wait(), author(tx))
    answer = routes.invoke_on_node(tx, target.node, *request, {}) if target.node else routes.invoke(tx, *request, {})
    assert isinstance(answer, Answer)
    assert isinstance(answer.data, dict)
    return Done(go=to("invocation", id=answer.data["invocation_id"]))
