"""Publishes events: to the workspace's log, and to each open `/v1/ws` socket that may see them."""

from typing import NamedTuple

from broker_emulator.core import logs
from broker_emulator.core.clock import iso
from broker_emulator.core.effects import Send
from broker_emulator.core.tx import Tx
from broker_emulator.relay.stream.visibility import sees_event
from broker_emulator.relay.tables import Channel, Observer, Stream
from relay_sdk.wire.codec import Json, dumps

LOG = "events"


class Event(NamedTuple):
    type: str
    data: Json
    agent_id: str | None = None
    """Whom it is about, for an observer's filters."""


def publish(tx: Tx, *events: Event, channel: Channel | None = None) -> None:
    if not events:
        return
    channel_id = channel.id if channel else None
    entries = [
        {"type": type, "data": data, "agent_id": agent_id, "channel_id": channel_id, "at": tx.now}
        for type, data, agent_id in events
    ]
    first = logs.append(tx, LOG, dumps(entries).decode(), len(entries))
    for stream in tx.all(Stream):
        observer = tx.get(Observer, id=stream.observer_id) if stream.observer_id else None
        for seq, (event, entry) in enumerate(zip(events, entries, strict=True), first):
            if sees_event(observer, event.type, channel, event.agent_id, tx.now):
                tx.emit(Send(stream.connection_id, frame_of(entry | {"seq": seq})))


def frame_of(entry: Json) -> Json:
    frame = {**entry["data"], "type": entry["type"], "seq": entry["seq"], "created_at": iso(entry["at"])}
    return frame | {"channel_id": entry["channel_id"]} if entry["channel_id"] else frame
