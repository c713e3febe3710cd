"""The access map's tables, and how long a name in them may be."""

from hashlib import sha256

from sqlalchemy import Index, Table

from factbus.store.columns import Bytes, Instant, Number, Text, key, metadata, optional, required

# Together with the event's source these must fit a PostgreSQL index entry, which holds 2,700 bytes.
MAX_BYTES = {"origin": 360, "resource": 800, "resource_kind": 100, "signal": 60, "writing_tool": 160, "grant_set": 150}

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
    optional("id", Bytes),  # a hash of the key, which differs between tenants
    Index("access_edges_by_id", "id"),
    Index("access_edges_by_resource", "tenant_id", "basis", "resource"),
    sqlite_with_rowid=False,
)

access_sightings = Table(
    "access_sightings",
    metadata,
    key("tenant_id", Number),
    key("seq", Number),
    required("edge", Bytes),
    required("at", Instant),
    Index("access_sightings_by_edge", "edge", "at"),
    Index("access_sightings_by_time", "tenant_id", "at"),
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


def storable(text: str, column: str) -> str:
    """The text as the map keeps it: without NUL, and if it is too long, cut and marked with a hash of the whole."""
    limit = MAX_BYTES[column]
    encoded = text.replace("\x00", "\N{SYMBOL FOR NULL}").encode(errors="replace")
    if len(encoded) <= limit:
        return encoded.decode()
    return f"{encoded[: limit - 19].decode(errors='ignore')}…{sha256(encoded).hexdigest()[:16]}"
