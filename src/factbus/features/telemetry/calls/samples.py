"""Cost samples as drafts and in the log, and the corrections that keep the log's sum right."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, astuple, replace

from factbus.events.admission import admit_event, built_in
from factbus.events.canonical import canonical
from factbus.events.event import Event
from factbus.events.payloads import CostSample
from factbus.events.record import Context, Draft, Record, Redaction
from factbus.events.sender import Sender
from factbus.features.prices.rules import PriceList
from factbus.features.prices.tables import read_prices
from factbus.features.telemetry.calls.reports import key_of
from factbus.features.telemetry.calls.tables import find_reversed, save_reversed
from factbus.ids import derived_id
from factbus.ledger.id_index import find_sealed
from factbus.ledger.queries import records_at
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

COST = "cost.sampled"

_decode_sample = msgspec.json.Decoder(CostSample).decode


class SampleDraft(Draft, kw_only=True, gc=False):
    """A cost sample's draft. `sample` is its payload, and `is_merged` keeps it from being taken for a new report."""

    sample: CostSample
    is_merged: bool = False


class CostEntry(NamedTuple):
    """A sample with its envelope. Its corrections keep the source, so whoever filters by source still adds up."""

    id: str
    sample: CostSample
    source: str
    context: Context
    redaction: Redaction | None

    @classmethod
    def of(cls, draft: SampleDraft) -> "CostEntry":
        return cls(draft.id, draft.sample, draft.source.service, draft.context, draft.redaction)

    @classmethod
    def sealed(cls, record: Record) -> "CostEntry | None":
        """None if the record is no cost sample, or its payload has expired or been erased."""
        if record.type != COST or not record.payload:
            return None
        header = record.header
        return cls(header.event_id, _decode_sample(record.payload), record.source, header.context, header.redaction)


def read_entries(tx: Transaction, tenant: Tenant, ids: Collection[str]) -> dict[str, CostEntry]:
    """Those of the samples that are in the log and still have their payloads."""
    if not ids:
        return {}
    seqs = [sealed.seq for sealed in find_sealed(tx, tenant, ids).values()]
    return {entry.id: entry for entry in map(CostEntry.sealed, records_at(tx, tenant, seqs).values()) if entry}


def admit_sample(event: Event, sender: Sender) -> SampleDraft:
    """Admit a sample that a mapper made. It is read back from the draft only if masking changed it."""
    draft = admit_event(event, sender)
    if draft.redaction or not isinstance(event.payload, CostSample):
        return as_sample(draft)
    return SampleDraft(*astuple(draft), sample=event.payload)


def as_sample(draft: Draft) -> SampleDraft:
    """A `cost.sampled` draft with its payload as a value. A published one is decoded here, once."""
    if isinstance(draft, SampleDraft):
        return draft
    return SampleDraft(*astuple(draft), sample=_decode_sample(draft.payload))


def with_sample(draft: SampleDraft, sample: CostSample) -> SampleDraft:
    """The id and the fingerprint stay, so that a resend is a duplicate whatever the server has learnt since."""
    return replace(draft, sample=sample, payload=canonical(msgspec.to_builtins(sample)))


def negated(sample: CostSample, id: str) -> CostSample:
    """The reversal of the sample with this id."""
    return replace(sample, reverses=id, **{name: -it for name, it in asdict(sample).items() if type(it) is int})


def undoes_spend(sample: CostSample) -> bool:
    return bool(sample.reverses) or min(sample.cost_micro_usd, sample.input_tokens, sample.output_tokens) < 0


class CostCorrections:
    """The samples that one transaction records and reverses."""

    def __init__(self, tx: Transaction, tenant: Tenant) -> None:
        self.tx = tx
        self.tenant = tenant
        self._reversals: list[Draft] = []
        self._additions: list[Draft] = []
        self._reversed: dict[str, str | None] = {}

    @cached_property
    def prices(self) -> PriceList:
        return PriceList(read_prices(self.tx, self.tenant))

    def successors(self, ids: Collection[str]) -> dict[str, str | None]:
        """For each sample, itself or what repricing replaced it with. None means that an admin reversed it."""
        current: dict[str, str | None] = {id: id for id in ids}
        while replaced := find_reversed(self.tx, self.tenant, filter(None, current.values())):
            current = {id: now and replaced.get(now, now) for id, now in current.items()}
        return current

    def add(self, draft: Draft) -> str:
        self._additions.append(draft)
        return draft.id

    def record(self, sample: CostSample, *, like: CostEntry, key: str, by: str | None) -> str:
        return self.add(self._draft(sample, like, key, by))

    def reverse(self, entry: CostEntry, *, by: str | None, replaced_by: str | None = None) -> None:
        self._reversed[entry.id] = replaced_by
        self._reversals.append(self._draft(negated(entry.sample, entry.id), entry, key_of("reversal", entry.id), by))

    def finish(self) -> list[Draft]:
        """The drafts to append. Reversals come first, so that a reader's running total never overshoots."""
        save_reversed(self.tx, self.tenant, self._reversed)
        drafts = *self._reversals, *self._additions
        return [replace(it, is_merged=True) if isinstance(it, SampleDraft) else it for it in drafts]

    def _draft(self, sample: CostSample, like: CostEntry, key: str, by: str | None) -> SampleDraft:
        # A producer that could predict this id could take it first, and a reversal would lose its replacement.
        id = derived_id(sample.occurred_at, bytes.fromhex(key_of(self.tenant.key, key)))
        draft = built_in(
            COST,
            sample,
            source=like.source,
            now=sample.occurred_at,
            id=id,
            submitted_by=by,
            context=like.context,
            key=self.tenant.key,
        )
        draft.redaction = like.redaction
        return SampleDraft(*astuple(draft), sample=sample)
