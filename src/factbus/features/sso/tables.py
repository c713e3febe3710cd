"""Answers to `factbus login` that its command has yet to collect. The people are in `access/tables.py`."""

from sqlalchemy import Table

from factbus.store.columns import Document, Instant, Text, key, metadata, optional, required

login_answers = Table(
    "login_answers",
    metadata,
    key("code", Text),
    optional("person_id", Text),
    optional("tenant", Text),
    optional("refusal", Document(dict[str, str])),
    required("expires_at", Instant),
)
