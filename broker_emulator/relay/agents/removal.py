"""Deleting an agent."""

from broker_emulator.core import tokens
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import invocations
from broker_emulator.relay.agents import hosting
from broker_emulator.relay.deliveries import mailbox
from broker_emulator.relay.nodes import providers, roster
from broker_emulator.relay.tables import Action, Agent, AgentEvent, Delivery, Invocation, Member, Node


def delete(tx: Tx, agent: Agent) -> None:
    """Free its name, end its token, and drop its memberships and mailbox. Its messages keep their author."""
    mailbox.settle(tx, mailbox.open_deliveries(tx, agent), "dead_lettered", error="agent deleted", retryable=False)
    for invocation in tx.all(Invocation, completed_at=None, kind="agent", agent_id=agent.id):
        invocations.finish(tx, invocation, error="action_deleted")
    if agent.status != "offline":
        hosting.count_slot(tx, agent, -1)
    tx.delete(Agent, id=agent.id)
    for model in (Member, Delivery, AgentEvent, Action):
        tx.delete(model, agent_id=agent.id)
    tokens.revoke(tx, Kind.AGENT, agent.id)
    if direct := tx.find(Node, id=roster.direct_id(agent.id)):
        providers.delete_node(tx, direct)
