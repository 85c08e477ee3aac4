"""CrewX, and faults."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "command",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("type", sa.String(), nullable=False),
        sa.Column("machine_id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String()),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("lease_id", sa.String()),
        sa.Column("lease_ends_at", sa.Float()),
        sa.Column("outcome", sa.JSON(none_as_null=True)),
        sa.Column("extra", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index(
        "ix_command_lease_ends_at",
        "command",
        ["workspace_id", "lease_ends_at"],
        sqlite_where=sa.text("lease_ends_at IS NOT NULL"),
        postgresql_where=sa.text("lease_ends_at IS NOT NULL"),
    )
    op.create_index("ix_command_machine_id_state", "command", ["workspace_id", "machine_id", "state"])
    op.create_table(
        "crewagent",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("machine_id", sa.String(), nullable=False),
        sa.Column("folder_id", sa.String(), nullable=False),
        sa.Column("adapter", sa.String(), nullable=False),
        sa.Column("permission", sa.String(), nullable=False),
        sa.Column("model", sa.String()),
        sa.Column("instructions", sa.String()),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("wanted", sa.Boolean(), nullable=False),
        sa.Column("run_id", sa.String()),
        sa.Column("diagnostic", sa.JSON(none_as_null=True)),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index("ix_crewagent_name", "crewagent", ["workspace_id", "name"], unique=True)
    op.create_table(
        "crewmessage",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("unanswered", sa.Boolean(), nullable=False),
        sa.Column("event_id", sa.String()),
        sa.Column("in_reply_to", sa.String()),
        sa.PrimaryKeyConstraint("workspace_id", "agent_id", "seq"),
    )
    op.create_index("ix_crewmessage_agent_id_event_id", "crewmessage", ["workspace_id", "agent_id", "event_id"])
    op.create_index(
        "ix_crewmessage_agent_id_unanswered_seq", "crewmessage", ["workspace_id", "agent_id", "unanswered", "seq"]
    )
    op.create_index("ix_crewmessage_id", "crewmessage", ["workspace_id", "id"], unique=True)
    op.create_table(
        "crewuser",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index("ix_crewuser_id", "crewuser", ["id"])
    op.create_table(
        "machine",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("install_hash", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("platform", sa.String(), nullable=False),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("revoked", sa.Boolean(), nullable=False),
        sa.Column("last_heartbeat_at", sa.Float()),
        sa.Column("runtimes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("folders", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("policy", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("health", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index("ix_machine_install_hash", "machine", ["workspace_id", "install_hash"], unique=True)
    op.create_table(
        "run",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("machine_id", sa.String(), nullable=False),
        sa.Column("start_id", sa.String(), nullable=False),
        sa.Column("stop_id", sa.String()),
        sa.Column("stop_due_at", sa.Float()),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("started", sa.Boolean(), nullable=False),
        sa.Column("omissions", sa.Integer(), nullable=False),
        sa.Column("exit_reported", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.String()),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index("ix_run_machine_id_active", "run", ["workspace_id", "machine_id", "active"])
    op.create_index(
        "ix_run_stop_due_at",
        "run",
        ["workspace_id", "stop_due_at"],
        sqlite_where=sa.text("stop_due_at IS NOT NULL"),
        postgresql_where=sa.text("stop_due_at IS NOT NULL"),
    )
    op.create_table(
        "signin",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("user_code", sa.String(), nullable=False),
        sa.Column("device_hash", sa.String(), nullable=False),
        sa.Column("client", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.Column("interval", sa.Integer(), nullable=False),
        sa.Column("polled_at", sa.Float(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("user_id", sa.String()),
        sa.Column("home_id", sa.String()),
        sa.PrimaryKeyConstraint("workspace_id", "user_code"),
    )
    op.create_index("ix_signin_device_hash", "signin", ["workspace_id", "device_hash"], unique=True)
    op.add_column("workspace", sa.Column("crewx_profile", sa.String(), server_default="current", nullable=False))
    op.add_column("workspace", sa.Column("faults", sa.JSON(), server_default="[]", nullable=False))
