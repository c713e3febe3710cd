"""Checkpoints that witnesses have cosigned, and why a witness is not cosigning."""

from alembic import op

from factbus.store.columns import Document, Instant, Number, Text, key, required

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    op.create_table(
        "cosigned_checkpoints",
        key("tenant_id", Number),
        key("epoch", Number),
        key("witness", Text),
        key("size", Number),
        required("note", Text),
        required("received_at", Instant),
    )
    op.create_table(
        "witness_problems",
        key("tenant_id", Number),
        key("witness", Text),
        required("problem", Text),
        required("since", Instant),
        required("reported", Document()),
    )
