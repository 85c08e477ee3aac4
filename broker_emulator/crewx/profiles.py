"""How the server's generations differ."""

from collections.abc import Callable
from dataclasses import dataclass

from broker_emulator.core.errors import Refusal
from broker_emulator.core.tx import Tx


@dataclass(frozen=True)
class Profile:
    takes_health: bool
    sends_scope: bool
    holds_claims: bool
    refuse_outcome: Callable[[], Refusal] | None


def _bare_405() -> Refusal:
    refusal = Refusal(405, "method_not_allowed", "This generation has no durable outcomes")
    refusal.raw_body = b""
    return refusal


def _unsupported() -> Refusal:
    return Refusal(404, "endpoint_unsupported", "This generation has no durable outcomes")


PROFILES = {
    "current": Profile(takes_health=True, sends_scope=True, holds_claims=True, refuse_outcome=None),
    "previous": Profile(takes_health=False, sends_scope=False, holds_claims=False, refuse_outcome=_bare_405),
    "previous-structured": Profile(
        takes_health=False, sends_scope=False, holds_claims=False, refuse_outcome=_unsupported
    ),
}


def profile_of(tx: Tx) -> Profile:
    return PROFILES[tx.workspace.crewx_profile]
