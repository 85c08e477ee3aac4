"""What an operation asks to happen once it has committed. Effects are plain data."""

from typing import NamedTuple

from relay_sdk.wire.codec import Json


class Send(NamedTuple):
    """Send a frame on a socket, if it is still open."""

    connection_id: str
    frame: Json


class Close(NamedTuple):
    """Close a socket, after the frames queued for it."""

    connection_id: str
    code: int
    reason: str


class Wake(NamedTuple):
    """Release the requests held on `key`. Given an `answer`, they need not read again."""

    key: str
    answer: Json | None = None


class Alarm(NamedTuple):
    """Something falls due in the workspace, at this real time."""

    at: float


class Nudge(NamedTuple):
    """There is new work in the table that a background worker drains."""

    worker: str


class Note(NamedTuple):
    """Add an entry to the workspace's journal."""

    entry: Json


class Watch(NamedTuple):
    """The workspace's faults are now on these types of frame, as globs."""

    frames: list[str]


class Evict(NamedTuple):
    """The workspace is gone, or has been emptied: close its sockets and release its held requests."""

    code: int
    reason: str


Effect = Send | Close | Wake | Alarm | Nudge | Note | Watch | Evict
