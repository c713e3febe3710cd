"""Up to one commit's worth of an export: mapped and admitted off the event loop, then recorded as one change."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from factbus.errors import FactbusError, ForbiddenError
from factbus.events.admission import admit_event
from factbus.events.event import Event
from factbus.events.masking import scrub
from factbus.events.payloads import MetricSample
from factbus.events.record import Draft
from factbus.features.telemetry.calls.accounts import MeteredRise
from factbus.features.telemetry.calls.agent_names import EDGE, AgentNames, hold_edges, renamed_draft, take_edges
from factbus.features.telemetry.calls.merging import ArrivingReport, merge
from factbus.features.telemetry.calls.reports import SpanLink, key_of, ref_of
from factbus.features.telemetry.calls.samples import CostEntry, SampleDraft, admit_sample, as_sample
from factbus.features.telemetry.calls.tables import KEPT_FOR, TOTALS_KEPT_FOR, RunningTotals
from factbus.features.telemetry.otlp.facts import (
    SOURCE,
    CounterReading,
    Fact,
    FallbackEvent,
    MappingOptions,
    ReportedCall,
    SkipReason,
    ToolReport,
    UnnumberedCall,
    fact_id,
)
from factbus.features.telemetry.otlp.items import Item, UnusableItemError
from factbus.features.telemetry.otlp.mapping import facts_of
from factbus.features.telemetry.otlp.parts import ITEMS_PER_COMMIT, ExportPart
from factbus.features.telemetry.otlp.protocol import Signal
from factbus.features.telemetry.otlp.tables import count_skipped
from factbus.features.telemetry.otlp.tool_calls import numbered, shared_ids
from factbus.intake.publishing import Admission
from factbus.ledger.change import Change
from factbus.ledger.id_index import find_sealed
from factbus.store.giving_way import giving_way

_MAX_AGENT_CHARS = 200


class CounterLevel(Struct, array_like=True):
    """A counter's latest reading."""

    time_ns: int = 0
    value: int = 0

    def rise_to(self, reading: CounterReading) -> int:
        """By how much the counter has grown. A reading that was overtaken on its way adds nothing."""
        if reading.time_ns < self.time_ns or (reading.time_ns == self.time_ns and reading.value < self.value):
            return 0
        restarted = reading.value < self.value
        rise = reading.value if restarted else reading.value - self.value
        self.time_ns, self.value = reading.time_ns, reading.value
        return rise


def read_part(signal: Signal, part: ExportPart, options: MappingOptions, admission: Admission) -> list["ExportBatch"]:
    """Parse, map and admit. It does no I/O, and what it takes and gives can be pickled."""
    items, batches = signal.read(part), []
    while (batch := ExportBatch(islice(items, ITEMS_PER_COMMIT), options, admission)).size:
        batches.append(batch)
    return batches


class ExportBatch:
    def __init__(self, items: Iterable[Item], options: MappingOptions, admission: Admission) -> None:
        self.rejected: Counter[str] = Counter()
        self._admission = admission
        self._skipped: Counter[SkipReason] = Counter()
        self._links: list[SpanLink] = []
        self._drafts: list[tuple[str | None, Draft]] = []  # each with the key of its span
        self._tools: list[ToolReport] = []
        self._reports: list[ArrivingReport] = []
        self._readings: list[tuple[CounterReading, CostEntry | None]] = []
        self._fallbacks: list[tuple[str, Draft]] = []
        self._unnumbered: list[tuple[UnnumberedCall, list[Draft]]] = []
        # All are mapped before any is admitted, which keeps each step's code in the processor's cache.
        mapped = [self._facts_of(item, options) for item in giving_way(items)]
        self.size = len(mapped)
        for facts in mapped:
            self._take(facts)

    def record(self, change: Change) -> None:
        tx, tenant = change.tx, change.tenant
        names = AgentNames(tx, tenant, change.token_id or "", self._links, (it.report.parent for it in self._reports))
        metered, rises = self._rises(change)
        costs = merge(tx, tenant, self._reports, by=change.token_id, names=names, metered=metered)
        others, waiting = take_edges(change, names.newly_known), []
        ids = shared_ids(change, self._tools)
        for span, own in self._drafts:
            if (id := ids.get(own.id, own.id)) is None:
                continue
            draft = replace(own, id=id)
            if span and draft.type == EDGE and not names.is_known(span):
                waiting.append((span, draft))
            else:
                others.append(renamed_draft(draft, names.nearest(span)))
        hold_edges(change, waiting)
        if self._fallbacks:
            hooked = find_sealed(change.tx, change.tenant, [id for id, _ in self._fallbacks])
            others += [draft for id, draft in self._fallbacks if id not in hooked]
        # Ids come from the source's own, so one that is taken is a resend, or another report that came first.
        if drafts := [*costs, *others, *numbered(change, self._unnumbered), *self._metric_drafts(change, rises)]:
            change.append(drafts)
        count_skipped(tx, tenant, self._skipped)

    def _facts_of(self, item: Item, options: MappingOptions) -> list[Fact]:
        try:
            return list(facts_of(item, options))
        except UnusableItemError as error:
            self._reject(SkipReason.MALFORMED, str(error))
            return []

    def _take(self, facts: list[Fact]) -> None:
        # A span that names its agent has given its own events that name already.
        span = next((fact.key for fact in facts if isinstance(fact, SpanLink) and not fact.agent), None)
        refusal = None
        for fact in facts:
            try:
                self._take_fact(fact, span)
            except FactbusError as error:  # a policy against excerpts must not cost the call its sample
                refusal = error
        if refusal:
            self._reject(
                SkipReason.FORBIDDEN if isinstance(refusal, ForbiddenError) else SkipReason.MALFORMED, refusal.message
            )

    def _take_fact(self, fact: Fact, span: str | None) -> None:
        match fact:
            case SkipReason():
                self._skipped[fact] += 1
            case SpanLink():
                self._links.append(fact._replace(agent=fact.agent and scrub(fact.agent)[:_MAX_AGENT_CHARS]))
            case ToolReport():
                self._tools.append(fact)
            case Event():
                self._drafts.append((span, self._admit(fact)))
            case ReportedCall(report, cost, evidence):
                draft = self._admit_sample(cost)
                report = replace(report, sample=draft.sample, ref=ref_of(draft.sample) or report.ref)
                may_publish = self._admission.principal.may("ingest:write", evidence.type, SOURCE)
                self._reports.append(ArrivingReport(report, draft, self._admit(evidence) if may_publish else None))
            case FallbackEvent():
                self._fallbacks.append((fact.unless, self._admit(fact.event)))
            case UnnumberedCall():
                self._unnumbered.append((fact, [self._admit(event) for event in fact.events]))
            case CounterReading():
                if fact.metric:
                    self._admit(Event.of(fact.metric, source=SOURCE))  # now, so that it cannot fail in the transaction
                like = CostEntry.of(self._admit_sample(fact.spend.like)) if fact.spend else None
                self._readings.append((fact, like))

    def _admit(self, event: Event) -> Draft:
        return self._admission.admit(event, admit_event)

    def _admit_sample(self, event: Event) -> SampleDraft:
        return as_sample(self._admission.admit(event, admit_sample))

    def _reject(self, reason: SkipReason, detail: str) -> None:
        self._skipped[reason] += 1
        self.rejected[detail] += 1

    def _rises(self, change: Change) -> tuple[list[MeteredRise], list[tuple[str, MetricSample]]]:
        """How far the counters have grown: as spend, and as metric samples with their keys."""
        metered, samples = [], []
        for cumulative, memory in ((True, TOTALS_KEPT_FOR), (False, KEPT_FOR)):
            readings = [(reading, like) for reading, like in self._readings if reading.cumulative == cumulative]
            levels = RunningTotals(change.tx, change.tenant, CounterLevel, (reading.series for reading, _ in readings))
            for reading, like in readings:
                if rise := levels.setdefault(reading.series, CounterLevel()).rise_to(reading):
                    if (spend := reading.spend) and like:
                        metered.append(MeteredRise(spend.account, spend.kind, spend.sign * rise, like))
                    if reading.metric:
                        samples.append((key_of(reading.series, reading.value), replace(reading.metric, value=rise)))
            levels.save(memory=memory)
        return metered, samples

    def _metric_drafts(self, change: Change, rises: list[tuple[str, MetricSample]]) -> list[Draft]:
        """Consumers keep one sample per name, subject, time and dimensions, so those that would clash are spaced."""
        slots = [key_of(it.name, it.subject_ref, it.occurred_at, it.dimensions) for _, it in rises]
        taken = RunningTotals(change.tx, change.tenant, int, slots)
        drafts = []
        for slot, (key, sample) in zip(slots, rises, strict=True):
            spaced = replace(sample, occurred_at=sample.occurred_at + timedelta(microseconds=taken.get(slot, 0)))
            taken[slot] = taken.get(slot, 0) + 1
            event = Event.of(spaced, id=fact_id(sample.occurred_at, key), source=SOURCE)
            drafts.append(admit_event(event, self._admission.sender))
        taken.save(memory=KEPT_FOR)
        return drafts
