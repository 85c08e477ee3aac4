"""The broker's tables."""

from broker_emulator.relay.tables.fleet import Action, Invocation, Node, Provider, Trigger, TriggerJob, TriggerSet
from broker_emulator.relay.tables.messaging import (
    Agent,
    AgentEvent,
    Channel,
    Delivery,
    Member,
    Mention,
    Message,
    Observer,
    Reaction,
    Receipt,
    Replay,
    Stream,
    Webhook,
)

__all__ = [
    "Action",
    "Agent",
    "AgentEvent",
    "Channel",
    "Delivery",
    "Invocation",
    "Member",
    "Mention",
    "Message",
    "Node",
    "Observer",
    "Provider",
    "Reaction",
    "Receipt",
    "Replay",
    "Stream",
    "Trigger",
    "TriggerJob",
    "TriggerSet",
    "Webhook",
]
