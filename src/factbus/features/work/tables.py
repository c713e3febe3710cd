"""The tables of shared work."""

from sqlalchemy import Index, Table

from factbus.events.payloads.messages import Fulfillment
from factbus.features.work.api.model import Criterion, Lease, Party
from factbus.store.columns import Document, Flag, Instant, Number, Text, key, metadata, optional, required

items = Table(
    "work_items",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("workspace_id", Text),
    required("title", Text),
    optional("brief_md", Text),
    required("priority", Number),
    required("status", Text),
    optional("reason", Text),
    optional("owner", Document(Party)),
    required("owner_epoch", Number),
    required("fence", Number),
    optional("lease", Document(Lease)),
    required("expiries_in_a_row", Number),
    required("acceptance", Document(list[Criterion])),
    required("version", Number),
    required("event_seq", Number),
    required("created_by", Document(Party)),
    optional("submitted_by", Document(Party)),
    required("created_at", Instant),
    required("updated_at", Instant),
    optional("archived_at", Instant),
    Index("work_items_by_status", "tenant_id", "status", "priority", "id"),
)

dependencies = Table(
    "work_dependencies",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("depends_on", Text),
    optional("removed_at", Instant),
    Index("work_dependencies_by_item", "tenant_id", "work_item_id", "depends_on", unique=True),
)

decisions = Table(
    "work_decisions",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("key", Text),
    required("operation", Text),
    optional("statement", Text),
    optional("rationale", Text),
    required("effective", Flag),
    required("decided_by", Document(Party)),
    required("decided_at", Instant),
    Index("work_decisions_by_item", "tenant_id", "work_item_id", "key"),
)

sessions = Table(
    "work_sessions", metadata, key("tenant_id", Number), key("sid", Text), required("party", Document(Party))
)

messages = Table(
    "work_messages",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("delivery_id", Text),
    required("kind", Text),
    optional("work_item_id", Text),
    required("sender", Document(Party)),
    required("recipient", Document(Party)),
    required("reader", Document(Party)),
    optional("content", Text),
    required("state", Text),
    required("delivery_state", Text),
    required("fulfillment", Document(Fulfillment)),
    optional("ack_due_at", Instant),
    optional("expires_at", Instant),
    optional("acknowledged_at", Instant),
    required("escalate_to", Document(list[Party])),
    required("automation_depth", Number),
    optional("source_message_id", Text),
    optional("escalated_as", Text),
    optional("rerouted_as", Text),
    optional("decision_request_id", Text),
    optional("handoff_id", Text),
    required("version", Number),
    required("delivery_version", Number),
    required("event_seq", Number),
    required("created_at", Instant),
    Index("work_messages_by_reader", "tenant_id", "reader", "state", "acknowledged_at", "id"),
    Index("work_messages_by_item", "tenant_id", "work_item_id", "id"),
)

decision_requests = Table(
    "work_decision_requests",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("message_id", Text),
    required("key", Text),
    required("question", Text),
    required("options", Document(list[str])),
    required("requester", Document(Party)),
    required("decider", Document(Party)),
    required("state", Text),
    optional("note", Text),
    optional("choice", Text),
    optional("decision_id", Text),
    required("version", Number),
    required("created_at", Instant),
    required("expires_at", Instant),
    Index("work_decision_requests_by_item", "tenant_id", "work_item_id", "key"),
)

handoffs = Table(
    "work_handoffs",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("message_id", Text),
    required("delivery_id", Text),
    required("offered_by", Document(Party)),
    required("target", Document(Party)),
    required("reader", Document(Party)),
    required("owner_epoch", Number),
    required("lease_fence", Number),
    required("state", Text),
    optional("reason", Text),
    required("version", Number),
    required("created_at", Instant),
    required("expires_at", Instant),
    Index("work_handoffs_by_item", "tenant_id", "work_item_id", "state"),
)
