"""Signing in by the device flow of RFC 8628.

A pending sign-in is in no workspace yet, so its row has an empty workspace id and lives in real time.
"""

import re
import secrets

import sqlalchemy as sa

from broker_emulator.core import tokens, workspaces
from broker_emulator.core.errors import Refusal
from broker_emulator.core.sql import Query, columns, table_of
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import users
from broker_emulator.crewx.face import unauthorized
from broker_emulator.crewx.tables import CrewUser, SignIn
from relay_sdk.wire.codec import Json

LIFETIME_SECONDS = 900
INTERVAL_SECONDS = 1
MOST_PENDING = 1000
_SLOW_DOWN_SECONDS = 5
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
_FORGET = Query[None](table_of(SignIn).delete().where(columns(SignIn).expires_at <= sa.bindparam("before")))


def begin(tx: Tx, client: str) -> Json:
    tx.lock()
    tx.run(_FORGET, before=tx.real_now - LIFETIME_SECONDS)  # until then it can be told that it has expired
    if tx.count(SignIn) >= MOST_PENDING:
        raise Refusal(429, "slow_down", "Too many sign-ins are pending")
    device_code, code = secrets.token_urlsafe(32), "".join(secrets.choice(_LETTERS) for _ in range(8))
    about = {"client": client[:200], "expires_at": tx.real_now + LIFETIME_SECONDS, "interval": INTERVAL_SECONDS}
    tx.insert(SignIn, user_code=code, device_hash=tokens.digest(device_code), **about)
    timing = {"expires_in": LIFETIME_SECONDS, "interval": INTERVAL_SECONDS}
    return {"device_code": device_code, "user_code": f"{code[:4]}-{code[4:]}", **timing}


def pending(tx: Tx, user_code: str) -> SignIn | None:
    """People type the code, so its case and punctuation do not matter."""
    found = tx.find(SignIn, user_code=re.sub(r"[^A-Z]", "", user_code.upper()), state="pending")
    return found if found is not None and found.expires_at > tx.real_now else None


def decide(tx: Tx, user_code: str, token: str | None, slug: str, *, approve: bool) -> str:
    """As the token's user. None is the emulator's administrator, who approves as a workspace's first one.

    Gives that user's name.
    """
    sign_in = pending(tx, user_code)
    if token is None:
        default = next((each.slug for each in tx.run(workspaces.EVERY) if each.is_default), "")
        if not workspaces.enter_by_slug(tx, slug or default):
            raise Refusal(404, "workspace_not_found", "Name the workspace whose administrator is signing in")
        user = users.founder(tx)
    elif token.startswith(Kind.USER) and (found := tokens.enter_with(tx, token)):
        user = tx.get(CrewUser, id=found.subject_id)
    else:
        raise unauthorized("user")
    if sign_in is None:
        raise Refusal(404, "code_not_found", "That code is unknown, has expired or has been used")
    tx.update(sign_in, state="approved" if approve else "denied", user_id=user.id, home_id=tx.workspace_id)
    return user.name


def redeem(tx: Tx, device_code: str) -> Json:
    tx.lock()
    sign_in = tx.find(SignIn, device_hash=tokens.digest(device_code))
    if sign_in is None:
        raise Refusal(400, "invalid_grant", "The device code is unknown, or has been used")
    if sign_in.expires_at <= tx.real_now:
        raise Refusal(400, "expired_token", "The code has expired")
    if sign_in.state == "denied":
        raise Refusal(400, "access_denied", "The sign-in was denied")
    if sign_in.home_id is None or sign_in.user_id is None:
        early = tx.real_now - sign_in.polled_at < sign_in.interval * 0.9
        tx.update(sign_in, polled_at=tx.real_now, interval=sign_in.interval + early * _SLOW_DOWN_SECONDS)
        raise Refusal(400, "slow_down" if early else "authorization_pending", "Not approved yet", keep_changes=True)
    tx.delete(SignIn, user_code=sign_in.user_code)
    tx.enter(sign_in.home_id)
    if tx.find(CrewUser, id=sign_in.user_id) is None:
        raise Refusal(400, "access_denied", "The user who approved the sign-in is gone")
    return {"access_token": tokens.issue(tx, Kind.USER, sign_in.user_id), "token_type": "Bearer"}
