"""Workspace time: seconds since the epoch, plus the workspace's offset. Operations read it as `tx.now`."""

import time
from dataclasses import dataclass
from functools import lru_cache
from typing import overload


@dataclass(frozen=True)
class Timers:
    """How long things last, in seconds. A workspace can override each. Relay's defaults are the hosted engine's."""

    node_expiry: float = 45
    """A provider is offline this long after its last register or heartbeat."""
    provider_attach: float = 35
    """A provider name is defended against another instance for this long after its last heartbeat."""
    reconnect_grace: float = 45
    """Work stays with a provider for this long after its socket drops. (Hosted moves it at once.)"""
    result_wait: float = 30
    """After a reconnect, a provider has this long to report before its open invocations are sent again."""
    queue_expiry: float = 72 * 3600
    """A queued invocation that was never sent fails after this long."""
    burst_window: float = 5
    """The window of a trigger's burst limit."""
    idempotency: float = 24 * 3600
    """A message's idempotency key is remembered for this long."""
    delivery_expiry: float = 3600
    """An unacknowledged delivery is dead-lettered after this long."""
    presence: float = 60
    """An agent's heartbeat counts for this long."""
    agent_idle: float = 300
    """An agent with no request and no socket for this long is offline."""
    token_overlap: float = 60
    """An agent's previous token works for this long after a rotation."""
    agent_unreachable: float = 120
    """An agent-hosted invocation fails once its agent has had no socket for this long."""
    spawn_result_wait: float = 120
    """Like `result_wait`, for a verified spawn whose worker the provider has shown to be running."""
    bridge_heartbeat: float = 15
    """Bridge is asked for a heartbeat this often. A machine that misses three is offline."""
    claim_interval: float = 0.5
    """The shortest pause that Bridge is asked to leave between claims that are not held."""
    command_lease: float = 30
    """A CrewX command is offered again this long after its claim or last accept."""
    stop_deadline: float = 60
    """A run ends this long after a stop, even if nobody has claimed that."""
    enrollment_code: float = 900
    """An enrollment code lasts this long."""


@lru_cache(maxsize=4096)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@overload
def iso(moment: float) -> str: ...
@overload
def iso(moment: None) -> None: ...
def iso(moment: float | None) -> str | None:
    """Format as JavaScript's `toISOString` does."""
    if moment is None:
        return None
    seconds, milliseconds = divmod(int(moment * 1000 + 0.001), 1000)
    return f"{_second(seconds)}.{milliseconds:03}Z"
