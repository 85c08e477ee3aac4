"""Relay profiles, seeds, simulated nodes, the queue's limit, and search on PostgreSQL."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("workspace", sa.Column("relay_profile", sa.String(), nullable=False, server_default="compatible"))
    op.add_column("workspace", sa.Column("epoch", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("workspace", sa.Column("queued", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("provider", sa.Column("simulation", sa.JSON(none_as_null=True)))
    op.create_table(
        "storedseed",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("content", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id"),
    )
    if op.get_bind().dialect.name == "postgresql":
        words = "to_tsvector('simple', regexp_replace(lower(left(text, 100000)), '[^a-z0-9]+', ' ', 'g'))"
        op.execute(f"CREATE INDEX message_search ON message USING gin (({words}))")
