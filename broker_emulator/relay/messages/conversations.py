"""Direct messages. A conversation is a hidden channel whose name is the conversation's id."""

from typing import Annotated

from pydantic import AliasChoices, Field

from broker_emulator.core.api import Answer, Body, Name, Routes, idempotency_key
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal
from broker_emulator.core.http import Headers
from broker_emulator.core.tx import Tx
from broker_emulator.relay import idempotency
from broker_emulator.relay.agents import identity
from broker_emulator.relay.channels import membership
from broker_emulator.relay.messages import access, posting, views
from broker_emulator.relay.messages.access import Page
from broker_emulator.relay.messages.posting import Content
from broker_emulator.relay.tables import Agent, Channel, Member
from relay_sdk.wire.codec import Json

routes = Routes()


class Direct(Content):
    to: Name


class CreateGroup(Body):
    participants: Annotated[list[Name], Field(min_length=1)]
    name: str | None = None


class AddParticipant(Body):
    agent_name: Annotated[Name, Field(validation_alias=AliasChoices("agent_name", "agent"))]
    """The official Python SDK sends `agent`."""


def _conversation_id(*parts: str) -> str:
    return f"dm_{idempotency.fingerprint(*parts)[:24]}"


def rename_after_members(tx: Tx) -> None:
    """A one-to-one conversation is found by its members' ids, which a snapshot may have changed."""
    for channel in tx.all(Channel, dm_type="1:1"):
        ids = [member.agent_id for member in tx.all(Member, channel_id=channel.id)]
        if len(ids) == 2:
            tx.update(channel, name=_conversation_id(*ids))


def _start(tx: Tx, id: str, dm_type: str, creator: Agent, topic: str | None = None) -> Channel:
    values = {"dm_type": dm_type, "topic": topic, "created_by": creator.id}
    return tx.insert(Channel, id=tx.new_id(), name=id, created_at=tx.now, **values)


def _require(tx: Tx, id: str, agent: Agent, *, group: bool = False) -> Channel:
    channel = tx.find(Channel, name=id)
    if channel is None or channel.dm_type is None:
        raise Refusal(404, "not_found", f"No conversation {id[:200]!r} in this workspace")
    if tx.find(Member, channel_id=channel.id, agent_id=agent.id) is None:
        raise Refusal(403, "forbidden", f"{agent.name!r} is not a participant in this conversation")
    if group and channel.dm_type != "group":
        raise Refusal(400, "invalid_request", "A one-to-one conversation keeps its participants. Start a group.")
    return channel


def last_message(tx: Tx, channel: Channel) -> Json | None:
    return next((views.brief(message) for message in access.page(tx, channel.id, Page(limit=1))), None)


@routes.post("/v1/dm", who="A", status=201)
def send(tx: Tx, body: Direct, agent: Agent, headers: Headers) -> Answer:
    def post() -> Json:
        recipient = agent if body.to == "@self" else identity.require(tx, body.to)
        id = _conversation_id(*sorted([agent.id, recipient.id]))
        channel = tx.find(Channel, name=id) or _start(tx, id, "1:1", agent)
        for participant in (agent, recipient):
            membership.add(tx, channel, participant)
        return posting.post(tx, channel, agent, body)

    return idempotency.once(tx, idempotency_key(headers), (agent.id, "dm"), body, post)


@routes.get("/v1/dm/conversations", who="A")
def conversations(tx: Tx, agent: Agent, headers: Headers) -> list[Json]:
    # The official Python SDK wants names and a string where the others want objects.
    flat = headers.get(b"x-relaycast-origin-client") == b"@relaycast/python-sdk"
    summaries = []
    for member in reversed(tx.all(Member, agent_id=agent.id)):
        channel = tx.get(Channel, id=member.channel_id)
        if channel.dm_type is not None:
            last = last_message(tx, channel)
            participants = tx.all(Member, channel_id=channel.id)
            summaries.append(
                {
                    "id": channel.name,
                    "channel_id": channel.id,
                    "type": channel.dm_type,
                    "name": channel.topic,
                    "participants": [
                        p.agent_name if flat else {"agent_id": p.agent_id, "agent_name": p.agent_name}
                        for p in participants
                    ],
                    "last_message": last["text"] if flat and last else last,
                    "unread_count": member.unread,
                    "created_at": iso(channel.created_at),
                }
            )
    return summaries


@routes.post("/v1/dm/group", who="A", status=201)
def create_group(tx: Tx, body: CreateGroup, agent: Agent) -> Json:
    participants = [agent, *(identity.require(tx, name) for name in body.participants)]
    channel = _start(tx, _conversation_id(tx.new_id()), "group", agent, body.name)
    return {
        "id": channel.name,
        "channel_id": channel.id,
        "dm_type": "group",
        "name": body.name,
        "participants": [{"agent_id": each.id} for each in participants if membership.add(tx, channel, each)],
        "created_at": iso(channel.created_at),
    }


@routes.get("/v1/dm/{id}/messages", who="A")
def messages(tx: Tx, id: str, query: Page, agent: Agent) -> list[Json]:
    return [views.full(tx, message) for message in access.page(tx, _require(tx, id, agent).id, query)]


@routes.post("/v1/dm/{id}/messages", who="A", status=201)
def send_to_conversation(tx: Tx, id: str, body: Content, agent: Agent, headers: Headers) -> Answer:
    key = idempotency_key(headers)
    channel = _require(tx, id, agent)
    return idempotency.once(tx, key, (agent.id, id), body, lambda: posting.post(tx, channel, agent, body))


@routes.post("/v1/dm/{id}/participants", who="A")
def add_participant(tx: Tx, id: str, body: AddParticipant, agent: Agent) -> Json:
    added = membership.add(tx, _require(tx, id, agent, group=True), identity.require(tx, body.agent_name))
    return {"conversation_id": id, "agent": body.agent_name, "already_member": not added}


@routes.delete("/v1/dm/{id}/participants/{name}", who="A")
def leave(tx: Tx, id: str, agent: Agent) -> None:
    """As on hosted, it is the caller who leaves, whatever the name."""
    tx.delete(Member, channel_id=_require(tx, id, agent, group=True).id, agent_id=agent.id)
