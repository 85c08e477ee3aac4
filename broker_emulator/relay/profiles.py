"""How the broker's generations differ. Versions are the hosted engine's, from upstream's changelog and source."""

from enum import Enum

from broker_emulator.core.tx import Tx

Version = tuple[int, ...]

COMPATIBLE = "compatible"
_NEVER: Version = (9999,)


class Trait(Enum):
    """The engine that brought it, whether `compatible` has it, and what it is."""

    KEEPS_WORK = _NEVER, True, "Keeps the work that hosted loses or repeats"
    EXTENSIONS = _NEVER, True, "Offers the extensions"
    ANSWERS_EVERY_ID = _NEVER, True, "Answers each frame that has an `id`, an invalid one too, under that id"
    DELIVERY_CURSOR = (6, 0, 3), True, "Honours `relay:delivery-cursor-v1`"
    LIFECYCLE_EVENTS = (6, 2), True, "Sends `agent.exited` and `node.status.*`"
    ACTION_REFRESH = (6, 2), True, "Lets an action be registered again, where the answer was 500"
    DEAD_HANDLER_REFUSED = (6, 2), True, "Refuses a call to an agent that is not connected, which stayed pending"
    OPTIONAL_LOAD = (7, 0), True, "Takes `load_reported`, and a heartbeat with no `load`"
    NULL_LOAD = (7, 0), False, "Gives a node's `load` as null unless each provider reports it"
    ZERO_IS_UNLIMITED = (7, 0), True, "Has no `max_agents` for a node if any provider says 0, where it took the sum"
    REPO_KEYS = (8, 1), True, "Takes `repo_keys`"
    CREATE_ONLY_AGENTS = (8, 2), True, "Refuses `agent.register` for a name in use, which took that agent over"
    INVOKE_KEYS = (8, 2, 2), True, "Honours `Idempotency-Key` on the plain invoke"
    PARTIAL_INVENTORY = (8, 2, 2), True, "Accepts the good entries of an inventory that has a bad one"
    SPAWN_GUARDS = (8, 5), True, "Needs a spawn's `name`, and honours `expected_token_hash` on a release"
    VERIFIED_SPAWNS = (8, 7), True, "Lets a node read its spawns, and applies the `verify_ready` rules"
    JOIN_FLAG = (8, 7), True, "Takes `auto_join_general` in `agent.register`, and answers `agent.deregister`"
    ROSTER_CONTRACT = (8, 9), True, "Has `registration_contract`, `active_agents_stale`, and `status` and `history`"
    TOKEN_PROOF = (9, 0), False, "Needs a node's current token to enroll it again"
    NODE_DELETE = (12, 1), True, "Has `DELETE /v1/nodes/{name}`"
    INVENTORY_SPARES_ACTIONS = (12, 6, 2), True, "Leaves running actions alone on an inventory, which placed them again"

    def __init__(self, since: Version, compatible: bool, description: str) -> None:
        self.since = since
        self.compatible = compatible
        self.description = description


def _engine(*version: int) -> frozenset[str]:
    return frozenset(trait.name for trait in Trait if trait.since <= version)


PROFILES = {
    COMPATIBLE: frozenset(trait.name for trait in Trait if trait.compatible),
    "engine-6.0": _engine(6, 0, 2),
    "engine-8.6": _engine(8, 6),
    "engine-12": _engine(12, 6, 2),
}


def has(tx: Tx, trait: Trait) -> bool:
    return trait._name_ in PROFILES[tx.workspace.relay_profile]  # hashing a member would cost more than this
