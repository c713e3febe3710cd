"""The metrics view's tables."""

from sqlalchemy import Table

from factbus.store.columns import Flag, Number, Text, key, metadata, required

metric_samples = Table(
    "metric_samples",
    metadata,
    key("tenant_id", Number),
    key("series", Number),
    key("time", Number),  # microseconds
    required("value", Number),
    required("additive", Flag),
    required("source", Text),
    sqlite_with_rowid=False,
)

metric_days = Table(
    "metric_days",
    metadata,
    key("tenant_id", Number),
    key("series", Number),
    key("day", Number),  # its start, in microseconds
    key("additive", Flag),
    key("source", Text),
    required("samples", Number),
    required("high", Number),  # the two halves of the values' sum
    required("low", Number),
    required("latest", Number),
    sqlite_with_rowid=False,
)
