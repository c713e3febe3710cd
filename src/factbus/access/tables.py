"""Tokens, the people who sign in through a provider, and policies, as stored."""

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
    # A token with a `person_id` expires at `own_end` or at the end of that person's access, whichever comes first.
    optional("person_id", Text),
    optional("own_end", Instant),
    optional("is_sign_in", Flag),
    optional("other_roles", Document(list[str])),  # what a sign-in's groups give beyond `role`
    Index("tokens_by_hash", "hash", unique=True),
    Index("tokens_by_person", "person_id"),
)

# One row for the whole installation, as some providers keep only one refresh token for each account.
people = Table(
    "people",
    metadata,
    key("id", Text),
    required("issuer", Text),
    required("subject", Text),
    required("address", Text),
    required("groups", Document(list[str])),
    optional("refresh_token", Bytes),  # encrypted for `refresh_token_purpose`
    required("signed_in_at", Instant),
    required("confirmed_at", Instant),
    required("access_until", Instant),
    Index("people_by_subject", "issuer", "subject", unique=True),
)

# Every address that a person has had, and its part before the `@`. These are pseudonyms, so erasure leaves them.
person_names = Table(
    "person_names",
    metadata,
    key("tenant_id", Number),
    key("pseudonym", Text),
    key("person_id", Text),
    Index("person_names_by_person", "person_id"),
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
