"""Suspensions, enforced budgets, and what the server needs in order to notice a bypass."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

from factbus.store.columns import Document, Flag, Instant, Number, Text, key, optional, required, to_micros

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("budgets", sa.Column("enforce", Flag, nullable=False, server_default=sa.false()))
    op.create_table(
        "suspensions",
        key("tenant_id", Number),
        key("id", Text),
        required("agent", Text),
        optional("reason", Text),
        required("token_id", Text),
        required("since", Instant),
        optional("until", Instant),
    )
    op.create_index("suspensions_by_end", "suspensions", ["tenant_id", "until"])
    op.create_table(
        "rule_versions",
        key("tenant_id", Number),
        key("policy_id", Text),
        key("version", Number),
        required("spec", Document()),
        required("since", Instant),
        optional("until", Instant),
    )
    op.create_table("gate_checks", key("token_id", Text), required("checked_at", Instant))
    op.create_table(
        "call_marks",
        key("tenant_id", Number),
        key("day", Number),
        key("subject", Number),
        key("time", Instant),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "approval_uses",
        key("tenant_id", Number),
        key("approval_id", Text),
        key("reporter", Text),
        required("operation", Number),
        optional("succeeded_attempt", Number),
        optional("succeeded_at", Instant),
    )
    # The rules that exist are in force from the upgrade, so that no earlier call is judged by them.
    op.execute(
        "INSERT INTO rule_versions (tenant_id, policy_id, version, spec, since)"
        f" SELECT tenant_id, id, version, spec, {to_micros(datetime.now(UTC))} FROM policies"
        " WHERE kind = 'approval' AND enabled"
    )
