"""Tokens are shown once and stored as hashes. The prefix tells the kind."""

import hashlib
import secrets
from enum import StrEnum

from broker_emulator.core.tables import Token
from broker_emulator.core.tx import Tx


class Kind(StrEnum):
    WORKSPACE = "rk_live_"
    AGENT = "at_live_"
    NODE = "nt_live_"
    OBSERVER = "ot_live_"
    WEBHOOK = "wh_live_"
    USER = "crwu_"
    ENROLLMENT = "crwb_enroll_"
    MACHINE = "crwb_machine_"
    RUN = "crwr_"


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def new_admin_token() -> str:
    return f"em_admin_{secrets.token_hex(16)}"


def generate(kind: Kind) -> str:
    return kind + secrets.token_hex(24 if kind in (Kind.OBSERVER, Kind.WEBHOOK) else 16)


def issue(tx: Tx, kind: Kind, subject_id: str, expires_at: float | None = None) -> str:
    token = generate(kind)
    tx.insert(Token, hash=digest(token), kind=kind.value, subject_id=subject_id, expires_at=expires_at)
    return token


def revoke(tx: Tx, kind: Kind, subject_id: str) -> None:
    tx.delete(Token, subject_id=subject_id, kind=kind.value)


def replace(tx: Tx, kind: Kind, subject_id: str) -> str:
    revoke(tx, kind, subject_id)
    return issue(tx, kind, subject_id)


def rotate(tx: Tx, kind: Kind, subject_id: str, overlap: float) -> str:
    """Issue a new token. The current one works for `overlap` seconds more, and any older one ends now."""
    for token in tx.all(Token, subject_id=subject_id, kind=kind.value):
        if token.expires_at is None:
            tx.update(token, expires_at=tx.now + overlap)
        else:
            tx.delete(Token, hash=token.hash)
    return issue(tx, kind, subject_id)


def is_current(tx: Tx, token_hash: str, subject_id: str) -> bool:
    return tx.find(Token, hash=token_hash, subject_id=subject_id, expires_at=None) is not None


def enter_with(tx: Tx, token: str) -> Token | None:
    """Enter the token's workspace. None if the token is unknown or has expired."""
    if found := tx.find_anywhere(Token, hash=digest(token)):
        if tx.lock(found.workspace_id):
            return enter_with(tx, token)
        tx.enter(found.workspace_id)
        if found.expires_at is None or found.expires_at > tx.now:
            return found
    return None


def holder_of(tx: Tx, token_hash: str) -> str | None:
    """The workspace that has the token."""
    return found.workspace_id if (found := tx.find_anywhere(Token, hash=token_hash)) else None
