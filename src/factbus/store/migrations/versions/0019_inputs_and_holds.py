"""Kept inputs, holds, and what holds have kept back."""

from alembic import op

from factbus.store.columns import Bytes, Flag, Instant, Number, Text, key, optional, required

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "kept_inputs",
        key("tenant_id", Number),
        key("seq", Number),
        required("digest", Text),
        optional("content", Bytes),
        required("masked", Flag),
        required("kept_at", Instant),
    )
    op.create_index("kept_inputs_by_digest", "kept_inputs", ["tenant_id", "digest"])
    op.create_table(
        "holds",
        key("tenant_id", Number),
        key("id", Text),
        required("name", Text),
        optional("execution", Text),
        optional("actor", Text),
        optional("actor_key", Text),
        optional("since", Instant),
        optional("until", Instant),
        required("created_at", Instant),
    )
    op.create_table("overdue_records", key("tenant_id", Number), key("seq", Number), required("look_again", Flag))
    op.create_table("held_pseudonyms", key("tenant_id", Number), key("token", Text), key("seq", Number))
    op.create_index("held_pseudonyms_by_record", "held_pseudonyms", ["tenant_id", "seq"])
