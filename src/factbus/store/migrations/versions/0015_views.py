"""Budgets get a time zone, and the access map learns of tool calls and of whose each session is."""

import sqlalchemy as sa
from alembic import op

from factbus.store.columns import Number, Text, key, required

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("budgets", sa.Column("timezone", Text, nullable=False, server_default="UTC"))
    op.create_table(
        "access_sessions",
        key("tenant_id", Number),
        key("session", Text),
        key("kind", Text),
        required("name", Text),
        required("doubt", Number),
        required("source", Text),
        required("last_seq", Number),
        sqlite_with_rowid=False,
    )
    # The map reads the log again from its start, keeping its rows, and adds what it had passed over.
    op.execute("UPDATE cursors SET name = 'kept/access' WHERE name = 'view/access'")
