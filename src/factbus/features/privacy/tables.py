"""Holds and what they have kept back, and the clock readings from which retention tells how old records are."""

from sqlalchemy import Index, Table

from factbus.store.columns import Flag, Instant, Number, Text, key, metadata, optional, required

clock_readings = Table(
    "clock_readings",
    metadata,
    key("tenant_id", Number),
    key("uptime", Number),  # microseconds for which servers have run with a retention
    required("wall_time", Instant),
    required("size", Number),  # of the log
)

holds = Table(
    "holds",
    metadata,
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

# Records that retention has passed over because of a hold. Releasing any hold sets `look_again`.
overdue_records = Table(
    "overdue_records", metadata, key("tenant_id", Number), key("seq", Number), required("look_again", Flag)
)

# The pseudonyms in records that were kept back. Whom they stand for is known until those payloads go.
held_pseudonyms = Table(
    "held_pseudonyms",
    metadata,
    key("tenant_id", Number),
    key("token", Text),
    key("seq", Number),
    Index("held_pseudonyms_by_record", "tenant_id", "seq"),
)
