"""Each workspace's record of requests, frames and decisions.

Entries gather in memory and are stored a page at a time, so a crash can take the last moment of them. They explain
what happened; nothing depends on them.
"""

import asyncio
import time
from functools import partial

from broker_emulator.core import logs
from broker_emulator.core.clock import iso
from broker_emulator.core.store import Store
from broker_emulator.core.tx import Tx
from relay_sdk.wire.codec import Json, dumps
from relay_sdk.wire.names import mask_tokens

TEXT_LIMIT = 500
"""Frame bodies and paths are cut to this many characters."""

_LOG = "journal"
_PAGE_ENTRIES = 250
_FLUSH_SECONDS = 0.25


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[str, list[Json]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, workspace_id: str, entry: Json) -> None:
        entry["at"] = time.time()
        self._unsaved.setdefault(workspace_id, []).append(entry)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)

    def flush(self) -> None:
        """Store what has gathered. Call it before moving a clock, since entries take the offset when stored."""
        if self._timer is not None:
            self._timer.cancel()
        unsaved, self._unsaved, self._timer = self._unsaved, {}, None
        for workspace_id, entries in unsaved.items():
            # The workspace may be gone, and the store logs any other failure.
            self._store.submit(partial(_save, entries=entries), workspace_id, lambda *_: None)

    async def read(self, workspace_id: str, *, after: int, limit: int) -> Json:
        """Entries past `after`, oldest first, and how many between `after` and them are no longer kept."""
        self.flush()
        entries = await self._store.run(partial(logs.read, log=_LOG, after=after, limit=limit), workspace_id)
        for entry in entries:
            entry["at"] = iso(entry["at"])
        return {"entries": entries, "dropped": entries[0]["seq"] - after - 1 if entries else 0}


def _save(tx: Tx, entries: list[Json]) -> None:
    if offset := tx.workspace.clock_offset:
        entries = [entry | {"at": entry["at"] + offset} for entry in entries]
    for start in range(0, len(entries), _PAGE_ENTRIES):
        page = entries[start : start + _PAGE_ENTRIES]
        logs.append(tx, _LOG, mask_tokens(dumps(page).decode()), len(page))
