"""Effects as the payloads of PostgreSQL's NOTIFY, which carries them to every replica in the order of the commits."""

import json
from collections.abc import Iterable

from broker_emulator.core.database import Effects
from broker_emulator.core.effects import Close, Effect, Evict, Send, Wake, Watch
from broker_emulator.core.ids import replica_of
from relay_sdk.wire.codec import dumps

_PAYLOAD_CHARACTERS = 7900
_MOST_BYTES = 32 * 1024 * 1024
"""Past this in one commit, a socket is closed in place of its frame. It gets what it lacks when it reconnects."""
_CARRIED: dict[str, type[Effect]] = {kind.__name__: kind for kind in (Send, Close, Wake, Watch, Evict)}
"""Alarms, nudges and notes stay with their replica. If that is lost, the others look at every workspace."""


def pack(group: Iterable[Effects], replica: int) -> str:
    """A payload on each line. `replica` is the sender's number.

    There is at least one payload, which marks the commit's place in the order.
    """
    carried, size = [], 0
    for workspace_id, effects in group:
        for effect in effects:
            if isinstance(effect, Send | Close) and not _is_foreign(effect, replica):
                continue
            if isinstance(effect, Send) and size > _MOST_BYTES:
                effect = Close(effect.connection_id, 1013, "too much to send at once")
            if type(effect).__name__ in _CARRIED:
                fields = effect[:1] if isinstance(effect, Wake) else effect  # the waiter reads its answer itself
                carried.append(dumps((workspace_id, type(effect).__name__, *fields)))
                size += len(carried[-1])
    text = f"[{b','.join(carried).decode()}]"
    text = text if text.isascii() else json.dumps(json.loads(text))  # so that characters are bytes
    starts = range(0, len(text), _PAYLOAD_CHARACTERS)
    # The count also keeps PostgreSQL from folding two equal parts into one.
    parts = (f"{replica} {len(starts) - n} {text[at : at + _PAYLOAD_CHARACTERS]}" for n, at in enumerate(starts, 1))
    return "\n".join(parts)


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
