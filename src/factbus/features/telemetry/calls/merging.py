"""Keeping one sample standing for each call, inside the transaction that appends the call's newest report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from factbus.events.payloads import CostSample
from factbus.events.record import Draft
from factbus.features.telemetry.calls.accounts import Accounts, MeteredRise
from factbus.features.telemetry.calls.agent_names import acting_as
from factbus.features.telemetry.calls.combining import ATTRIBUTION, attributed, combined_usage, leading_first
from factbus.features.telemetry.calls.corrections import (
    COST,
    CostCorrections,
    CostEntry,
    MergedDraft,
    decode_sample,
    read_entries,
    undoes_spend,
)
from factbus.features.telemetry.calls.matching import Claim, calls, families
from factbus.features.telemetry.calls.reporters import ReportingTokens
from factbus.features.telemetry.calls.reports import PUBLISHED, CallReport, key_of, ref_of
from factbus.features.telemetry.calls.tables import find_relatives, save_reports, save_reversed
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

# A mock or a gateway may give every response the same id, and each report would then have to be compared with all.
MAX_REPORTS_KEPT = 16

_WORTH_CORRECTING = (
    *ATTRIBUTION,
    *(name for name in CostSample.__struct_fields__ if name.endswith("_tokens")),
    "agent_ref",
    "model_ref",
    "cost_micro_usd",
    "unpriced",
)


class ArrivingReport(NamedTuple):
    """A report with the events that it would become. A published one enters the log whatever merging decides."""

    report: CallReport
    draft: Draft
    evidence: Draft | None = None

    @property
    def is_published(self) -> bool:
        return self.report.reporter == PUBLISHED

    @property
    def entry(self) -> CostEntry:
        return CostEntry.of(self.draft, self.report.sample)


def merge_published(tx: Transaction, tenant: Tenant, drafts: list[Draft]) -> list[Draft]:
    """The ledger's step for samples that producers publish with a `CallRef` or a `Reverses`."""
    samples = [
        (draft, decode_sample(draft.payload))
        for draft in drafts
        if draft.type == COST
        and (draft.payload.find(b'"CallRef"') >= 0 or draft.payload.find(b'"Reverses"') >= 0)
        and not isinstance(draft, MergedDraft)
    ]
    withdrawn = dict.fromkeys(sample.reverses for _, sample in samples if sample.reverses)
    save_reversed(tx, tenant, withdrawn)
    arriving = [
        ArrivingReport(
            CallReport(key=key_of(draft.id), ref=ref, reporter=PUBLISHED, names_agent=True, sample=sample), draft
        )
        for draft, sample in samples
        if (ref := ref_of(sample)) and not undoes_spend(sample) and draft.id not in withdrawn
    ]
    return merge(tx, tenant, arriving, by=arriving[0].draft.submitted_by) if arriving else []


def merge(
    tx: Transaction,
    tenant: Tenant,
    arriving: Sequence[ArrivingReport],
    *,
    by: str | None,
    renamed: Sequence[CallReport] = (),
    metered: Iterable[MeteredRise] = (),
) -> list[Draft]:
    """The drafts that leave each call counted once. `renamed` are stored reports whose agent has become known."""
    merger = _Merger(CostCorrections(tx, tenant), by)
    merger.merge(arriving, {report.key: report for report in renamed})
    merger.accounts.balance(metered)
    return merger.corrections.finish()


class _Merger:
    def __init__(self, corrections: CostCorrections, by: str | None) -> None:
        self.corrections = corrections
        self._tx, self._tenant, self._by = corrections.tx, corrections.tenant, by
        self._tokens = ReportingTokens(self._tx, self._tenant)
        self.accounts = Accounts(corrections, self._tokens, by=by)
        self._arrived: dict[str, ArrivingReport] = {}
        self._standing: dict[str, str] = {}  # by report, the id of the sample that counts its call
        self._entries: dict[str, CostEntry] = {}
        self._kept: list[tuple[CallReport, str | None]] = []

    def merge(self, arriving: Sequence[ArrivingReport], renamed: Mapping[str, CallReport]) -> None:
        stored = find_relatives(self._tx, self._tenant, [*(it.report for it in arriving), *renamed.values()])
        successors = self.corrections.successors({id for _, id in stored if id})
        self._standing = {report.key: now for report, id in stored if id and (now := successors[id])}
        self._take_new(arriving, {report.key: report for report, _ in stored})
        # The reports of a sample that an admin reversed no longer count, and sending them again adds nothing.
        reports = [renamed.get(it.key, it) for it, id in stored if not id or it.key in self._standing]
        reports += [it.report for it in self._arrived.values()]
        changed = [
            family for family in families(reports) if any(it.key in self._arrived or it.key in renamed for it in family)
        ]
        ids = {id for family in changed for id in self._standing_ids(family)}
        self._entries = read_entries(self._tx, self._tenant, ids)
        for key, arrival in self._arrived.items():
            if arrival.is_published:
                self._standing[key], self._entries[arrival.draft.id] = arrival.draft.id, arrival.entry
        for family in changed:
            self._settle(family)
        save_reports(self._tx, self._tenant, self._kept)

    def _take_new(self, arriving: Sequence[ArrivingReport], stored: Mapping[str, CallReport]) -> None:
        first = max((report.arrival for report in stored.values()), default=0) + 1
        for position, arrival in enumerate(arriving, first):
            if arrival.report.key not in stored:
                report = replace(arrival.report, token=arrival.draft.submitted_by or "", arrival=position)
                self._arrived[report.key] = arrival._replace(report=report)

    def _settle(self, family: list[CallReport]) -> None:
        """Make the samples that stand in the log agree with the calls that the family amounts to."""
        unclaimed = dict.fromkeys(self._standing_ids(family))
        for call in calls([report for report in family if report.key not in self._arrived]):
            self.accounts.count(call, -1)
        for call in calls(family):
            self.accounts.count(call, +1)
            sample_id = self._stand_for(leading_first(call, self._tokens), unclaimed)
            self._kept += [(_impersonal(report), sample_id) for claim in call for report in self._to_keep(claim)]
        for id in unclaimed:
            if id in self._entries:
                self.corrections.reverse(self._entries[id], by=self._by)

    def _stand_for(self, call: list[Claim], unclaimed: dict[str, None]) -> str | None:
        """The id of the sample that counts this call from now on. It is recorded if none that stands is right."""
        reports = [report for claim in call for report in claim.reports]
        arrived = [self._arrived[it.key] for claim in call for it in _named_first(claim) if it.key in self._arrived]
        is_new = len(arrived) == len(reports) and not any(it.is_published for it in arrived)
        if is_new and (evidence := self._arrived[reports[0].key].evidence):
            self.corrections.add(replace(evidence, context=arrived[0].draft.context))
        if not any(claim.best.is_billable for claim in call):
            return None
        ids = self._standing_ids(sorted(reports, key=lambda it: it.key in self._arrived))  # the oldest stay if right
        known = self._known(call, arrived)
        sample = reports[0].sample
        if len(reports) > 1:
            sample = combined_usage(call, self.corrections.prices)
        elif known and not arrived:
            sample = self.corrections.prices.apply(sample)
        sample = attributed(sample, call, [*(it.sample for it in known), *(it.sample for it in reports)], self._tokens)
        # A sample whose payload is gone cannot be negated, so it has to stay.
        for id in sorted(ids, key=self._entries.__contains__):
            if id in unclaimed and (id not in self._entries or self._is_right(self._entries[id], sample, call, known)):
                del unclaimed[id]
                return id
        if not known:
            return None  # it was split from a call whose sample is gone, and which still counts it
        # Only a call with nothing to replace may use its report's own id, which its sender could have taken already.
        if is_new and (same := next((it for it in arrived if it.report.sample == sample), None)):
            return self.corrections.add(same.draft)
        like = known[0] if len(call) > 1 or not arrived else arrived[0].entry
        if like.sample.agent_ref != sample.agent_ref:
            like = like._replace(context=acting_as(like.context, sample.agent_ref))
        key = key_of("merged", ids, sorted(report.key for report in reports))
        return self.corrections.enter(sample, like=like, key=key, by=self._by)

    def _known(self, call: list[Claim], arrived: list[ArrivingReport]) -> list[CostEntry]:
        """The entries that say who made the call, in the order in which they are believed."""
        stored = [report for claim in call for report in claim.reports if report.key not in self._arrived]
        earlier = [self._entries[id] for id in self._standing_ids(stored) if id in self._entries]
        leading = [it.entry for it in arrived if len(call) > 1 and it.report.token == call[0].best.token]
        return [*leading, *earlier, *(it.entry for it in arrived)]

    def _is_right(self, entry: CostEntry, sample: CostSample, call: list[Claim], known: list[CostEntry]) -> bool:
        if any((getattr(entry.sample, name) or None) != (getattr(sample, name) or None) for name in _WORTH_CORRECTING):
            return False
        if _is_repriceable(entry.sample) and not _is_repriceable(sample):
            return False
        where = entry.source, entry.sample.occurred_at, entry.sample.provider_ref
        return len(call) == 1 or where == (known[0].source, sample.occurred_at, sample.provider_ref)

    def _standing_ids(self, reports: Iterable[CallReport]) -> list[str]:
        return list(dict.fromkeys(id for report in reports if (id := self._standing.get(report.key))))

    def _to_keep(self, claim: Claim) -> list[CallReport]:
        costliest = max(claim.reports, key=lambda report: (report.states_cost, report.sample.cost_micro_usd))
        return [
            report
            for rank, report in enumerate(claim.reports)
            if rank < MAX_REPORTS_KEPT or report is costliest or report.key not in self._arrived
        ]


def _named_first(claim: Claim) -> list[CallReport]:
    return sorted(claim.reports, key=lambda report: not report.names_agent)


def _is_repriceable(sample: CostSample) -> bool:
    return sample.price_source in ("list", "tenant")


def _impersonal(report: CallReport) -> CallReport:
    return replace(report, sample=replace(report.sample, **dict.fromkeys(ATTRIBUTION)))
