"""Telling a repeated request from a new one."""

import hashlib
import json
from collections.abc import Callable

import sqlalchemy as sa

from broker_emulator.core.api import REPLAYED, Answer, Body
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import Query, columns, table_of, within
from broker_emulator.core.tx import Tx
from broker_emulator.relay.tables import Replay
from relay_sdk.wire.codec import Json

_FORGET = Query[None](
    table_of(Replay).delete().where(within(Replay), columns(Replay).expires_at <= sa.bindparam("now"))
)


def fingerprint(*parts: object) -> str:
    """The same for equal JSON values, in whatever order their keys come."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def key_reused() -> Refusal:
    return Refusal(409, "idempotency_key_reused", "This Idempotency-Key was already used with a different body")


def once(tx: Tx, key: str | None, target: tuple[str, ...], body: Body, post: Callable[[], Json]) -> Answer:
    """Call `post`, unless this key has been used on this target: then give the answer that it had."""
    if key is None:
        return Answer(post())
    tx.run(_FORGET, now=tx.now)
    scope, content = fingerprint(key, *target), fingerprint(body.model_dump())
    if replay := tx.find(Replay, scope=scope):
        if replay.fingerprint != content:
            raise key_reused()
        return Answer(replay.answer, headers=(REPLAYED,))
    answer = post()
    tx.insert(Replay, scope=scope, fingerprint=content, expires_at=tx.now + tx.timers.idempotency, answer=answer)
    return Answer(answer)
