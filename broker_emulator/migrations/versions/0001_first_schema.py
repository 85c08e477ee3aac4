"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "action",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("node_id", sa.String()),
        sa.Column("provider", sa.String()),
        sa.Column("agent_id", sa.String()),
        sa.Column("is_global", sa.Boolean(), nullable=False),
        sa.Column("registered", sa.Boolean(), nullable=False),
        sa.Column("queue", sa.Boolean(), nullable=False),
        sa.Column("input_schema", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("output_schema", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("available_to", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index(
        "ix_action_name_node_id",
        "action",
        ["workspace_id", "name", "node_id"],
        sqlite_where=None,
        postgresql_where=None,
    )
    op.create_index(
        "ix_action_node_id_provider",
        "action",
        ["workspace_id", "node_id", "provider"],
        sqlite_where=None,
        postgresql_where=None,
    )
    op.create_table(
        "agent",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("type", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("last_seen", sa.Float(), nullable=False),
        sa.Column("present_until", sa.Float()),
        sa.Column("disconnected", sa.Boolean(), nullable=False),
        sa.Column("node_id", sa.String(), nullable=False),
        sa.Column("provider", sa.String()),
        sa.Column("connection_id", sa.String()),
        sa.Column("binding_id", sa.String(), nullable=False),
        sa.Column("bound_at", sa.Float(), nullable=False),
        sa.Column("priority", sa.BigInteger(), nullable=False),
        sa.Column("session_ref", sa.String()),
        sa.Column("origin_node_id", sa.String()),
        sa.Column("spawn_id", sa.String()),
        sa.Column("deregistered", sa.Boolean(), nullable=False),
        sa.Column("last_seq", sa.Integer(), nullable=False),
        sa.Column("ack_seq", sa.Integer(), nullable=False),
        sa.Column("open_deliveries", sa.Integer(), nullable=False),
        sa.Column("mailbox_due_at", sa.Float()),
        sa.Column("event_seq", sa.Integer(), nullable=False),
        sa.Column("persona", sa.String()),
        sa.Column("capabilities", sa.JSON(none_as_null=True)),
        sa.Column("meta", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index(
        "ix_agent_name", "agent", ["workspace_id", "name"], unique=True, sqlite_where=None, postgresql_where=None
    )
    op.create_index("ix_agent_node_id", "agent", ["workspace_id", "node_id"], sqlite_where=None, postgresql_where=None)
    op.create_table(
        "agentevent",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("sequence", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("type", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("payload", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "agent_id", "sequence"),
    )
    op.create_table(
        "channel",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("created_by", sa.String()),
        sa.Column("archived", sa.Boolean(), nullable=False),
        sa.Column("dm_type", sa.String()),
        sa.Column("topic", sa.String()),
        sa.Column("meta", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index(
        "ix_channel_name", "channel", ["workspace_id", "name"], unique=True, sqlite_where=None, postgresql_where=None
    )
    op.create_table(
        "delivery",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("message_id", sa.String(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("channel_id", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("mode", sa.String(), nullable=False),
        sa.Column("reason", sa.String()),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.Column("updated_at", sa.Float()),
        sa.Column("delivered_at", sa.Float()),
        sa.Column("available_at", sa.Float()),
        sa.Column("settled_at", sa.Float()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.String()),
        sa.Column("retryable", sa.Boolean()),
        sa.PrimaryKeyConstraint("workspace_id", "agent_id", "message_id"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "ix_delivery_agent_id_settled_at_seq",
        "delivery",
        ["workspace_id", "agent_id", "settled_at", "seq"],
        sqlite_where=sa.text("settled_at IS NULL"),
        postgresql_where=sa.text("settled_at IS NULL"),
    )
    op.create_table(
        "invocation",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("seq", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("action_name", sa.String(), nullable=False),
        sa.Column("capability", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("dispatched_at", sa.Float()),
        sa.Column("completed_at", sa.Float()),
        sa.Column("due_at", sa.Float()),
        sa.Column("caller_id", sa.String()),
        sa.Column("caller_name", sa.String()),
        sa.Column("agent_id", sa.String()),
        sa.Column("trigger_id", sa.String()),
        sa.Column("node_id", sa.String()),
        sa.Column("provider", sa.String()),
        sa.Column("connection_id", sa.String()),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("is_child", sa.Boolean(), nullable=False),
        sa.Column("reserved", sa.Boolean(), nullable=False),
        sa.Column("duration_ms", sa.Float()),
        sa.Column("error", sa.String()),
        sa.Column("earlier_attempts", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("input", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("output", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index(
        "ix_invocation_completed_at_node_id_provider",
        "invocation",
        ["workspace_id", "completed_at", "node_id", "provider"],
        sqlite_where=sa.text("completed_at IS NULL"),
        postgresql_where=sa.text("completed_at IS NULL"),
    )
    op.create_index(
        "ix_invocation_due_at",
        "invocation",
        ["workspace_id", "due_at"],
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "ix_invocation_seq", "invocation", ["workspace_id", "seq"], sqlite_where=None, postgresql_where=None
    )
    op.create_table(
        "logpage",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("log", sa.String(), nullable=False),
        sa.Column("last_seq", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("entries", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "log", "last_seq"),
    )
    op.create_table(
        "member",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("channel_id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("agent_name", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("joined_at", sa.Float(), nullable=False),
        sa.Column("muted", sa.Boolean(), nullable=False),
        sa.Column("last_read_id", sa.String()),
        sa.Column("last_read_at", sa.Float()),
        sa.Column("unread", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "channel_id", "agent_id"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "ix_member_agent_id", "member", ["workspace_id", "agent_id"], sqlite_where=None, postgresql_where=None
    )
    op.create_table(
        "mention",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("channel_id", sa.String(), nullable=False),
        sa.Column("message_id", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "name", "channel_id", "message_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "message",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("channel_id", sa.String(), nullable=False),
        sa.Column("thread_id", sa.String()),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("agent_name", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("mode", sa.String(), nullable=False),
        sa.Column("reply_count", sa.Integer(), nullable=False),
        sa.Column("read_by_count", sa.Integer(), nullable=False),
        sa.Column("has_reactions", sa.Boolean(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("blocks", sa.JSON(none_as_null=True)),
        sa.Column("meta", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index(
        "ix_message_channel_id_thread_id_id_agent_id",
        "message",
        ["workspace_id", "channel_id", "thread_id", "id", "agent_id"],
        sqlite_where=None,
        postgresql_where=None,
    )
    op.create_table(
        "node",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("seq", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("machine_id", sa.String()),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("online", sa.Boolean(), nullable=False),
        sa.Column("last_heartbeat_at", sa.Float()),
        sa.Column("max_agents", sa.BigInteger(), nullable=False),
        sa.Column("tags", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("capabilities", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("direct_agent", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index(
        "ix_node_name", "node", ["workspace_id", "name"], unique=True, sqlite_where=None, postgresql_where=None
    )
    op.create_table(
        "observer",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("description", sa.String()),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("updated_at", sa.Float()),
        sa.Column("expires_at", sa.Float()),
        sa.Column("revoked_at", sa.Float()),
        sa.Column("last_used_at", sa.Float()),
        sa.Column("scopes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("filters", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_table(
        "provider",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("node_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("seq", sa.String(), nullable=False),
        sa.Column("instance_id", sa.String(), nullable=False),
        sa.Column("connection_id", sa.String()),
        sa.Column("online", sa.Boolean(), nullable=False),
        sa.Column("handlers_live", sa.Boolean(), nullable=False),
        sa.Column("seen_at", sa.Float(), nullable=False),
        sa.Column("load", sa.Float()),
        sa.Column("active_agents", sa.BigInteger(), nullable=False),
        sa.Column("max_agents", sa.BigInteger(), nullable=False),
        sa.Column("has_cursor", sa.Boolean(), nullable=False),
        sa.Column("inventory_due", sa.Boolean(), nullable=False),
        sa.Column("tags", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("capabilities", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "node_id", "name"),
    )
    op.create_index(
        "ix_provider_connection_id",
        "provider",
        ["workspace_id", "connection_id"],
        sqlite_where=None,
        postgresql_where=None,
    )
    op.create_table(
        "reaction",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("message_id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("emoji", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("agent_name", sa.String(), nullable=False),
        sa.Column("author_id", sa.String(), nullable=False),
        sa.Column("channel_id", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "message_id", "agent_id", "emoji"),
    )
    op.create_index(
        "ix_reaction_author_id_id",
        "reaction",
        ["workspace_id", "author_id", "id"],
        sqlite_where=None,
        postgresql_where=None,
    )
    op.create_table(
        "receipt",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("message_id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("agent_name", sa.String(), nullable=False),
        sa.Column("read_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "message_id", "agent_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "replay",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("fingerprint", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.Column("answer", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "scope"),
    )
    op.create_index(
        "ix_replay_expires_at", "replay", ["workspace_id", "expires_at"], sqlite_where=None, postgresql_where=None
    )
    op.create_table(
        "stream",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("connection_id", sa.String(), nullable=False),
        sa.Column("observer_id", sa.String()),
        sa.PrimaryKeyConstraint("workspace_id", "connection_id"),
    )
    op.create_table(
        "token",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("subject_id", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Float()),
        sa.PrimaryKeyConstraint("workspace_id", "hash"),
    )
    op.create_index("ix_token_hash", "token", ["hash"], unique=True)
    op.create_index(
        "ix_token_subject_id", "token", ["workspace_id", "subject_id"], sqlite_where=None, postgresql_where=None
    )
    op.create_table(
        "trigger",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("action_name", sa.String(), nullable=False),
        sa.Column("channel", sa.String()),
        sa.Column("pattern", sa.String()),
        sa.Column("mention", sa.Boolean()),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("updated_at", sa.Float()),
        sa.Column("last_triggered_at", sa.Float()),
        sa.Column("slow", sa.Boolean(), nullable=False),
        sa.Column("burst_started_at", sa.Float(), nullable=False),
        sa.Column("burst_size", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_table(
        "triggerjob",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("message_id", sa.String(), nullable=False),
        sa.Column("from_node", sa.Boolean(), nullable=False),
        sa.Column("trigger_id", sa.String()),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index("ix_triggerjob_id", "triggerjob", ["id"])
    op.create_table(
        "triggerset",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("revision", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id"),
    )
    op.create_table(
        "webhook",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("channel_id", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("workspace_id", "id"),
    )
    op.create_index("ix_webhook_id", "webhook", ["id"])
    op.create_table(
        "workspace",
        sa.Column("workspace_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("slug", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("is_default", sa.Boolean(), nullable=False),
        sa.Column("clock_offset", sa.Float(), nullable=False),
        sa.Column("timers", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("system_prompt", sa.String()),
        sa.Column("meta", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("expires_at", sa.Float()),
        sa.PrimaryKeyConstraint("workspace_id"),
        sa.UniqueConstraint("slug"),
    )
    op.create_index("ix_workspace_name", "workspace", ["name"])
    if op.get_bind().dialect.name != "sqlite":
        return
    op.execute("CREATE VIRTUAL TABLE message_search USING fts5(text, ids, content='')")
    op.execute(
        "CREATE TRIGGER message_indexed AFTER INSERT ON message BEGIN INSERT INTO message_search(rowid, text,"
        " ids) VALUES (CAST(new.id AS INTEGER), new.text, new.workspace_id || ' ' || new.channel_id || ' ' ||"
        " new.agent_id); END"
    )
    op.execute(
        "CREATE TRIGGER message_unindexed AFTER DELETE ON message BEGIN INSERT INTO "
        "message_search(message_search, rowid, text, ids) VALUES ('delete', CAST(old.id AS INTEGER), "
        "old.text, old.workspace_id || ' ' || old.channel_id || ' ' || old.agent_id); END"
    )
