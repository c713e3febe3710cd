"""The tables that say where a run's records are. They hold only what headers hold, so erasure has nothing to remove."""

from sqlalchemy import Index, Table

from factbus.store.columns import Bytes, Instant, Number, Text, key, metadata, optional, required

executions = Table(
    "executions",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("first_seq", Number),
    optional("parent_id", Text),
    optional("actor_id", Text),
    required("started_at", Instant),
    required("last_step_at", Instant),
    required("step_count", Number),
    Index("executions_in_order", "tenant_id", "first_seq"),
    Index("executions_by_parent", "tenant_id", "parent_id"),
)

# Everyone who acted in each run, which is named by its `first_seq`.
execution_actors = Table(
    "execution_actors",
    metadata,
    key("tenant_id", Number),
    key("actor_id", Text),
    key("first_seq", Number),
    Index("execution_actors_by_run", "tenant_id", "first_seq"),
    sqlite_with_rowid=False,
)

# `link` is a keyed hash of something that records are looked up by, such as an external reference.
execution_links = Table("execution_links", metadata, key("tenant_id", Number), key("link", Bytes), key("seq", Number))
