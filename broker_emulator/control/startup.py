"""The workspaces that `serve` begins with."""

from collections.abc import Sequence
from typing import NamedTuple

from broker_emulator.control import seeds
from broker_emulator.control.operations import ChangeWorkspace
from broker_emulator.control.seeds import Seed
from broker_emulator.core import tokens, workspaces
from broker_emulator.core.errors import Refusal
from broker_emulator.core.profile_names import PROFILE_NAMES
from broker_emulator.core.tables import StoredSeed, Token
from broker_emulator.core.tokens import Kind
from broker_emulator.core.tx import Tx
from broker_emulator.crewx import users
from broker_emulator.relay.workspaces import furnish

_USUAL = {f"{service}_profile": names[0] for service, names in PROFILE_NAMES.items()}


class Keys(NamedTuple):
    api_key: str | None = None
    user_token: str | None = None
    others_in_use: bool = False
    """Other replicas have keys of their own, which must go on working."""


class DefaultWorkspace(NamedTuple):
    id: str
    slug: str
    api_key: str
    user_token: str
    switched: list[str]
    """The profiles that it had been left on, and is no longer."""


def prepare(tx: Tx, wanted: Sequence[Seed], profiles: ChangeWorkspace, known: Keys) -> DefaultWorkspace:
    """The first seed is the default workspace's. One that has not changed since the last start is left alone."""
    before = [workspace for workspace in tx.run(workspaces.EVERY) if workspace.is_default]
    first, others = next(iter(wanted), None), wanted[1:]
    for position, seed in enumerate(others, 1):
        _ensure(tx, position, seed, is_default=False)
    _ensure(tx, 0, first, is_default=True)
    seeds.start_with(tx, profiles)
    changes = [(getattr(was, name), getattr(tx.workspace, name)) for was in before for name in _USUAL]
    switched = [f"{old} to {new}" for old, new in changes if old not in (new, *_USUAL.values())]
    api_key = (first and first.api_key) or known.api_key
    if api_key is None or not tokens.is_current(tx, tokens.digest(api_key), tx.workspace_id):
        # Keys are stored hashed, so a lost one is replaced. A seed's stays.
        seeded = (stored := tx.find(StoredSeed)) and stored.content.get("api_key")
        for token in tx.all(Token, subject_id=tx.workspace_id):
            if token.hash != seeded and not known.others_in_use:
                tx.delete(Token, hash=token.hash)
        api_key = tokens.issue(tx, Kind.WORKSPACE, tx.workspace_id)
    return DefaultWorkspace(
        tx.workspace_id, tx.workspace.slug, api_key, users.founders_token(tx, known.user_token), switched
    )


def _ensure(tx: Tx, position: int, seed: Seed | None, *, is_default: bool) -> None:
    try:
        if not _enter(tx, seed, is_default):
            named = seed is not None and "name" in seed.model_fields_set
            workspaces.create(tx, seed.name if seed and named else "default", is_default=is_default)
            furnish(tx)
        if seed is not None and not seeds.is_applied(tx, seed):
            seeds.apply(tx, seed)
    except Refusal as refusal:
        refusal.message = f"workspaces.{position}.{refusal.message}"
        raise


def _enter(tx: Tx, seed: Seed | None, is_default: bool) -> bool:
    """Anyone may make a workspace of any name, so only one that was seeded can be a seed's."""
    tx.lock()
    for workspace in tx.run(workspaces.EVERY):
        if workspace.is_default == is_default and (is_default or (seed and workspace.name == seed.name)):
            tx.enter(workspace.workspace_id)
            if is_default or tx.find(StoredSeed):
                return True
    return False
