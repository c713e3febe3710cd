"""A change of state that commits together with the events that record it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from factbus.events.admission import built_in
from factbus.events.payloads.built_in import AdminRecorded
from factbus.events.record import NO_CONTEXT, Context, Draft
from factbus.ledger.append import AppendedEvent, AppendOutcome
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Change:
    """A transaction that holds the tenant's head, so no other change to that tenant runs beside it."""

    tx: Transaction
    tenant: Tenant
    token_id: str | None
    append: Callable[[Sequence[Draft]], list[AppendOutcome]]

    @property
    def now(self) -> datetime:
        return self.tx.now

    def record(
        self, type: str, payload: Struct, *, source: str, id: str | None = None, context: Context = NO_CONTEXT
    ) -> AppendedEvent:
        """Append one event of a built-in module."""
        draft = built_in(
            type,
            payload,
            source=source,
            now=self.now,
            id=id,
            submitted_by=self.token_id,
            context=context,
            key=self.tenant.key,
        )
        [outcome] = self.append([draft])
        if not isinstance(outcome, AppendedEvent):
            raise outcome
        return outcome

    def record_admin(self, action: str, subject_id: str, **details: str | int | bool) -> AppendedEvent:
        """Put an administrative act, such as `token.created`, on the record. Details hold no secret or person."""
        subject_kind = action.partition(".")[0]
        payload = AdminRecorded(
            action=action, subject_kind=subject_kind, subject_id=subject_id, details=details or None
        )
        return self.record("admin.recorded", payload, source="factbus.admin")
