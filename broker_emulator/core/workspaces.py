"""Creating and removing workspaces."""

import re

import sqlalchemy as sa

from broker_emulator.core.effects import Evict
from broker_emulator.core.sql import Query, columns, table_of
from broker_emulator.core.tables import Table, Workspace
from broker_emulator.core.tx import Tx

EVERY = Query(table_of(Workspace).select().order_by(columns(Workspace).workspace_id), Workspace)
_BY_SLUG = Query(table_of(Workspace).select().where(columns(Workspace).slug == sa.bindparam("slug")), Workspace)


def create(tx: Tx, name: str, **values: object) -> None:
    """Make an empty workspace and enter it."""
    tx.lock()
    tx.workspace_id, tx.now = tx.new_id(), tx.real_now
    slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:40] or "workspace"
    if tx.run(_BY_SLUG, slug=slug):
        slug = f"{slug}-{tx.workspace_id}"
    tx.workspace = tx.insert(Workspace, name=name, slug=slug, created_at=tx.now, **values)


def enter_by_slug(tx: Tx, slug: str) -> bool:
    if workspace := tx.first(_BY_SLUG, slug=slug):
        tx.enter(workspace.workspace_id)
    return workspace is not None


def remove(tx: Tx) -> None:
    for model in Table.__subclasses__():
        tx.delete(model)
    tx.emit(Evict(1008, "workspace deleted"))
