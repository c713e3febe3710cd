"""Tables for damage in a log, and for the events that a module gave up on."""

import sqlalchemy as sa
from alembic import op

from factbus.store.columns import Flag, Instant, Number, Text, key, required

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "ledger_damage",
        key("tenant_id", Number),
        key("section", Number),
        required("records", sa.Text),
        required("tree", sa.Text),
        required("reported", Flag),
    )
    op.create_table(
        "skipped_records",
        key("tenant_id", Number),
        key("reader", Text),
        key("first_seq", Number),
        required("last_seq", Number),
    )
    op.create_table(
        "bus_dead_letters",
        key("tenant_id", Number),
        key("id", Text),
        required("module", Text),
        required("seq", Number),
        required("event_id", Text),
        required("event_type", Text),
        required("error", Text),
        required("failed_at", Instant),
    )
