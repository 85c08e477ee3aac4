"""Read state: receipts, each member's cursor, and the acknowledgements that move them."""

from broker_emulator.core.tx import Tx
from broker_emulator.relay.channels import membership
from broker_emulator.relay.deliveries import mailbox
from broker_emulator.relay.tables import Agent, Delivery, Member, Message, Receipt


def mark_read(tx: Tx, agent: Agent, message: Message) -> Receipt:
    """Repeatable: the first time stands, and the cursor only moves forward."""
    receipt = tx.find(Receipt, message_id=message.id, agent_id=agent.id)
    if receipt is None:
        receipt = tx.insert(Receipt, message_id=message.id, agent_id=agent.id, agent_name=agent.name, read_at=tx.now)
        tx.update(message, read_by_count=message.read_by_count + 1)
    member = tx.find(Member, channel_id=message.channel_id, agent_id=agent.id)
    if member is not None and message.id > (member.last_read_id or ""):
        passed = membership.count_by_others(tx, message.channel_id, agent.id, member.last_read_id, message.id)
        tx.update(member, last_read_id=message.id, last_read_at=tx.now, unread=member.unread - passed)
    return receipt


def acknowledge(tx: Tx, agent: Agent, deliveries: list[Delivery]) -> list[Delivery]:
    for delivery in deliveries:
        mark_read(tx, agent, tx.get(Message, id=delivery.message_id))
    return mailbox.settle(tx, deliveries, "acked")


def acknowledge_up_to(tx: Tx, agent: Agent, seq: int) -> None:
    """A socket's cumulative acknowledgement. It cannot reach past what was sent."""
    seq = min(seq, agent.last_seq)
    if seq > agent.ack_seq:
        acknowledge(tx, agent, mailbox.open_deliveries(tx, agent, up_to_seq=seq))
        tx.update(agent, ack_seq=seq)
