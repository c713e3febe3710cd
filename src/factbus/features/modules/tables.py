"""The table of events that a module gave up on."""

from sqlalchemy import Table

from factbus.store.columns import Instant, Number, Text, key, metadata, required

# `id` is the position, padded so that it sorts, and the module. `error` is an exception's class, never its text.
bus_dead_letters = Table(
    "bus_dead_letters",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("module", Text),
    required("seq", Number),
    required("event_id", Text),
    required("event_type", Text),
    required("error", Text),
    required("failed_at", Instant),
)
