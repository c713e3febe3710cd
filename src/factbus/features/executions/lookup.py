"""Fetching a run's records through the index, as one reader may see them."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.events.record import Record
from factbus.features.executions.gaps import Gap, gaps_of
from factbus.features.executions.operations import Operation, operations_of
from factbus.features.executions.steps import GOVERNANCE_SOURCE, Evidence, in_order
from factbus.features.executions.tables import execution_links
from factbus.features.executions.view import Subject, link
from factbus.ledger.queries import records_at
from factbus.ledger.tables import identities
from factbus.store.transaction import Transaction

MAX_STEPS = 10_000


class Lookup:
    """The index may list records that cannot be shown: `missing` are withheld, expired or erased, `damaged` lost."""

    def __init__(self, tx: Transaction, principal: Principal) -> None:
        self.missing: set[int] = set()
        self.damaged: set[int] = set()
        self._tx = tx
        self._principal = principal
        self._tenant = principal.tenant
        self._names: dict[str, str] = {}

    def linked(self, *subjects: Subject) -> sa.Select[int]:
        links = [link(self._tenant, subject) for subject in subjects]
        columns = execution_links.c
        return sa.select(columns.seq).where(columns.tenant_id == self._tenant.id, columns.link.in_(links))

    def steps(self, *subjects: Subject) -> list[Evidence]:
        return self.steps_at(self._tx.scalars(self.linked(*subjects).order_by("seq").limit(MAX_STEPS)))

    def steps_at(self, seqs: Sequence[int]) -> list[Evidence]:
        sound = self.records(seqs)
        shown = {seq: record for seq, record in sound.items() if record.payload and self.may_read(record)}
        self.missing |= sound.keys() - shown.keys()
        self.damaged |= set(seqs) - sound.keys()
        return in_order([self._evidence(record) for record in shown.values()])

    def records(self, seqs: Iterable[int]) -> dict[int, Record]:
        """Those that are not damaged."""
        return records_at(self._tx, self._tenant, list(seqs))

    def may_read(self, record: Record) -> bool:
        return self._principal.may_read(record.type, record.source)

    def examine(self, steps: list[Evidence]) -> tuple[list[Operation], list[Gap]]:
        approvals = {("approval", step.approval_id) for step in steps if step.approval_id}
        operations = operations_of(steps, self.steps(*approvals))
        keys = {("idempotency_key", each.idempotency_key) for each in operations if each.idempotency_key}
        same_keys = self.steps(*keys)
        return operations, gaps_of(steps, operations, same_keys, self.missing, self.damaged)

    def name_of(self, actor_id: str, permission: str = "privacy:admin") -> str:
        """The person behind a pseudonym, for a reader who has the permission."""
        if not (actor_id.startswith("tok_") and self._principal.may(permission)):
            return actor_id
        if actor_id not in self._names:
            query = sa.select(identities.c.value).filter_by(tenant_id=self._tenant.id, token=actor_id)
            self._names[actor_id] = self._tx.scalar(query) or actor_id
        return self._names[actor_id]

    def _evidence(self, record: Record) -> Evidence:
        actor = record.header.actor
        # The approval itself names its deciders, and a vote's pseudonym is used nowhere else.
        is_vote = record.type == "approval.recorded" and record.source == GOVERNANCE_SOURCE
        permission = "governance:approval:read" if is_vote else "privacy:admin"
        return Evidence(record, actor and replace(actor, id=self.name_of(actor.id, permission)))
