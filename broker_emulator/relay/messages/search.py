"""Full-text search, on SQLite's FTS5 or PostgreSQL's text search."""

import re
from operator import itemgetter
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field

from broker_emulator.core.api import Limit, Name, Routes, capped
from broker_emulator.core.sql import Query
from broker_emulator.core.tx import Tx
from broker_emulator.relay.auth import Caller
from broker_emulator.relay.messages import access, views
from broker_emulator.relay.stream.visibility import created_after
from broker_emulator.relay.tables import Agent, Channel, Member, Message
from broker_emulator.relay.tables.messaging import POSTGRES_WORDS
from relay_sdk.wire.codec import Json, dumps

routes = Routes()

RANKED_MATCHES = 300
"""Only this many matches, the newest, are ranked. Scoring every use of a common word would hold up the server."""

_LARGEST_ROWID = 2**63 - 1


def _statement(sql: str) -> sa.ClauseElement:
    names = dict.fromkeys(re.findall(r"(?<!:):(\w+)", sql))
    return sa.text(sql).bindparams(*map(sa.bindparam, names)).columns(sa.column("id"), sa.column("opening"))


_MATCHES = Query[Any](
    # CROSS JOIN keeps the index as the outer loop, walking from the newest match until the limit is reached.
    _statement(
        """
        SELECT message.id, substr(message.text, 1, 2000)
        FROM message_search CROSS JOIN message
        WHERE message_search MATCH :match AND message_search.rowid > :after AND message_search.rowid < :before
            AND message.workspace_id = :workspace_id AND message.id = CAST(message_search.rowid AS TEXT)
            AND +message.channel_id IN (SELECT value FROM json_each(:channel_ids))
            AND (:agent_ids = '[]' OR +message.agent_id IN (SELECT value FROM json_each(:agent_ids)))
            AND message.created_at > :created_after
        ORDER BY message_search.rowid DESC LIMIT :ranked
        """
    ),
    postgresql=_statement(
        f"""
        SELECT id, left(text, 2000) FROM message
        WHERE {POSTGRES_WORDS} @@ to_tsquery('simple', :words) AND workspace_id = :workspace_id
            AND CAST(id AS bigint) > :after AND CAST(id AS bigint) < :before AND created_at > :created_after
            AND CAST(:channel_ids AS jsonb) ? channel_id
            AND (CAST(:agent_ids AS jsonb) = '[]' OR CAST(:agent_ids AS jsonb) ? agent_id)
        ORDER BY id DESC LIMIT :ranked
        """
    ),
)


class Search(access.Page):
    q: Name
    channel: str | None = None
    sender: Annotated[str | None, Field(alias="from")] = None
    limit: Annotated[Limit, capped(100)] = 20


def _terms(text: str) -> list[str]:
    """Every word must match, and quotes make a phrase. No term holds FTS5 or regex syntax."""
    parts = re.sub(r'[^a-z0-9"]', " ", text.lower()).split('"')
    terms = [term for at, part in enumerate(parts) for term in ([part.strip()] if at % 2 else part.split())]
    return [term for term in dict.fromkeys(terms) if term]


def _ranked(terms: list[str], matches: list[tuple[str, str]]) -> list[tuple[float, str]]:
    """Scores and ids, best (lowest) first: BM25 on each message's opening, with all terms weighing the same.

    FTS5's own bm25() reads each term's whole list of messages to weigh it, those of other workspaces included.
    """
    uses = re.compile(rf"\b(?:{'|'.join(terms)})\b").findall
    usual_length = sum(len(opening) for _, opening in matches) / max(len(matches), 1)
    scores = []
    for id, opening in matches:
        count = len(uses(opening.lower())) or 1
        scores.append((-2.2 * count / (count + 0.3 + 0.9 * len(opening) / usual_length), id))
    return sorted(scores, key=itemgetter(0))


def _readable_channels(tx: Tx, caller: Caller, name: str | None) -> dict[str, Channel]:
    if name is not None:
        channels = tx.all(Channel, name=name, dm_type=None)
    elif caller.agent is not None:
        own = [tx.get(Channel, id=member.channel_id) for member in tx.all(Member, agent_id=caller.agent.id)]
        channels = tx.all(Channel, dm_type=None) + own
    else:
        channels = tx.all(Channel)
    return {channel.id: channel for channel in channels if access.may_read(tx, caller, channel)}


@routes.get("/v1/search", who="WAO", scope="search")
def search(tx: Tx, query: Search, caller: Caller) -> list[Json]:
    terms = _terms(query.q)
    channels = _readable_channels(tx, caller, query.channel)
    agent_ids = caller.observer.filters.get("agent_ids", []) if caller.observer else []
    if query.sender is not None:
        sender = tx.find(Agent, name=query.sender)
        if sender is None or (agent_ids and sender.id not in agent_ids):
            return []
        agent_ids = [sender.id]
    if not terms or not channels:
        return []
    ids = [*(channels if query.channel else []), *(agent_ids if query.sender else [])] or [tx.workspace_id]
    match = " ".join(f'"{term}"' for term in terms)
    matches = tx.run(
        _MATCHES,
        match=f"text:({match}) AND ids:({' '.join(ids)})",
        words=" & ".join(f"({' <-> '.join(term.split())})" for term in terms),
        after=min(int(query.after), _LARGEST_ROWID),
        before=min(int(query.before), _LARGEST_ROWID),
        channel_ids=dumps(list(channels)).decode(),
        agent_ids=dumps(agent_ids).decode(),
        created_after=created_after(caller.observer) if caller.observer else 0,
        ranked=RANKED_MATCHES,
    )
    hits = []
    for score, id in _ranked(terms, matches)[: query.limit]:
        message = tx.get(Message, id=id)
        channel = channels[message.channel_id]
        where = {"channel_name": channel.name, "conversation_id": channel.name if channel.dm_type else None}
        hits.append(views.brief(message) | where | {"relevance_score": score})
    return hits
