"""The console's table."""

from sqlalchemy import Index, Table

from factbus.store.columns import Bytes, Instant, Text, key, metadata, required

# A pass is a session, a sign-in link or a form that was sent.
# It holds a token's id, and only the hash of its own secret.
passes = Table(
    "console_passes",
    metadata,
    key("hash", Bytes),
    required("kind", Text),
    required("token_id", Text),
    required("expires_at", Instant),
    Index("console_passes_by_expiry", "expires_at"),
)
