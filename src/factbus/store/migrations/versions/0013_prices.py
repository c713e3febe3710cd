"""Tenants' prices, the samples that have been reversed, and the spans from which calls take their agent's name."""

import msgspec
import sqlalchemy as sa
from alembic import op

from factbus.store.columns import Bytes, Document, Instant, Number, Text, key, optional, required

revision = "0013"
down_revision = "0012"

_ROWS_AT_ONCE = 5000


def upgrade() -> None:
    op.create_table("price_lists", key("tenant_id", Number), required("prices", Document()))
    op.create_table(
        "span_links",
        key("tenant_id", Number),
        key("key", Text),
        key("token", Text),
        optional("parent", Text),
        optional("agent", Text),
        required("forget_at", Instant),
    )
    op.create_index("span_links_by_parent", "span_links", ["tenant_id", "parent"])
    op.create_index("span_links_by_expiry", "span_links", ["forget_at"])
    op.create_table(
        "waiting_edges",
        key("tenant_id", Number),
        key("id", Text),
        required("span", Text),
        required("draft", Document()),
        required("due_at", Instant),
    )
    op.create_index("waiting_edges_by_span", "waiting_edges", ["tenant_id", "span"])
    op.create_index("waiting_edges_by_due", "waiting_edges", ["due_at"])
    reversed_samples = op.create_table(
        "reversed_samples", key("tenant_id", Number), key("id", Text), optional("replaced_by", Text)
    )
    op.bulk_insert(reversed_samples, [{"tenant_id": tenant, "id": id} for tenant, id in _reversed_so_far()])


def _reversed_so_far() -> set[tuple[int, str]]:
    records = sa.table("records", sa.column("tenant_id"), sa.column("type"), sa.column("payload", Bytes))
    samples = sa.select(records.c.tenant_id, records.c.payload).where(records.c.type == "cost.sampled")
    found = set()
    for tenant, payload in op.get_bind().execute(samples.execution_options(yield_per=_ROWS_AT_ONCE)):
        if payload and b'"Reverses"' in payload and (id := msgspec.json.decode(payload).get("Reverses")):
            found.add((tenant, id))
    return found
