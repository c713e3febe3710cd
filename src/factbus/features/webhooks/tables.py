"""The tables of subscriptions and their deliveries."""

import sqlalchemy as sa
from sqlalchemy import Index, Table

from factbus.access.cedar import Identity
from factbus.features.webhooks.api import SubscriptionOptions
from factbus.features.webhooks.delivery import DeliveryAttempt
from factbus.features.webhooks.filters import SubscriptionFilter
from factbus.features.webhooks.retry import EndpointHealth
from factbus.store.columns import Bytes, Document, Instant, Number, Text, key, metadata, optional, required

subscriptions = Table(
    "subscriptions",
    metadata,
    key("id", Text),
    required("tenant_id", Number),
    required("options", Document(SubscriptionOptions)),
    required("credentials", Bytes),
    required("makers", Document(tuple[Identity, ...])),
    required("filters", Document(tuple[SubscriptionFilter, ...])),
    required("created_at", Instant),
    required("updated_at", Instant),
    Index("subscriptions_by_tenant", "tenant_id", "id"),
)

# Every matching record up to `cursor` has had its row. The totals spare a status from counting rows.
progress = Table(
    "subscription_progress",
    metadata,
    key("subscription_id", Text),
    required("saves", Number),
    required("cursor", Number),
    required("health", Document(EndpointHealth)),
    required("waiting", Number),
    required("delivered", Number),
    required("dead", Number),
    required("denied", Number),
    required("redacted", Number),
)

replays = Table(
    "replays",
    metadata,
    key("subscription_id", Text),
    key("number", Number),
    required("id", Text),
    required("filter", Document(SubscriptionFilter)),
    required("to_seq", Number),
    required("cursor", Number),
    required("created_at", Instant),
)

# Spelt out, since a database uses a partial index only for a query that repeats its condition without parameters.
UNDELIVERED = sa.text("status != 'delivered'")
SCHEDULED = sa.text("next_attempt_at IS NOT NULL")

# Both indexes leave out what has been delivered, so the usual row never touches them.
deliveries = Table(
    "deliveries",
    metadata,
    key("subscription_id", Text),
    key("event_seq", Number),
    key("replay", Number),
    key("audit", Number),
    required("event_id", Text),
    required("event_type", Text),
    required("accepted_at", Instant),
    required("status", Text),
    required("attempts", Number),
    required("failures", Number),
    optional("next_attempt_at", Instant),
    optional("last_status", Text),
    optional("reason", Text),
    required("history", Document(tuple[DeliveryAttempt, ...])),
    required("updated_at", Instant),
    Index(
        "deliveries_by_status",
        *("subscription_id", "status", "event_seq"),
        sqlite_where=UNDELIVERED,
        postgresql_where=UNDELIVERED,
    ),
    Index("deliveries_due", "subscription_id", "next_attempt_at", sqlite_where=SCHEDULED, postgresql_where=SCHEDULED),
)
