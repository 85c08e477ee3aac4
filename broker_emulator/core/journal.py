"""Each workspace's record of requests, frames and decisions.

Entries gather in memory and are stored a page at a time, so a crash can take the last moment of them. They explain
what happened; nothing depends on them.
"""

import asyncio
import time
from functools import partial

from broker_emulator.core import logs
from broker_emulator.core.clock import iso
from broker_emulator.core.effects import Wake
from broker_emulator.core.errors import Refusal
from broker_emulator.core.store import Store
from broker_emulator.core.tx import Tx
from broker_emulator.core.waiters import Waiter, Waiters
from relay_sdk.wire.codec import Json, dumps
from relay_sdk.wire.names import mask_tokens

TEXT_LIMIT = 500
"""Frame bodies and paths are cut to this many characters."""

LOG = "journal"
KINDS = ("request", "socket", "frame", "fault", "trigger", "departure", "control")
FIELDS = (
    *("seq", "at", "kind", "note", "code", "method", "path", "status", "ms", "fault", "peer", "direction", "frame"),
    *("body", "message_id", "trigger_id", "invocation_id", "action", "fired", "reason"),
    *("node", "provider", "agent", "invocations"),
)

_PAGE_ENTRIES = 250
_FLUSH_SECONDS = 0.25


class Journal:
    def __init__(self, store: Store, waiters: Waiters) -> None:
        self._store = store
        self._waiters = waiters
        self._unsaved: dict[str, list[Json]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, workspace_id: str, entry: Json) -> None:
        entry["at"] = time.time()
        self._unsaved.setdefault(workspace_id, []).append(entry)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)

    def forget_unsaved(self, workspace_id: str) -> None:
        self._unsaved.pop(workspace_id, None)

    def flush(self) -> None:
        """Store what has gathered. Call it before moving a clock, since entries take the offset when stored."""
        if self._timer is not None:
            self._timer.cancel()
        unsaved, self._unsaved, self._timer = self._unsaved, {}, None
        for workspace_id, entries in unsaved.items():
            # The workspace may be gone, and the store logs any other failure.
            self._store.submit(partial(_save, entries=entries), workspace_id, lambda *_: None)

    async def read(
        self, workspace_id: str, /, *, after: int = 0, limit: int = 1000, wait_ms: int = 0, **wanted: str
    ) -> Json:
        """Entries past `after` whose fields have the `wanted` values, oldest first.

        `next` is the `after` with which to go on, and `dropped` counts those past `after` that are no longer kept.
        With `wait_ms`, an answer with no entries is held until there is one.
        """
        if unknown := wanted.keys() - FIELDS:
            raise Refusal(400, "invalid_request", f"No entry has {min(unknown)[:50]!r}. There are {', '.join(FIELDS)}")
        if wanted.get("kind", KINDS[0]) not in KINDS:
            raise Refusal(400, "invalid_request", f"An entry's kind is one of {', '.join(KINDS)}")
        deadline, dropped = time.monotonic() + wait_ms / 1000, 0

        def look(tx: Tx) -> tuple[list[Json], Waiter | None]:
            found = logs.read(tx, LOG, after, 2 * logs.KEPT_ENTRIES if wanted else limit)
            seconds = 0 if found or self._waiters.closed else deadline - time.monotonic()
            return found, self._waiters.add(workspace_id, LOG, seconds) if seconds > 0 else None

        self.flush()
        while True:
            found, waiter = await self._store.run(look, workspace_id)
            entries = [entry for entry in found if _has(entry, wanted)][:limit]
            if found:
                dropped += found[0]["seq"] - after - 1
                after = (entries if len(entries) == limit else found)[-1]["seq"]
            if waiter is not None:
                await waiter
            elif entries or not found:
                entries = [entry | {"at": iso(entry["at"])} for entry in entries]
                return {"entries": entries, "next": after, "dropped": dropped}


def _has(entry: Json, wanted: dict[str, str]) -> bool:
    """A value that is not a string is compared as JSON: `fired=false`, `status=404`."""
    return all(
        text == (value if isinstance(value := entry.get(name), str) else dumps(value).decode())
        for name, text in wanted.items()
    )


def restart(tx: Tx, note: str) -> None:
    """Forget every entry. Numbers go on, so that a follower need not know."""
    logs.append(tx, LOG, dumps([{"kind": "control", "note": note, "at": tx.now}]).decode(), 1, alone=True)
    tx.emit(Wake(LOG))


def _save(tx: Tx, entries: list[Json]) -> None:
    if offset := tx.workspace.clock_offset:
        entries = [entry | {"at": entry["at"] + offset} for entry in entries]
    for start in range(0, len(entries), _PAGE_ENTRIES):
        page = entries[start : start + _PAGE_ENTRIES]
        logs.append(tx, LOG, mask_tokens(dumps(page).decode()), len(page))
    tx.emit(Wake(LOG))
