"""Suspensions and approval rules over time, and what is remembered of tool calls in order to notice a bypass."""

from sqlalchemy import Index, Table

from factbus.store.columns import Document, Instant, Number, Text, key, metadata, optional, required

# A row is in force from `since` and before `until`. Ended rows stay, since an attempt can be reported late.
suspensions = Table(
    "suspensions",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("agent", Text),
    optional("reason", Text),
    required("token_id", Text),
    required("since", Instant),
    optional("until", Instant),
    Index("suspensions_by_end", "tenant_id", "until"),
)

rule_versions = Table(
    "rule_versions",
    metadata,
    key("tenant_id", Number),
    key("policy_id", Text),
    key("version", Number),
    required("spec", Document()),
    required("since", Instant),
    optional("until", Instant),
)

# When each token last asked for the rules.
gate_checks = Table("gate_checks", metadata, key("token_id", Text), required("checked_at", Instant))

# A recent proposal, attempt or rejection. `subject` is a keyed hash of what it is looked up by.
call_marks = Table(
    "call_marks",
    metadata,
    key("tenant_id", Number),
    key("day", Number),
    key("subject", Number),
    key("time", Instant),
    sqlite_with_rowid=False,
)

# The operation (a keyed hash) that an approval was used for. `reporter` is empty, or the source of a second report.
approval_uses = Table(
    "approval_uses",
    metadata,
    key("tenant_id", Number),
    key("approval_id", Text),
    key("reporter", Text),
    required("operation", Number),
    optional("succeeded_attempt", Number),
    optional("succeeded_at", Instant),
)
