"""How the templates write values."""

import json

from broker_emulator.core.clock import iso
from broker_emulator.relay.tables import Invocation
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import OWN_CAPACITY

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"))
_GIST = ("method", "path", "status", "frame", "direction", "peer", "action", "fault", "code", "note", "body")
_NO_MATCH = ("disabled", "channel", "mention", "pattern", "loop_guard", "more")
_TONES = {
    "good": ("online", "ready", "completed", "running", "succeeded", "active", "ok", "enabled", "fired"),
    "busy": ("dispatched", "starting", "stopping", "leased", "accepted"),
    "warn": ("pending", "queued", "degraded", "takes no work", "blocked", "slow"),
    "bad": ("failed", "crashed", "lost", "start_failed", "revoked"),
}


def span(seconds: float) -> str:
    seconds = max(seconds, 0)
    for size, unit in _UNITS:
        if seconds >= size:
            return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f}".removesuffix(".0") + " s"


def ago(seconds: float) -> str:
    for size, unit in (*_UNITS, (1, "s")):
        if seconds >= max(size, 5):
            return f"{seconds // size:,.0f} {unit} ago"
    return "just now"


def time_of_day(moment: float) -> str:
    return iso(moment)[11:-1]


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def clip(text: object, most: int = 200) -> str:
    return whole if len(whole := str(text)) <= most else f"{whole[:most]}…"


def as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def listed(value: object) -> list[object]:
    """A client may report anything where a list is usual."""
    return value if isinstance(value, list) else [] if value is None else [value]


def tone(state: str) -> str:
    return next((name for name, states in _TONES.items() if state in states), "quiet")


def title_of(invocation: Invocation) -> str:
    """The capability under which a node takes its own spawns means nothing to a reader."""
    own = invocation.capability.startswith(OWN_CAPACITY) and invocation.input.get("cli")
    return f"spawn:{own}" if own else invocation.capability


def entry_tone(entry: Json) -> str:
    """`bad` and `warn` are the journal's problems."""
    if entry["kind"] in ("departure", "fault") or entry.get("fault"):
        return "warn"
    if entry["kind"] == "trigger":
        return "good" if entry["fired"] else "quiet" if entry["reason"] in _NO_MATCH else "bad"
    if entry.get("code") or entry.get("frame") == "error":
        return "bad"
    return "busy" if entry["kind"] == "request" else "quiet"


def gist(entry: Json) -> str:
    """A journal entry on one line."""
    words = {"direction": {"in": "from", "out": "to"}.get(entry.get("direction", ""))}
    words["fault"] = entry.get("fault") and f"fault:{entry['fault']}"
    return " ".join(str(word) for name in _GIST if (word := words.get(name, entry.get(name))))


FILTERS = {
    each.__name__: each
    for each in (iso, span, ago, time_of_day, counted, clip, as_json, listed, tone, title_of, entry_tone, gist)
}
