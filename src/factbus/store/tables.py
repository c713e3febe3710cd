"""The store's own tables."""

from sqlalchemy import Table

from factbus.store.columns import Bytes, Instant, Number, Text, key, metadata, optional, required

installation = Table(
    "installation",
    metadata,
    key("id", Text),
    required("key_check", Bytes),
    required("revision", Number),
)

# So that a server which is given one of these can say what became of it.
retired_master_keys = Table("retired_master_keys", metadata, key("key_check", Bytes), required("retired_at", Instant))

# How often each tenant has changed what servers keep in memory: its settings, and its records' payloads.
revisions = Table(
    "revisions",
    metadata,
    key("tenant_id", Number),
    required("edits", Number),
    required("redactions", Number),
)

servers = Table(
    "servers",
    metadata,
    key("id", Text),
    required("expires_at", Instant),
)

# The lease of each `LeasedTask`.
duties = Table(
    "duties",
    metadata,
    key("name", Text),
    optional("holder", Text),
    required("fence", Number),
)
