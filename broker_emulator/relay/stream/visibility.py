"""What an observer token's scopes and filters let it see."""

from collections.abc import Collection
from datetime import datetime

from broker_emulator.relay.tables import Channel, Observer

_SCOPE_OF_EVENT = {
    "message.reacted": "reactions",
    "agent.exited": "activity",
    "message": "messages",
    "webhook": "messages",
    "thread": "threads",
    "dm": "dms",
    "group_dm": "dms",
    "agent": "agents",
    "channel": "channels",
    "member": "channels",
    "delivery": "deliveries",
    "node": "nodes",
}


def _among(value: str | None, allowed: Collection[str] | None) -> bool:
    return not allowed or value in allowed


def sees(
    observer: Observer | None, *, channel: Channel | None = None, agent_id: str | None = None, at: float | None = None
) -> bool:
    """Whether the filters pass something in that channel, by that agent, made then. With no observer, they do."""
    if observer is None:
        return True
    filters = observer.filters
    if channel is not None and channel.dm_type is not None:
        allowed = "dms:read" in observer.scopes and filters.get("include_dms")
        if not (allowed and _among(channel.name, filters.get("dm_conversation_ids"))):
            return False
    elif channel is not None and not (
        _among(channel.id, filters.get("channel_ids")) and _among(channel.name, filters.get("channel_names"))
    ):
        return False
    if agent_id is not None and not _among(agent_id, filters.get("agent_ids")):
        return False
    return at is None or at > created_after(observer)


def created_after(observer: Observer) -> float:
    moment = observer.filters.get("created_after")
    return datetime.fromisoformat(moment).timestamp() if moment else 0


def sees_event(observer: Observer | None, kind: str, channel: Channel | None, agent_id: str | None, at: float) -> bool:
    if observer is None:
        return True
    scope = _SCOPE_OF_EVENT.get(kind) or _SCOPE_OF_EVENT.get(kind.partition(".")[0], "activity")
    return (
        {"stream:read", f"{scope}:read"} <= set(observer.scopes)
        and _among(kind, observer.filters.get("event_types"))
        and sees(observer, channel=channel, agent_id=agent_id, at=at)
    )
