"""Where the emulator keeps work that the hosted engine would lose or repeat. Each time, the journal says so."""

from enum import Enum

from broker_emulator.core.tx import Tx
from broker_emulator.relay.profiles import Trait, has

HOSTED_TRIGGER_WINDOW = 5
HOSTED_RESULT_TIMEOUT = 30


class Departure(Enum):
    TRIGGER_WINDOW = "Hosted would have dropped this match: the trigger fired less than 5 s before."
    TRIGGER_LIVE_NODE = "Hosted would have tried only the oldest node with this action, and that one is down."
    TRIGGER_QUEUED = "Hosted would have dropped this firing: no node with the action can take work. Here it waits."
    SLOW_HANDLER = "Hosted would have sent this invocation again: its handler took more than 30 s."
    LATE_RESULT = "Hosted would have dropped this result: the invocation had been taken from its provider."
    RECONNECT_GRACE = "Hosted would not have held this provider's open invocations for its return."
    NODE_INVOKE_KEY = "Hosted would have run this again: it ignores Idempotency-Key on the node-addressed route."
    TAGS_KEPT = "Hosted would have wiped another provider's tags with this provider's empty list."
    SPAWN_IN_FLIGHT = "Hosted would have placed this spawn again: an inventory crossed with it."
    SEQUENCE_FILLED = "Hosted would have left a gap in this agent's deliveries, which stalls the official broker."


def departs(tx: Tx, departure: Departure, **fields: object) -> bool:
    """Whether to keep the work, which the journal is then told. An `engine-*` profile does as hosted does."""
    if keeps := has(tx, Trait.KEEPS_WORK):
        tx.note("departure", code=departure.name.lower(), note=departure.value, **fields)
    return keeps
