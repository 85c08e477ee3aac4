"""Alembic's entry point. `core.database` passes in the connection."""

from alembic import context

from broker_emulator.core.tables import Table

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Table.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
