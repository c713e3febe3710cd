"""The tables of the log itself."""

from sqlalchemy import Index, Table

from factbus.store.columns import Bytes, Document, Flag, Instant, Number, Text, key, metadata, optional, required

tenants = Table(
    "tenants",
    metadata,
    key("id", Number),
    required("name", Text),
    required("created_at", Instant),
    optional("encrypted_key", Bytes),  # None while the master key still derives it
    Index("tenants_by_name", "name", unique=True),
)

heads = Table(
    "heads",
    metadata,
    key("tenant_id", Number),
    required("size", Number),
    required("last_hash", Bytes),
    required("frontier", Bytes),
    optional("halted", Text),  # why the log may not be extended
)

# `type`, `source` and `event_time` repeat the header for queries. Nothing hashed is ever rebuilt from them.
records = Table(
    "records",
    metadata,
    key("tenant_id", Number),
    key("seq", Number),
    required("type", Text),
    required("source", Text),
    required("event_time", Instant),
    required("fingerprint", Bytes),
    required("header", Bytes),
    optional("salt", Bytes),
    optional("payload", Bytes),
    optional("extensions", Bytes),
    Index("records_by_type", "tenant_id", "type", "seq"),
)

event_ids = Table(
    "event_ids",
    metadata,
    key("tenant_id", Number),
    key("settled", Flag),
    key("id_hash", Number),
    key("seq", Number),
    sqlite_with_rowid=False,
)

tree_nodes = Table(
    "tree_nodes",
    metadata,
    key("tenant_id", Number),
    key("level", Number),
    key("position", Number),
    required("hash", Bytes),
)

identities = Table(
    "identities",
    metadata,
    key("tenant_id", Number),
    key("token", Text),
    required("value", Text),
    required("last_seq", Number),
    Index("identities_by_value", "value", postgresql_using="hash"),  # a value can be too long for a B-tree there
)

cursors = Table(
    "cursors",
    metadata,
    key("tenant_id", Number),
    key("name", Text),
    required("seq", Number),
)

# The ranges of records that are damaged in one section of a log, and whether a finding has reported them.
ledger_damage = Table(
    "ledger_damage",
    metadata,
    key("tenant_id", Number),
    key("section", Number),
    required("records", Document(list[tuple[int, int]])),
    required("tree", Document(list[tuple[int, int]])),
    required("reported", Flag),
)

# Damaged records that a view's cursor has passed. The view folds them in once they are repaired.
skipped_records = Table(
    "skipped_records",
    metadata,
    key("tenant_id", Number),
    key("reader", Text),
    key("first_seq", Number),
    required("last_seq", Number),
)


# A log's first key has no row. `seed` is encrypted, and is destroyed when the next key takes over.
signing_keys = Table(
    "signing_keys",
    metadata,
    key("tenant_id", Number),
    key("number", Number),
    required("epoch", Number),
    required("handover", Text),
    optional("seed", Bytes),
)

# What a halted log contradicts. One server may hold the checkpoint, and another be asked to accept the restore.
contradicted_checkpoints = Table(
    "contradicted_checkpoints",
    metadata,
    key("tenant_id", Number),
    key("epoch", Number),
    key("size", Number),
    required("note", Text),
)
