"""Fetching a run's records through the indexes, as one caller may see them."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.events.record import Record
from factbus.features.executions.api import GOVERNANCE_SOURCE
from factbus.features.executions.reading import COST, EDGE, RunRecords, run_of
from factbus.features.executions.steps import StepRecord
from factbus.features.executions.tables import execution_links
from factbus.features.executions.view import IndexKey, link
from factbus.ledger.archived.rows import fetch_ahead
from factbus.ledger.archived.segments import archived_through
from factbus.ledger.id_index import find_sealed
from factbus.ledger.index.lookups import SubjectIds, fetch_about, scan_indexed
from factbus.ledger.queries import Selection, records_at
from factbus.ledger.tables import identities
from factbus.ledger.tree import read_head
from factbus.store.transaction import Transaction

_SCAN_BATCH = 1000


class StepReader:
    """What the caller may not read comes without its payload, like a record that has expired or been erased."""

    def __init__(self, tx: Transaction, principal: Principal) -> None:
        self._tx = tx
        self._principal = principal
        self._tenant = principal.tenant
        self._names: dict[str, str] = {}

    def linked(self, *keys: IndexKey) -> sa.Select[int]:
        links = [link(self._tenant, key) for key in keys]
        columns = execution_links.c
        return sa.select(columns.seq).where(columns.tenant_id == self._tenant.id, columns.link.in_(links))

    def records(self, seqs: Iterable[int]) -> dict[int, Record]:
        """Those that are not damaged."""
        return {seq: self._as_shown(record) for seq, record in records_at(self._tx, self._tenant, list(seqs)).items()}

    def fetch_steps(self, *keys: IndexKey, limit: int) -> None:
        """Call before reading many runs one by one, so that those that are archived are fetched together."""
        if archived_through(self._tx, self._tenant):
            fetch_ahead(self._tx, self._tenant, self._seqs(keys, limit))

    def may_read(self, record: Record) -> bool:
        return self._principal.may_read(record.type, record.source)

    def steps_under(self, *keys: IndexKey, limit: int) -> RunRecords:
        """The first steps that have one of these keys, with what it takes to judge them."""
        seqs = self._seqs(keys, limit)
        own = self.records(seqs)
        steps = [StepRecord(record) for record in own.values() if record.payload]
        related_seqs = self._seqs({tie for step in steps for tie in step.asks}, limit)
        related = self.records(related_seqs)
        elsewhere = {step.parent_event_id for step in steps if step.parent_event_id}
        elsewhere -= {record.header.event_id for record in own.values()}
        parents = find_sealed(self._tx, self._tenant, elsewhere).values() if elsewhere else ()
        return RunRecords(
            own=list(own.values()),
            related=list(related.values()),
            parents=list(self.records(parent.seq for parent in parents).values()),
            damaged={*seqs, *related_seqs} - own.keys() - related.keys(),
        )

    def accesses_and_costs(self, run_ids: Collection[str], selection: Selection | None = None) -> Iterator[Record]:
        about: SubjectIds = [*(("run", id) for id in run_ids), *(("session", id) for id in run_ids)]
        found = self.about(about, selection or Selection(types=(EDGE, COST)))
        return (self._as_shown(record) for record in found if run_of(record) in run_ids)

    def name_of(self, actor_id: str, permission: str = "privacy:admin") -> str:
        """The person behind a pseudonym, for a reader who has the permission."""
        if not (actor_id.startswith("tok_") and self._principal.may(permission)):
            return actor_id
        if actor_id not in self._names:
            query = sa.select(identities.c.value).filter_by(tenant_id=self._tenant.id, token=actor_id)
            self._names[actor_id] = self._tx.scalar(query) or actor_id
        return self._names[actor_id]

    def named_step(self, record: Record) -> StepRecord:
        actor = record.header.actor
        # The approval itself names its deciders, and a vote's pseudonym is used nowhere else.
        is_vote = record.type == "approval.recorded" and record.source == GOVERNANCE_SOURCE
        permission = "governance:approval:read" if is_vote else "privacy:admin"
        return StepRecord(record, actor and replace(actor, id=self.name_of(actor.id, permission)))

    def about(self, subjects: SubjectIds, selection: Selection) -> Iterator[Record]:
        """Whole records, also those that the caller may not read, and perhaps some about other subjects."""
        fetch_about(self._tx, self._tenant, subjects, selection)
        first, last = 1, read_head(self._tx, self._tenant).size
        while subjects and first <= last:
            found, reached = scan_indexed(
                self._tx, self._tenant, first, last, limit=_SCAN_BATCH, selection=selection, about=subjects
            )
            yield from found
            first = reached + 1

    def _seqs(self, keys: Iterable[IndexKey], limit: int) -> Sequence[int]:
        return self._tx.scalars(self.linked(*keys).order_by("seq").limit(limit))

    def _as_shown(self, record: Record) -> Record:
        return record if self.may_read(record) else replace(record, payload=None, salt=None, extensions=None)
