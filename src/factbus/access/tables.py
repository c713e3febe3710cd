"""Tokens and policies, as stored."""

from sqlalchemy import Index, Table

from factbus.access.cedar import Identity
from factbus.store.columns import Bytes, Document, Flag, Instant, Number, Text, key, metadata, optional, required

tokens = Table(
    "tokens",
    metadata,
    key("id", Text),
    required("tenant_id", Number),
    required("hash", Bytes),
    required("name", Text),
    required("role", Text),
    optional("user", Text),
    optional("agent", Text),
    required("system_permissions", Document(list[str])),
    required("makers", Document(tuple[Identity, ...])),
    required("created_at", Instant),
    optional("expires_at", Instant),
    optional("revoked_at", Instant),
    optional("last_seen_at", Instant),
    optional("labels", Document(dict[str, str])),
    required("groups", Document(list[str])),
    Index("tokens_by_hash", "hash", unique=True),
)

policies = Table(
    "policies",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("name", Text),
    required("kind", Text),
    required("enabled", Flag),
    required("spec", Document()),
    required("version", Number),
    required("created_at", Instant),
    required("updated_at", Instant),
)
