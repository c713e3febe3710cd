"""Kept inputs. Each belongs to the record that seals its digest, and is deleted with that record's payload."""

from sqlalchemy import Index, Table

from factbus.store.columns import Bytes, Flag, Instant, Number, Text, key, metadata, optional, required

kept_inputs = Table(
    "kept_inputs",
    metadata,
    key("tenant_id", Number),
    key("seq", Number),
    required("digest", Text),
    optional("content", Bytes),  # encrypted JSON; None once erased, so that a late resend cannot bring it back
    required("masked", Flag),
    required("kept_at", Instant),
    Index("kept_inputs_by_digest", "tenant_id", "digest"),
)
