"""The metrics view's table."""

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
