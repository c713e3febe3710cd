"""Each tenant gets its own count of edits and redactions, so that one's do not empty another's caches."""

from alembic import op

from factbus.store.columns import Number, key, required

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table("revisions", key("tenant_id", Number), required("edits", Number), required("redactions", Number))
