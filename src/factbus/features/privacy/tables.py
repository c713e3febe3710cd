"""The clock readings from which retention tells how old records are."""

from sqlalchemy import Table

from factbus.store.columns import Instant, Number, key, metadata, required

clock_readings = Table(
    "clock_readings",
    metadata,
    key("tenant_id", Number),
    key("uptime", Number),  # microseconds for which servers have run with a retention
    required("wall_time", Instant),
    required("size", Number),  # of the log
)
