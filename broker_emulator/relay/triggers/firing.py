"""What happens when a trigger matches a message. Every decision goes in the journal."""

from broker_emulator.core.tx import Tx
from broker_emulator.relay.actions import catalogue, invocations, placement
from broker_emulator.relay.departures import HOSTED_TRIGGER_WINDOW, Departure, departs
from broker_emulator.relay.messages import views
from broker_emulator.relay.profiles import Trait, has
from broker_emulator.relay.tables import Agent, Message, Trigger
from broker_emulator.relay.triggers.matcher import SEARCH_SECONDS
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import mentions

BURST_LIMIT = 100
"""The most firings of one trigger, within the burst window, by messages that handlers posted with a node token."""

REASONS = {
    "disabled": "the trigger is disabled",
    "channel": "the message is in another channel",
    "mention": "the message mentions nobody",
    "pattern": "the pattern is not in the text",
    "pattern_overrun": f"the pattern took more than {SEARCH_SECONDS} s on this text, and was cut off",
    "no_action": "nothing offers the trigger's action",
    "action_denied": "the action is not available to the message's author",
    "handler_unavailable": "the agent that handles the action is not connected",
    "window": f"it fired less than {HOSTED_TRIGGER_WINDOW} s before, and this engine drops such a match",
    "oldest_node_down": "this engine tries only the oldest node with the action, which cannot take work",
    "burst_limit": f"handlers have fired it {BURST_LIMIT} times in a few seconds, which looks like a loop",
}


def note_not_fired(tx: Tx, message_id: str, trigger_id: str, action: str, reason: str) -> None:
    about = {"message_id": message_id, "trigger_id": trigger_id, "action": action}
    tx.note("trigger", **about, fired=False, reason=reason, note=f"Did not fire: {REASONS[reason]}")


def fire(tx: Tx, trigger: Trigger, message: Message, channel_name: str, *, from_node: bool) -> None:
    if reason := _invoke(tx, trigger, message, channel_name, from_node):
        note_not_fired(tx, message.id, trigger.id, trigger.action_name, reason)


def _invoke(tx: Tx, trigger: Trigger, message: Message, channel_name: str, from_node: bool) -> str | None:
    """Returns the reason, if the action was not invoked."""
    recent = trigger.last_triggered_at is not None and tx.now - trigger.last_triggered_at < HOSTED_TRIGGER_WINDOW
    if as_hosted := not has(tx, Trait.KEEPS_WORK):
        if recent:
            return "window"
        tx.update(trigger, last_triggered_at=tx.now, updated_at=tx.now)  # a firing that fails uses the window too
    author = tx.find(Agent, id=message.agent_id)
    offered = catalogue.named(tx, trigger.action_name)
    actions = [action for action in offered if catalogue.allows(action, author)][: 1 if as_hosted else None]
    if not actions:
        return "action_denied" if offered else "no_action"
    action, provider = next(
        ((action, provider) for action in actions if (provider := placement.provider_of(tx, action))),
        (actions[-1], None),
    )
    if provider is None and action.agent_id is not None:
        return "handler_unavailable"
    if provider is None and as_hosted and not action.queue:
        return "oldest_node_down"
    if from_node and not _within_burst(tx, trigger):
        return "burst_limit"

    content = {"channel_name": channel_name, "mentions": mentions(message.text), "metadata": message.meta}
    input: Json = {"trigger_id": trigger.id, "message": views.brief(message) | content}
    del input["message"]["thread_id"]
    kind = "agent" if action.agent_id else "action"
    invocation = invocations.create(
        tx, kind, action.name, input, author, to=provider, agent_id=action.agent_id, trigger_id=trigger.id
    )
    tx.update(trigger, last_triggered_at=tx.now, updated_at=tx.now)

    about = {"message_id": message.id, "trigger_id": trigger.id, "invocation_id": invocation.id}
    tx.note("trigger", **about, action=action.name, fired=True, note="Fired")
    if recent:
        departs(tx, Departure.TRIGGER_WINDOW, **about)
    if provider is None and not actions[0].queue:
        departs(tx, Departure.TRIGGER_QUEUED, **about)
    elif provider is not None and action.id != actions[0].id:
        departs(tx, Departure.TRIGGER_LIVE_NODE, **about)
    return None


def _within_burst(tx: Tx, trigger: Trigger) -> bool:
    if tx.now - trigger.burst_started_at >= tx.timers.burst_window:
        tx.update(trigger, burst_started_at=tx.now, burst_size=1)
        return True
    return tx.update(trigger, burst_size=trigger.burst_size + 1).burst_size <= BURST_LIMIT
