"""Inbound webhooks: a URL with a token of its own that posts to one channel, and so can fire triggers."""

from typing import Any

import sqlalchemy as sa

from broker_emulator.core import tokens
from broker_emulator.core.api import Body, Name, Routes
from broker_emulator.core.clock import iso
from broker_emulator.core.errors import Refusal, not_found
from broker_emulator.core.http import Headers, bearer
from broker_emulator.core.sql import Query, columns, table_of
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.relay.agents import identity
from broker_emulator.relay.channels import membership
from broker_emulator.relay.messages import posting
from broker_emulator.relay.stream.events import Event, publish
from broker_emulator.relay.tables import Agent, Channel, Webhook
from relay_sdk.wire.codec import Json, dumps

routes = Routes()

_AGENT = "__relay_webhook__"
_ANYWHERE = Query(table_of(Webhook).select().where(columns(Webhook).id == sa.bindparam("id")), Webhook)


class CreateWebhook(Body):
    channel: Name
    name: Name | None = None


class Call(Body):
    text: str | None = None
    source: str | None = None
    author: str | None = None
    payload: Any = None


def _view(tx: Tx, webhook: Webhook) -> Json:
    return {
        "id": webhook.id,
        "name": webhook.name,
        "channel": tx.get(Channel, id=webhook.channel_id).name,
        "url": f"/v1/hooks/{webhook.id}",
        "is_active": True,
        "created_at": iso(webhook.created_at),
    }


@routes.post("/v1/webhooks", who="W", status=201)
def create(tx: Tx, body: CreateWebhook) -> Json:
    id = f"wh_{tx.new_id()}"
    channel = membership.require(tx, body.channel)
    webhook = tx.insert(Webhook, id=id, name=body.name or id, channel_id=channel.id, created_at=tx.now)
    return _view(tx, webhook) | {"webhook_id": id, "token": tokens.issue(tx, Kind.WEBHOOK, id)}


@routes.get("/v1/webhooks", who="W")
def list_all(tx: Tx) -> list[Json]:
    return [_view(tx, webhook) for webhook in tx.all(Webhook)]


@routes.delete("/v1/webhooks/{id}", who="W")
def delete(tx: Tx, id: str) -> None:
    if tx.find(Webhook, id=id) is None:
        raise not_found("webhook", id)
    tx.delete(Webhook, id=id)
    tokens.revoke(tx, Kind.WEBHOOK, id)


@routes.post("/v1/hooks/{id}", who="", status=201)
def call(tx: Tx, id: str, body: Call, headers: Headers) -> Json:
    webhook = tx.first(_ANYWHERE, id=id)
    if webhook is None:
        raise Refusal(404, "webhook_not_found", f"No webhook {id[:200]!r}")
    tx.enter(webhook.workspace_id)
    token = bearer(headers)
    if token is None:
        raise Refusal(401, "webhook_token_required", "Send the webhook's token as 'Authorization: Bearer <token>'")
    if not tokens.is_current(tx, tokens.digest(token), id):
        raise Refusal(401, "webhook_token_invalid", "That is not this webhook's token")

    if body.text:
        text = body.text
    elif isinstance(body.payload, dict | list):
        text = f"Webhook {webhook.name}: {dumps(body.payload).decode()}"
    else:
        text = f"Webhook event from {body.source or 'external'}"
    sender = tx.find(Agent, name=_AGENT) or identity.create(tx, _AGENT, type="system", status="offline", general=False)
    channel = tx.get(Channel, id=webhook.channel_id)
    message = posting.post(tx, channel, sender, posting.Content(text=text))
    origin = {"text": text, "source": body.source, "author": body.author or body.source or webhook.name}
    hook = {"webhook_id": id, "channel": channel.name}
    publish(
        tx, Event("webhook.received", hook | {"message": {"id": message["id"], **origin}}, sender.id), channel=channel
    )
    return hook | origin | {"message_id": message["id"], "created_at": message["created_at"]}
