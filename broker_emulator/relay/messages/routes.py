"""Channel messages, threads, reactions and receipts."""

from typing import Annotated

from pydantic import Field

from broker_emulator.core.api import Answer, Body, Name, Routes, idempotency_key
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.http import Headers
from broker_emulator.core.tx import Tx
from broker_emulator.relay import idempotency
from broker_emulator.relay.agents import identity
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.channels import membership
from broker_emulator.relay.deliveries import notices
from broker_emulator.relay.messages import access, posting, reading, views
from broker_emulator.relay.messages.access import Page
from broker_emulator.relay.messages.posting import Content
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Agent, Channel, Delivery, Member, Message, Reaction, Receipt
from relay_sdk.wire.codec import Json

routes = Routes()


class Post(Content):
    sender: Annotated[Name | None, Field(alias="from")] = None


class React(Body):
    emoji: Name


def _sender(tx: Tx, caller: Caller, name: str | None) -> Agent:
    if caller.node is not None:
        if name is None:
            raise Refusal(400, "from_required", "With a node token, `from` must name the agent to post as")
        return identity.require(tx, name)
    agent = caller.require_agent()
    if name is not None:
        raise Refusal(400, "from_not_allowed", "An agent posts as itself: leave out `from`")
    return agent


@routes.post("/v1/channels/{name}/messages", who="WAN", status=201)
def post(tx: Tx, name: str, body: Post, caller: Caller, headers: Headers) -> Answer:
    key = idempotency_key(headers)
    channel = membership.require(tx, name)
    sender = _sender(tx, caller, body.sender)
    from_node = caller.node is not None
    return idempotency.once(
        tx, key, (sender.id, channel.id), body, lambda: posting.post(tx, channel, sender, body, from_node=from_node)
    )


@routes.get("/v1/channels/{name}/messages", who="WAO", scope="messages")
def list_messages(tx: Tx, name: str, query: Page, caller: Caller) -> list[Json]:
    channel = membership.require(tx, name, caller.observer)
    return [views.full(tx, message) for message in access.page(tx, channel.id, query, observer=caller.observer)]


@routes.get("/v1/messages/{id}", who="WAO", scope="messages")
def read(tx: Tx, id: str, caller: Caller) -> Json:
    return views.full(tx, access.require(tx, caller, id)[0])


def _thread_root(tx: Tx, caller: Caller, id: str) -> tuple[Message, Channel]:
    message, channel = access.require(tx, caller, id)
    return access.require(tx, caller, message.thread_id) if message.thread_id else (message, channel)


@routes.post("/v1/messages/{id}/replies", who="A", status=201)
def reply(tx: Tx, id: str, body: Content, agent: Agent, headers: Headers) -> Answer:
    key = idempotency_key(headers)
    root, channel = _thread_root(tx, Caller(agent), id)
    return idempotency.once(tx, key, (agent.id, id), body, lambda: posting.post(tx, channel, agent, body, root=root))


@routes.get("/v1/messages/{id}/replies", who="WAO", scope="threads")
def thread(tx: Tx, id: str, query: Page, caller: Caller) -> Json:
    root, channel = _thread_root(tx, caller, id)
    replies = access.page(tx, channel.id, query, thread_id=root.id, observer=caller.observer)
    return {"parent": views.full(tx, root), "replies": [views.full(tx, message) for message in replies]}


def _tell_members(tx: Tx, channel: Channel, actor: Agent, event: str, data: Json) -> None:
    publish(tx, Event(event, data | {"channel": channel.name}, actor.id), channel=channel)
    key = tx.new_id()
    for member in notices.connected_members(tx, channel):
        notices.notify(tx, member, event, key, data | {"channel_name": channel.name})


def _tell_reaction(tx: Tx, channel: Channel, agent: Agent, reaction: Reaction, action: str) -> None:
    data = {"message_id": reaction.message_id, "emoji": reaction.emoji, "agent_name": agent.name, "action": action}
    _tell_members(tx, channel, agent, "message.reacted", data)


@routes.post("/v1/messages/{id}/reactions", who="A", status=201)
def react(tx: Tx, id: str, body: React, agent: Agent) -> Json:
    message, channel = access.require(tx, Caller(agent), id)
    which = {"message_id": id, "agent_id": agent.id, "emoji": body.emoji}
    reaction = tx.find(Reaction, **which)
    if reaction is None:
        about = {"agent_name": agent.name, "author_id": message.agent_id, "channel_id": channel.id}
        reaction = tx.insert(Reaction, id=tx.new_id(), created_at=tx.now, **which, **about)
        tx.update(message, has_reactions=True)
        _tell_reaction(tx, channel, agent, reaction, "added")
    return which | {"id": reaction.id, "agent_name": agent.name, "created_at": iso(reaction.created_at)}


@routes.delete("/v1/messages/{id}/reactions/{emoji}", who="A")
def unreact(tx: Tx, id: str, emoji: str, agent: Agent) -> None:
    _, channel = access.require(tx, Caller(agent), id)
    if reaction := tx.find(Reaction, message_id=id, agent_id=agent.id, emoji=emoji):
        tx.delete(Reaction, message_id=id, agent_id=agent.id, emoji=emoji)
        _tell_reaction(tx, channel, agent, reaction, "removed")


@routes.get("/v1/messages/{id}/reactions", who="WAO", scope="reactions")
def reactions(tx: Tx, id: str, caller: Caller) -> list[Json]:
    return views.reaction_groups(tx, access.require(tx, caller, id)[0])


def _receipt(receipt: Receipt) -> Json:
    names = {"message_id": receipt.message_id, "agent_id": receipt.agent_id, "agent_name": receipt.agent_name}
    return names | {"read_at": iso(receipt.read_at)}


@routes.post("/v1/messages/{id}/read", who="A")
def mark_read(tx: Tx, id: str, agent: Agent) -> Json:
    message, channel = access.require(tx, Caller(agent), id)
    if tx.find(Member, channel_id=channel.id, agent_id=agent.id) is None:
        raise not_found("message", id)
    receipt = _receipt(reading.mark_read(tx, agent, message))
    reading.acknowledge(tx, agent, tx.all(Delivery, agent_id=agent.id, message_id=id, settled_at=None))
    _tell_members(tx, channel, agent, "message.read", receipt)
    return receipt


@routes.get("/v1/messages/{id}/readers", who="WA")
def readers(tx: Tx, id: str, caller: Caller) -> list[Json]:
    access.require(tx, caller, id)
    return [_receipt(receipt) for receipt in tx.all(Receipt, message_id=id)]


@routes.get("/v1/channels/{name}/read-status", who="WA")
def read_status(tx: Tx, name: str) -> list[Json]:
    return [
        {"agent_name": member.agent_name, "last_read_id": member.last_read_id, "last_read_at": iso(member.last_read_at)}
        for member in tx.all(Member, channel_id=membership.require(tx, name).id)
    ]
