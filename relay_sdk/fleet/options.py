"""How a node is served, as against what it is."""

from dataclasses import dataclass

from relay_sdk.fleet.errors import require_positive


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    name: str | None = None
    """Enroll under this name in place of the definition's."""
    heartbeat_seconds: float = 15
    """A link that leaves a ping unanswered for this long is dropped and made again."""
    grace_seconds: float = 30
    """On stopping, running handlers, and workers in the middle of a turn, have this long to finish."""
    reconnect: bool = True
    max_reconnect_seconds: float = 10
    """The pause between attempts doubles from 0.1 s up to this."""
    spawn_confirmation_seconds: float = 130
    """A spawn whose worker is not ready by then is reported as unconfirmed, and goes on starting."""

    def __post_init__(self) -> None:
        for name in ("heartbeat_seconds", "max_reconnect_seconds", "spawn_confirmation_seconds"):
            require_positive(name, getattr(self, name), (int, float))
