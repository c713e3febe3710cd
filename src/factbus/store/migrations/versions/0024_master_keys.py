"""Replacing the master key: the checks of earlier ones, and tenants' keys, which can then no longer be derived."""

from alembic import op

from factbus.store.columns import Bytes, Instant, key, optional, required

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.create_table("retired_master_keys", key("key_check", Bytes), required("retired_at", Instant))
    op.add_column("tenants", optional("encrypted_key", Bytes))
