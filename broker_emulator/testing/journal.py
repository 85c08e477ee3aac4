"""Reading a workspace's journal."""

import json
from collections.abc import Iterator

from broker_emulator.testing.control import Control
from relay_sdk.wire.codec import Json

_PAGE = 10_000
_HOLD_MS = 10_000


class Journal:
    def __init__(self, control: Control, workspace_id: str) -> None:
        self._control = control
        self._path = f"/{workspace_id}/journal"

    def entries(self, *, after: int = 0, **fields: object) -> list[Json]:
        """The kept entries with these values, oldest first: `entries(kind="trigger", fired=False)`."""
        entries: list[Json] = []
        while len((page := self._page(after, 0, fields))["entries"]) == _PAGE:
            entries, after = entries + page["entries"], page["next"]
        return [*entries, *page["entries"]]

    def follow(self, *, after: int = 0, **fields: object) -> Iterator[Json]:
        """The same, and then each new one as it comes. It never ends."""
        while True:
            page = self._page(after, _HOLD_MS, fields)
            yield from page["entries"]
            after = page["next"]

    def _page(self, after: int, wait_ms: int, fields: Json) -> Json:
        wanted = {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}
        return dict(self._control.read(self._path, wanted | {"after": after, "limit": _PAGE, "wait_ms": wait_ms}))


def describe(entry: Json) -> str:
    """An entry on one line."""
    if "direction" in entry:
        way = f"{'from' if entry['direction'] == 'in' else 'to'} {entry['peer']}: {entry['body']}"
        text = f"{entry['fault']} {way}" if "fault" in entry else way
    else:
        names = ("method", "path", "status", "peer", "trigger_id", "action", "fault", "code", "note", "invocation_id")
        text = " ".join(str(entry[name]) for name in names if entry.get(name) is not None)
    return " ".join([entry["at"][11:], f"{entry['kind']:<9}", *text.splitlines()])
