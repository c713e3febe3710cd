"""Some items of an export: mapped and admitted off the event loop, then recorded as one change."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.connectors.calls.accounts import Accounts
from factbus.connectors.calls.corrections import CostCorrections, CostEntry
from factbus.connectors.calls.merging import ArrivingReport, merge
from factbus.connectors.calls.reports import key_of, ref_of
from factbus.connectors.calls.tables import MEMORY, MEMORY_OF_TOTALS, Tallies
from factbus.connectors.otlp.facts import SOURCE, Call, Fact, Options, Reading, Skipped, fact_id
from factbus.connectors.otlp.items import Item, UnusableItemError
from factbus.connectors.otlp.mapping import facts_of
from factbus.connectors.otlp.tables import count_skipped
from factbus.errors import FactbusError, ForbiddenError
from factbus.events.admission import Sender, admit_event
from factbus.events.event import Event
from factbus.events.payloads import MetricSample
from factbus.events.record import Draft
from factbus.ledger.change import Change


class Level(Struct, array_like=True):
    """The last that was read from a counter."""

    time_ns: int = 0
    value: int = 0

    def rise_to(self, reading: Reading) -> int:
        """By how much the counter has grown. A reading that was overtaken on its way adds nothing."""
        if reading.time_ns < self.time_ns or (reading.time_ns == self.time_ns and reading.value < self.value):
            return 0
        restarted = reading.value < self.value
        rise = reading.value if restarted else reading.value - self.value
        self.time_ns, self.value = reading.time_ns, reading.value
        return rise


class Batch:
    def __init__(self, items: Iterable[Item], options: Options, principal: Principal, sender: Sender) -> None:
        self.rejected: Counter[str] = Counter()
        self._principal, self._sender = principal, sender
        self._skipped: Counter[Skipped] = Counter()
        self._drafts: list[Draft] = []
        self._reports: list[ArrivingReport] = []
        self._readings: list[tuple[Reading, CostEntry | None]] = []
        for item in items:
            self._take(item, options)

    def record(self, change: Change) -> None:
        corrections = CostCorrections(change.tx, change.tenant)
        accounts = Accounts(corrections, by=change.token_id)
        merge(corrections, accounts, self._reports)
        metrics = self._metric_drafts(change, list(self._rises(change, accounts)))
        accounts.balance()
        # Ids come from the source's own, so one that is taken is a resend, or a twin that came first.
        if drafts := [*corrections.drafts, *self._drafts, *metrics]:
            change.append(drafts)
        count_skipped(change.tx, change.tenant, self._skipped)

    def _take(self, item: Item, options: Options) -> None:
        try:
            facts = list(facts_of(item, options))
        except UnusableItemError as error:
            self._reject(Skipped.MALFORMED, str(error))
            return
        refusal = None
        for fact in facts:
            try:
                self._take_fact(fact)
            except FactbusError as error:  # a policy against excerpts must not cost the call its sample
                refusal = error
        if refusal:
            self._reject(
                Skipped.FORBIDDEN if isinstance(refusal, ForbiddenError) else Skipped.MALFORMED, refusal.message
            )

    def _take_fact(self, fact: Fact) -> None:
        match fact:
            case Skipped():
                self._skipped[fact] += 1
            case Event():
                self._drafts.append(self._admit(fact))
            case Call(twin, cost, evidence):
                draft = self._admit(cost)
                masked = CostEntry.of(draft).sample
                twin = replace(twin, sample=masked, ref=ref_of(masked) or twin.ref)
                may_tell = self._principal.may("ingest:write", evidence.type, SOURCE)
                self._reports.append(ArrivingReport(twin, draft, self._admit(evidence) if may_tell else None))
            case Reading():
                if fact.metric:
                    self._admit(Event.of(fact.metric, source=SOURCE))  # now, so that it cannot fail in the transaction
                self._readings.append((fact, CostEntry.of(self._admit(fact.spend.like)) if fact.spend else None))

    def _admit(self, event: Event) -> Draft:
        self._principal.require("ingest:write", event.type, SOURCE)
        return admit_event(event, self._sender)

    def _reject(self, reason: Skipped, detail: str) -> None:
        self._skipped[reason] += 1
        self.rejected[detail] += 1

    def _rises(self, change: Change, accounts: Accounts) -> Iterator[tuple[str, MetricSample]]:
        for cumulative, memory in ((True, MEMORY_OF_TOTALS), (False, MEMORY)):
            readings = [(reading, like) for reading, like in self._readings if reading.cumulative == cumulative]
            levels = Tallies(change.tx, change.tenant, Level, (reading.series for reading, _ in readings))
            for reading, like in readings:
                if rise := levels.setdefault(reading.series, Level()).rise_to(reading):
                    if reading.spend and like:
                        accounts.meter(reading.spend.account, reading.spend.kind, rise, like)
                    if reading.metric:
                        yield key_of(reading.series, reading.value), replace(reading.metric, value=rise)
            levels.save(memory=memory)

    def _metric_drafts(self, change: Change, rises: list[tuple[str, MetricSample]]) -> list[Draft]:
        """Consumers keep one sample per name, subject, time and dimensions, so those that would clash are spaced."""
        slots = [key_of(it.name, it.subject_ref, it.occurred_at, it.dimensions) for _, it in rises]
        taken = Tallies(change.tx, change.tenant, int, slots)
        drafts = []
        for slot, (key, sample) in zip(slots, rises, strict=True):
            spaced = replace(sample, occurred_at=sample.occurred_at + timedelta(microseconds=taken.get(slot, 0)))
            taken[slot] = taken.get(slot, 0) + 1
            event = Event.of(spaced, id=fact_id(sample.occurred_at, key), source=SOURCE)
            drafts.append(admit_event(event, self._sender))
        taken.save(memory=MEMORY)
        return drafts
