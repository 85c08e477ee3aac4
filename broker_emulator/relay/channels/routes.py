"""The channel routes."""

from broker_emulator.core.api import Body, Name, Params, Routes
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal
from broker_emulator.core.tx import Tx
from broker_emulator.relay.agents import identity
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.channels import membership
from broker_emulator.relay.deliveries import notices
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.stream.visibility import sees
from broker_emulator.relay.tables import Agent, Channel, Member
from relay_sdk.wire.codec import Json
from relay_sdk.wire.names import GENERAL

routes = Routes()


class ChangeChannel(Body):
    topic: str | None = None
    metadata: Json | None = None


class CreateChannel(ChangeChannel):
    name: Name


class SetTopic(Body):
    topic: str


class Invite(Body):
    agent_name: Name


class Listing(Params):
    include_archived: bool = False


def _view(tx: Tx, channel: Channel) -> Json:
    return {
        "id": channel.id,
        "name": channel.name,
        "topic": channel.topic,
        "metadata": channel.meta,
        "created_by": channel.created_by,
        "created_at": iso(channel.created_at),
        "is_archived": channel.archived,
        "member_count": tx.count(Member, channel_id=channel.id),
        # Hosted has dropped these two, but the official Python SDK requires them.
        "workspace_id": channel.workspace_id,
        "channel_type": 0,
    }


def _member(tx: Tx, channel: Channel, agent: Agent) -> Member:
    member = tx.find(Member, channel_id=channel.id, agent_id=agent.id)
    if member is None:
        raise Refusal(403, "not_a_member", f"{agent.name!r} is not a member of {channel.name!r}")
    return member


def _announce(tx: Tx, channel: Channel, event: str) -> Json:
    view = _view(tx, channel)
    publish(tx, Event(event, {"channel": {"name": channel.name, "topic": channel.topic}}), channel=channel)
    data = view | {"channel_name": channel.name}
    notices.update_context(tx, notices.connected_members(tx, channel), "channel", event, data, channel.id)
    return view


@routes.post("/v1/channels", who="WA", status=201)
def create(tx: Tx, body: CreateChannel, caller: Caller) -> Json:
    created_by = caller.agent.id if caller.agent else None
    channel = membership.create(tx, body.name, topic=body.topic, meta=body.metadata or {}, created_by=created_by)
    if caller.agent:
        membership.add(tx, channel, caller.agent, "owner")
    return _announce(tx, channel, "channel.created")


@routes.get("/v1/channels", who="WAO", scope="channels")
def list_all(tx: Tx, query: Listing, caller: Caller) -> list[Json]:
    channels = [channel for channel in tx.all(Channel, dm_type=None) if sees(caller.observer, channel=channel)]
    return [_view(tx, channel) for channel in channels if query.include_archived or not channel.archived]


@routes.get("/v1/channels/{name}", who="WAO", scope="channels")
def read(tx: Tx, name: str, caller: Caller) -> Json:
    return _view(tx, membership.require(tx, name, caller.observer)) | {"members": members(tx, name, caller)}


@routes.patch("/v1/channels/{name}", who="WA")
def change(tx: Tx, name: str, body: ChangeChannel) -> Json:
    changes = body.given("topic") | ({} if body.metadata is None else {"meta": body.metadata})
    return _announce(tx, tx.update(membership.require_open(tx, name), **changes), "channel.updated")


@routes.patch("/v1/channels/{name}/topic", who="WA")
def set_topic(tx: Tx, name: str, body: SetTopic) -> Json:
    return change(tx, name, ChangeChannel(topic=body.topic))


@routes.delete("/v1/channels/{name}", who="WA")
def archive(tx: Tx, name: str) -> None:
    if name == GENERAL:
        raise Refusal(400, "cannot_archive_general", "The channel 'general' cannot be archived")
    channel = membership.require(tx, name)
    if not channel.archived:
        _announce(tx, tx.update(channel, archived=True), "channel.archived")


@routes.get("/v1/channels/{name}/members", who="WAO", scope="channels")
def members(tx: Tx, name: str, caller: Caller) -> list[Json]:
    return [
        {
            "agent_id": member.agent_id,
            "agent_name": member.agent_name,
            "role": member.role,
            "joined_at": iso(member.joined_at),
            "is_muted": member.muted,
        }
        for member in tx.all(Member, channel_id=membership.require(tx, name, caller.observer).id)
        if sees(caller.observer, agent_id=member.agent_id)
    ]


@routes.post("/v1/channels/{name}/join", who="A")
def join(tx: Tx, name: str, agent: Agent) -> Json:
    channel = membership.require_open(tx, name)
    if joined := membership.add(tx, channel, agent):
        membership.announce(tx, channel, agent, "member.joined")
    return {"channel": name, "agent_id": agent.id, "already_member": not joined}


@routes.post("/v1/channels/{name}/leave", who="A", status=204)
def leave(tx: Tx, name: str, agent: Agent) -> None:
    channel = membership.require(tx, name)
    if tx.find(Member, channel_id=channel.id, agent_id=agent.id):
        membership.announce(tx, channel, agent, "member.left")
        tx.delete(Member, channel_id=channel.id, agent_id=agent.id)


@routes.post("/v1/channels/{name}/invite", who="A")
def invite(tx: Tx, name: str, body: Invite, agent: Agent) -> Json:
    _member(tx, membership.require_open(tx, name), agent)
    join(tx, name, identity.require(tx, body.agent_name))
    return {"channel": name, "agent": body.agent_name}


@routes.post("/v1/channels/{name}/mute", who="A")
def mute(tx: Tx, name: str, agent: Agent) -> Json:
    return _set_muted(tx, name, agent, True)


@routes.post("/v1/channels/{name}/unmute", who="A")
def unmute(tx: Tx, name: str, agent: Agent) -> Json:
    return _set_muted(tx, name, agent, False)


def _set_muted(tx: Tx, name: str, agent: Agent, muted: bool) -> Json:
    channel = membership.require(tx, name)
    tx.update(_member(tx, channel, agent), muted=muted)
    membership.announce(tx, channel, agent, "member.channel_muted" if muted else "member.channel_unmuted")
    return {"channel": name, "agent_id": agent.id, "muted": muted}
