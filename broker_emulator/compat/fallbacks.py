"""What a journal shows of the ways in which a client got round a server."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from relay_sdk.wire.codec import Json

Test = Callable[[Json], bool]


def _request(ending: str, *statuses: int) -> Test:
    return lambda entry: entry["kind"] == "request" and entry["path"].endswith(ending) and entry["status"] in statuses


def _then(entries: list[Json], first: Test, second: Test) -> bool:
    rest = iter(entries)
    return any(map(first, rest)) and any(map(second, rest))


def seen_in(entries: list[Json]) -> Iterator[str]:
    refused = _request("/heartbeat", 422)
    if _then(entries, lambda entry: refused(entry) and "health" in entry["note"], _request("/heartbeat", 200)):
        yield "heartbeats without health"
    if _then(entries, _request("/outcome", 404, 405), _request("/complete", 200)):
        yield "completes under the lease"
    sent = [entry for entry in entries if entry["kind"] == "frame" and entry["direction"] == "out"]
    calls = Counter(id for e in sent if e["frame"] == "action.invoke" for id in re.findall(r'"inv_\w+"', e["body"])[:1])
    if any(count > 1 for count in calls.values()):
        yield "runs once a call that is sent again"
    for field in {field: None for entry in sent for field in re.findall(r"(\w+): Unrecognized key", entry["body"])}:
        yield f"does without {field}"
