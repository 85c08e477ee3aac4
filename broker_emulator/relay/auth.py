"""Who is calling, and whether a route lets them in."""

from dataclasses import dataclass

from broker_emulator.core import tokens
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.agents import presence
from broker_emulator.relay.tables import Agent, Node, Observer

LETTERS = {"W": Kind.WORKSPACE, "A": Kind.AGENT, "N": Kind.NODE, "O": Kind.OBSERVER}
"""How a route names the kinds of token that it takes."""

_NOUNS = {"W": "a workspace key", "A": "an agent token", "N": "a node token", "O": "an observer token"}
_LETTER_OF = {kind.value: letter for letter, kind in LETTERS.items()}
_UNKNOWN = {"A": "agent_token_invalid", "N": "node_token_invalid"}
_FORBIDDEN = {"N": "node_token_forbidden", "O": "observer_token_forbidden"}


@dataclass(slots=True)
class Caller:
    """At most one of these is set. With none, the caller holds the workspace key."""

    agent: Agent | None = None
    node: Node | None = None
    observer: Observer | None = None

    @property
    def names(self) -> tuple[str, ...]:
        who = self.agent or self.node or self.observer
        return (who.name, who.id) if who else ("workspace key",)

    def require_agent(self) -> Agent:
        if self.agent is None:
            message = "This needs an agent token: a workspace key has no identity. Register one at POST /v1/agents."
            raise Refusal(403, "agent_token_required", message)
        return self.agent


def authenticate(tx: Tx, token: str | None, who: str, scope: str | None = None) -> Caller:
    """Enter the token's workspace, if its kind is among the letters in `who`."""
    letter = _LETTER_OF.get((token or "")[:8])
    if token is None or letter is None:
        raise Refusal(401, "unauthorized", f"Send {_wanted(who)} as 'Authorization: Bearer <token>'")
    found = tokens.enter_with(tx, token)
    if found is None:
        message = f"That is not {_NOUNS[letter]} that this emulator knows. It may be revoked, or from another database."
        raise Refusal(401, _UNKNOWN.get(letter, "unauthorized"), message)
    if letter not in who:
        message = f"This route takes {_wanted(who)}, not {_NOUNS[letter]}"
        raise Refusal(401, _FORBIDDEN.get(letter, "unauthorized"), message)
    if letter == "A":
        return Caller(agent=presence.touch(tx, tx.get(Agent, id=found.subject_id)))
    if letter == "N":
        return Caller(node=tx.get(Node, id=found.subject_id))
    if letter == "O":
        return Caller(observer=_observer(tx, found.subject_id, scope))
    return Caller()


def _wanted(who: str) -> str:
    return " or ".join(_NOUNS[letter] for letter in who)


def _observer(tx: Tx, observer_id: str, scope: str | None) -> Observer:
    observer = tx.get(Observer, id=observer_id)
    if observer.expires_at is not None and observer.expires_at <= tx.now:
        raise Refusal(401, "unauthorized", "This observer token has expired")
    if scope is not None and f"{scope}:read" not in observer.scopes:
        raise Refusal(403, "insufficient_scope", f"This observer token lacks the scope {scope}:read")
    if observer.last_used_at is None or tx.now - observer.last_used_at >= 30:
        return tx.update(observer, last_used_at=tx.now)
    return observer
