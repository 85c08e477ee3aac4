"""Each agent's direct conversation, and the routes with which its runner takes part."""

from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from bridge.protocol import Events
from broker_emulator.core.api import Params, Poll, Routes, WaitMs
from broker_emulator.core.clock import iso
from broker_emulator.core.effects import Wake
from broker_emulator.core.sql import columns, select
from broker_emulator.core.tx import Tx
from broker_emulator.crewx.tables import CrewAgent, CrewMessage, Run
from relay_sdk.wire.codec import Json

routes = Routes()

_message = columns(CrewMessage)
_later = _message.seq > sa.bindparam("after")
_SINCE = select(CrewMessage, "agent_id", _later, _message.text != "", order_by=_message.seq)
_UNANSWERED = select(CrewMessage, "agent_id", "unanswered", _later, order_by=_message.seq, limit=True)
_LATEST = select(CrewMessage, "agent_id", _message.text != "", order_by=_message.seq.desc(), limit=True)
_INBOX_PAGE = 5


class InboxQuery(Params):
    after: Annotated[int, Field(ge=0, lt=2**53)] = 0
    wait_ms: WaitMs = 0


class Latest(Params):
    limit: Annotated[int, Field(gt=0, le=100)] = 20


def view(message: CrewMessage) -> Json:
    names = ("id", "seq", "role", "text", "in_reply_to")
    return {name: getattr(message, name) for name in names} | {"created_at": iso(message.created_at)}


def _key(agent_id: str) -> str:
    return f"inbox {agent_id}"


def wake(tx: Tx, agent_id: str) -> None:
    tx.emit(Wake(_key(agent_id)))


def add(tx: Tx, agent: CrewAgent, role: str, text: str, **values: object) -> CrewMessage:
    seq = tx.update(agent, last_seq=agent.last_seq + 1).last_seq
    if role == "user":
        wake(tx, agent.id)
    about = {"id": f"msg_{tx.new_id()}", "role": role, "text": text, "created_at": tx.now}
    return tx.insert(CrewMessage, agent_id=agent.id, seq=seq, **about, **values)


def add_diagnostic(tx: Tx, agent: CrewAgent, diagnostic: Json) -> None:
    add(tx, agent, "system", f"{diagnostic['code']}: {diagnostic['message']}")


def since(tx: Tx, agent_id: str, after: int) -> list[Json]:
    """An event with no text is stored, so that a repeat is known, but not shown."""
    return [view(message) for message in tx.run(_SINCE, agent_id=agent_id, after=after)]


@routes.get("/api/agent/inbox", who="run")
def inbox(tx: Tx, query: InboxQuery, caller: Run) -> Json | Poll:
    found = tx.run(_UNANSWERED, agent_id=caller.agent_id, unanswered=True, after=query.after, limit=_INBOX_PAGE)
    answer = {"messages": [view(message) for message in found]}
    return answer if found or not query.wait_ms else Poll(_key(caller.agent_id), query.wait_ms, answer)


@routes.get("/api/agent/messages", who="run")
def latest(tx: Tx, query: Latest, caller: Run) -> Json:
    return {"messages": [view(each) for each in reversed(tx.run(_LATEST, agent_id=caller.agent_id, limit=query.limit))]}


@routes.post("/api/agent/events", who="run")
def take_events(tx: Tx, body: Events, caller: Run) -> Json:
    for event in body.events:
        if tx.find(CrewMessage, agent_id=caller.agent_id, event_id=event.id) is None:
            role, agent = "assistant" if event.kind == "message" else "system", tx.get(CrewAgent, id=caller.agent_id)
            add(tx, agent, role, event.text or "", event_id=event.id, in_reply_to=event.in_reply_to)
            if event.kind != "lifecycle" and (asked := tx.find(CrewMessage, id=event.in_reply_to, agent_id=agent.id)):
                tx.update(asked, unanswered=False)
    return {"acknowledged": [event.id for event in body.events]}
