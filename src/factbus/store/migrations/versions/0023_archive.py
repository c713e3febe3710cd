"""The archive's place, its segments, and the summaries of what they hold."""

from alembic import op

from factbus.store.columns import Bytes, Flag, Instant, Number, Text, key, optional, required

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.create_table("archive_places", key("id", Text), required("place", Text))
    op.create_table(
        "archive_segments",
        key("tenant_id", Number),
        key("last_seq", Number),
        required("first_seq", Number),
        required("path", Text),
        optional("size", Number),
        required("is_pending", Flag),
        optional("problem", Text),
        sqlite_with_rowid=False,
    )
    op.create_index("archive_segments_pending", "archive_segments", ["tenant_id", "is_pending"])
    op.create_table(
        "archive_sections",
        key("tenant_id", Number),
        key("section", Number),
        required("payloads", Text),
        required("ids", Bytes),
    )
    op.create_table(
        "archive_kinds",
        key("tenant_id", Number),
        key("section", Number),
        key("type", Text),
        key("source", Text),
        required("members", Bytes),
        required("earliest", Instant),
        required("latest", Instant),
        required("record_bytes", Number),
    )
    op.create_index("archive_kinds_by_type", "archive_kinds", ["tenant_id", "type", "section"])
