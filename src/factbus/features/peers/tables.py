"""The tables of peers and bindings, and their rows."""

import sqlalchemy as sa
from msgspec import convert

from factbus.features.peers.api import Binding, BindingSpec
from factbus.features.work.tables import Rows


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


SPECS = Rows(
    "work_binding_specs",
    StoredSpec,
    sa.Index("work_binding_specs_by_name", "tenant_id", "name", "generation", unique=True),
    noun="peer",
    listed_by="bindings peers",
)
BINDINGS = Rows(
    "work_bindings",
    StoredBinding,
    sa.Index("work_bindings_by_item", "tenant_id", "work_item_id", "generation", unique=True),
    sa.Index("work_bindings_by_state", "tenant_id", "state", "spec_id"),
    noun="binding",
    listed_by="bindings list",
)
