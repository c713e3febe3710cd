"""The cost samples that one transaction enters and takes back, so that all of them in the log add up to the truth."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from factbus.connectors.calls.reports import key_of
from factbus.events.admission import built_in
from factbus.events.payloads import CostSample
from factbus.events.record import Context, Draft, Redaction
from factbus.ids import derived_id
from factbus.ledger.id_index import find_sealed
from factbus.ledger.queries import records_at
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

COST = "cost.sampled"

_decode_sample = msgspec.json.Decoder(CostSample).decode


class Settled(Draft, kw_only=True, gc=False):
    """A draft that has been through merging, and is not to be taken for one more report."""


class CostEntry(NamedTuple):
    """A sample with its envelope. Its corrections keep the source, so whoever filters by source still adds up."""

    id: str
    sample: CostSample
    source: str
    context: Context
    redaction: Redaction | None

    @classmethod
    def of(cls, draft: Draft) -> "CostEntry":
        return cls(draft.id, _decode_sample(draft.payload), draft.source.service, draft.context, draft.redaction)


class CostCorrections:
    def __init__(self, tx: Transaction, tenant: Tenant) -> None:
        self.tx = tx
        self.tenant = tenant
        self._reversals: list[Draft] = []
        self._additions: list[Draft] = []

    @property
    def drafts(self) -> list[Draft]:
        """Reversals come first, so that a reader's running total never overshoots."""
        return [Settled(**asdict(draft)) for draft in (*self._reversals, *self._additions)]

    def look_up(self, ids: Collection[str]) -> dict[str, CostEntry]:
        """Samples in the log, but not those whose payloads have expired or been erased."""
        if not ids:
            return {}
        seqs = [sealed.seq for sealed in find_sealed(self.tx, self.tenant, ids).values()]
        entries = (
            CostEntry(it.header.event_id, _decode_sample(it.payload), it.source, it.header.context, it.header.redaction)
            for it in records_at(self.tx, self.tenant, seqs).values()
            if it.payload
        )
        return {entry.id: entry for entry in entries}

    def add(self, draft: Draft) -> str:
        self._additions.append(draft)
        return draft.id

    def enter(self, sample: CostSample, *, like: CostEntry, key: str, by: str | None) -> str:
        return self.add(self._draft(sample, like, key, by))

    def reverse(self, entry: CostEntry, *, by: str | None) -> None:
        negated = {name: -value for name, value in asdict(entry.sample).items() if type(value) is int}
        reversal = replace(entry.sample, reverses=entry.id, **negated)
        self._reversals.append(self._draft(reversal, entry, key_of("reversal", entry.id), by))

    def _draft(self, sample: CostSample, like: CostEntry, key: str, by: str | None) -> Draft:
        draft = built_in(
            COST,
            sample,
            source=like.source,
            now=sample.occurred_at,
            id=derived_id(sample.occurred_at, bytes.fromhex(key)),
            submitted_by=by,
            context=like.context,
            key=self.tenant.key,
        )
        draft.redaction = like.redaction
        return draft
