"""Making and finding agents."""

from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.tx import Tx
from broker_emulator.relay.channels import membership
from broker_emulator.relay.nodes import roster
from broker_emulator.relay.stream.visibility import sees
from broker_emulator.relay.tables import Agent, Node, Observer
from relay_sdk.wire.names import GENERAL


def require(tx: Tx, name: str, observer: Observer | None = None) -> Agent:
    agent = tx.find(Agent, name=name)
    if agent is None or not sees(observer, agent_id=agent.id):
        raise not_found("agent", name)
    return agent


def require_free(tx: Tx, name: str) -> None:
    if tx.find(Agent, name=name):
        raise Refusal(409, "agent_already_exists", f"An agent is already named {name!r}")


def create(tx: Tx, name: str, *, general: bool, node: Node | None = None, **values: object) -> Agent:
    """Without a `node` to host it, the agent gets a direct node of its own."""
    require_free(tx, name)
    id = tx.new_id()
    node = node or roster.direct_node(tx, id, name)
    times = {"created_at": tx.now, "last_seen": tx.now, "bound_at": tx.now}
    agent = tx.insert(Agent, id=id, name=name, node_id=node.id, binding_id=f"anb_{id}", **times, **values)
    tx.wake_at([tx.now + tx.timers.agent_idle])
    if general:
        membership.add(tx, membership.require(tx, GENERAL), agent)
    return agent
