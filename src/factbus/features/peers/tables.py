"""The tables of peers and bindings, and their rows."""

import sqlalchemy as sa
from msgspec import convert

from factbus.features.peers.api import Binding, BindingSpec
from factbus.features.work.api.model import Party
from factbus.features.work.tables import Rows
from factbus.store.columns import Bytes, Document, Flag, Instant, Number, Text, key, metadata, optional, required

specs = sa.Table(
    "work_binding_specs",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("name", Text),
    required("generation", Number),
    required("protocol", Text),
    optional("origin", Text),
    optional("tool", Text),
    optional("text_argument", Text),
    required("auth_type", Text),
    required("timeout_seconds", Number),
    required("send_context_id", Flag),
    optional("token_id", Text),
    required("silence_seconds", Number),
    required("inbox", Document(Party)),
    required("created_at", Instant),
    optional("retired_at", Instant),
    optional("address", Bytes),
    sa.Index("work_binding_specs_by_name", "tenant_id", "name", "generation", unique=True),
)

bindings = sa.Table(
    "work_bindings",
    metadata,
    key("tenant_id", Number),
    key("id", Text),
    required("work_item_id", Text),
    required("generation", Number),
    required("spec_id", Text),
    required("spec_name", Text),
    required("spec_generation", Number),
    required("protocol", Text),
    required("direction", Text),
    required("state", Text),
    required("verdict", Text),
    required("code", Text),
    required("detail", Text),
    required("terminal", Flag),
    required("work_status", Text),
    required("lease_fence", Number),
    optional("external_id", Text),
    optional("message_id", Text),
    required("started_by", Document(Party)),
    required("reply_to", Document(Party)),
    optional("resolved_by", Document(Party)),
    optional("reason", Text),
    required("version", Number),
    required("created_at", Instant),
    required("updated_at", Instant),
    optional("sent_at", Instant),
    optional("heard_at", Instant),
    optional("cancel_requested_at", Instant),
    required("turn", Number),
    required("item_fence", Number),
    optional("server_id", Text),
    sa.Index("work_bindings_by_item", "tenant_id", "work_item_id", "generation", unique=True),
    sa.Index("work_bindings_by_state", "tenant_id", "state", "spec_id"),
)


class StoredSpec(BindingSpec, kw_only=True):
    address: bytes | None = None  # the URL and the credential, encrypted

    def shown(self) -> BindingSpec:
        return convert({name: getattr(self, name) for name in BindingSpec.__struct_fields__}, BindingSpec)


class StoredBinding(Binding, kw_only=True):
    turn: int = 0  # 1 for the work itself, and one more for each answer to a question
    item_fence: int = 0  # the item's fence as the binding last left it
    server_id: str | None = None  # the server that is making this turn's call, until it ends

    def shown(self) -> Binding:
        return convert({name: getattr(self, name) for name in Binding.__struct_fields__}, Binding)


SPECS = Rows(specs, StoredSpec, "peer", "bindings peers")
BINDINGS = Rows(bindings, StoredBinding, "binding", "bindings list")
