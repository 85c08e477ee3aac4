"""Relay profiles, seeds and simulated nodes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("workspace", sa.Column("relay_profile", sa.String(), nullable=False, server_default="compatible"))
    op.add_column("workspace", sa.Column("epoch", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("provider", sa.Column("simulation", sa.JSON(none_as_null=True)))
    op.create_table(
        "storedseed",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("content", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id"),
    )
