"""How a node is served, as against what it is."""

from dataclasses import dataclass

from relay_sdk.fleet.actions import require_positive


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    name: str | None = None
    """Enroll under this name in place of the definition's."""
    heartbeat_seconds: float = 15
    """A link that leaves a ping unanswered for this long is dropped and made again."""
    grace_seconds: float = 30
    """On stopping, running handlers have this long before they are reported as failed."""
    reconnect: bool = True
    max_reconnect_seconds: float = 10
    """The pause between attempts doubles from 0.1 s up to this."""

    def __post_init__(self) -> None:
        require_positive("heartbeat_seconds", self.heartbeat_seconds, (int, float))
        require_positive("max_reconnect_seconds", self.max_reconnect_seconds, (int, float))
