"""Effects as the payloads of PostgreSQL's NOTIFY, which carries them to every replica in the order of the commits."""

import json
from collections.abc import Iterable

from broker_emulator.core.database import Effects
from broker_emulator.core.effects import Close, Effect, Evict, Send, Wake, Watch
from broker_emulator.core.ids import replica_of
from relay_sdk.wire.codec import dumps

_PAYLOAD_CHARACTERS = 7900
_CARRIED: dict[str, type[Effect]] = {kind.__name__: kind for kind in (Send, Close, Wake, Watch, Evict)}
"""Alarms, nudges and notes stay with their replica. If that is lost, the others look at every workspace."""


def pack(group: Iterable[Effects], replica: int) -> list[str]:
    """`replica` is the sender's number. There is at least one payload, which marks the commit's place in the order."""
    carried = [
        (workspace_id, type(effect).__name__, *(effect[:1] if isinstance(effect, Wake) else effect))
        for workspace_id, effects in group
        for effect in effects
        if isinstance(effect, Wake | Watch | Evict)
        or (isinstance(effect, Send | Close) and _is_foreign(effect, replica))
    ]
    text = dumps(carried).decode()
    text = text if text.isascii() else json.dumps(json.loads(text))  # so that characters are bytes
    starts = range(0, len(text), _PAYLOAD_CHARACTERS)
    # The count also keeps PostgreSQL from folding two equal parts into one.
    return [f"{replica} {len(starts) - n} {text[at : at + _PAYLOAD_CHARACTERS]}" for n, at in enumerate(starts, 1)]


def _is_foreign(effect: Send | Close, replica: int) -> bool:
    return effect.connection_id.isdecimal() and replica_of(effect.connection_id) != replica


class Unpacker:
    """A commit's payloads arrive together and in order."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def add(self, payload: str) -> tuple[int, list[Effects]]:
        """Gives the sender's number, and with its last payload the effects."""
        sender, left, part = payload.split(" ", 2)
        self._parts.append(part)
        if left != "0":
            return int(sender), []
        text, self._parts = "".join(self._parts), []
        return int(sender), [(id, [_CARRIED[kind](*fields)]) for id, kind, *fields in json.loads(text)]
