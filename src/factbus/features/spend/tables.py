"""The spend view's tables, and the budgets."""

from sqlalchemy import Column, Table, false

from factbus.store.columns import Document, Flag, Instant, Number, Text, key, metadata, required

AMOUNTS = (
    "calls",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cost_micro_usd",
    "unpriced_calls",
    "calls_without_usage",
)

# Times are microseconds, which are divided into hours and days.
spend_totals = Table(
    "spend_totals",
    metadata,
    key("tenant_id", Number),
    key("grain", Text),
    key("start", Number),
    key("series", Number),
    *(required(name, Number) for name in AMOUNTS),
    sqlite_with_rowid=False,
)

spend_calls = Table(
    "spend_calls",
    metadata,
    key("tenant_id", Number),
    key("start", Number),  # of the hour
    key("seq", Number),
    required("time", Number),
    required("series", Number),
    *(required(name, Number) for name in AMOUNTS),
    sqlite_with_rowid=False,
)

budgets = Table(
    "budgets",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("name", Text),
    required("limit_micro_usd", Number),
    required("period", Text),
    required("scope", Document(dict[str, str])),
    required("provenance", Text),
    required("created_at", Instant),
    Column("timezone", Text, nullable=False, server_default="UTC"),
    Column("enforce", Flag, nullable=False, server_default=false()),
)

budget_totals = Table(
    "budget_totals",
    metadata,
    key("tenant_id", Number),
    key("budget_id", Text),
    key("start", Number),
    required("spent", Number),
    sqlite_with_rowid=False,
)

budget_crossings = Table(
    "budget_crossings",
    metadata,
    key("tenant_id", Number),
    key("budget_id", Text),
    key("start", Number),
)
