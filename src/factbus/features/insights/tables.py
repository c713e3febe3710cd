"""The views' tables, which are folded from the log, and the budgets."""

from sqlalchemy import Column, Index, Table

from factbus.store.columns import Bytes, Document, Flag, Instant, Number, Text, key, metadata, optional, required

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

# Each combination of names that a view has met, under a number. Only here and in the access map is a person named.
series = Table(
    "view_series",
    metadata,
    key("tenant_id", Number),
    key("view", Text),
    key("id", Number),
    optional("digest", Bytes),  # of source and names; dropped at erasure, as a name could be guessed from it
    required("source", Text),
    required("names", Text),  # JSON
    required("last_seq", Number),  # 0 once that event has expired
    Index("view_series_by_digest", "digest"),
    sqlite_with_rowid=False,
)

# Times in the spend and metric tables are microseconds, which are divided into hours and days.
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
)

budget_crossings = Table(
    "budget_crossings",
    metadata,
    key("tenant_id", Number),
    key("budget_id", Text),
    key("start", Number),
)

access_edges = Table(
    "access_edges",
    metadata,
    key("tenant_id", Number),
    key("basis", Text),
    key("origin", Text),
    key("resource", Text),
    key("mode", Text),
    key("origin_kind", Text),
    key("resource_kind", Text),
    key("source", Text),  # the event's, which a policy may hide
    key("signal", Text),  # the payload's `Source`
    key("confidence", Text),
    key("writing_tool", Text),
    key("grant_set", Text),
    required("grant_revision", Text),
    required("count", Number),
    required("first_seen", Instant),
    required("last_seen", Instant),
    required("last_seq", Number),  # 0 once that event has expired
    sqlite_with_rowid=False,
)

access_sessions = Table(
    "access_sessions",
    metadata,
    key("tenant_id", Number),
    key("session", Text),
    key("kind", Text),  # person or agent
    required("name", Text),
    required("doubt", Number),  # a report with less replaces the name
    required("source", Text),
    required("last_seq", Number),
    sqlite_with_rowid=False,
)

metric_samples = Table(
    "metric_samples",
    metadata,
    key("tenant_id", Number),
    key("series", Number),
    key("time", Number),
    required("value", Number),
    required("additive", Flag),
    required("source", Text),
    sqlite_with_rowid=False,
)
