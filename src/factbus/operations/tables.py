"""Stored answers and timers."""

from sqlalchemy import Index, Table

from factbus.store.columns import Bytes, Instant, Number, Text, key, metadata, optional, required

answers = Table(
    "command_answers",
    metadata,
    key("tenant_id", Number),
    key("key", Text),  # a hash of the token's id and its Idempotency-Key
    required("fingerprint", Bytes),
    optional("answer", Text),  # JSON, or nothing once a person in it has been erased
)

timers = Table(
    "timers",
    metadata,
    key("tenant_id", Number),
    key("kind", Text),
    key("subject", Text),
    required("due_at", Instant),
    required("failures", Number),
    Index("timers_by_time", "due_at"),
)
