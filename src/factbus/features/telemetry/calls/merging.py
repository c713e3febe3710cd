"""Keeping one sample in the log for each model call. Every report goes through `merge`, however it arrived.

It runs inside the transaction that appends the call's newest report:

1. Reports take their agent's name from the spans above them (`agent_names`).
2. They are grouped into calls, together with the stored reports that are linked to them (`matching`).
3. Each call's reports give one sample (`combining`). If the log has a different one, that is reversed and replaced.
4. What a coding agent's metrics count beyond its calls is recorded as a remainder (`accounts`).
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from factbus.events.payloads import CostSample
from factbus.events.record import Draft
from factbus.features.telemetry.calls.accounts import Accounts, MeteredRise
from factbus.features.telemetry.calls.agent_names import AgentNames, acting_as, named, renamed_draft
from factbus.features.telemetry.calls.combining import ATTRIBUTION, attributed, combined_usage, leading_first
from factbus.features.telemetry.calls.matching import TokenClaim, calls, related_groups
from factbus.features.telemetry.calls.reports import PUBLISHED, CallReport, key_of
from factbus.features.telemetry.calls.samples import (
    CostCorrections,
    CostEntry,
    SampleDraft,
    read_entries,
    with_sample,
)
from factbus.features.telemetry.calls.tables import ReportingTokens, find_related, save_reports
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

# A mock or a gateway may give every response the same id, and each report would then have to be compared with all.
MAX_REPORTS_KEPT = 16

_NO_ATTRIBUTION = dict.fromkeys(ATTRIBUTION)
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
    draft: SampleDraft
    evidence: Draft | None = None

    @property
    def is_published(self) -> bool:
        return self.report.reporter == PUBLISHED

    @property
    def entry(self) -> CostEntry:
        return CostEntry.of(self.draft)


def merge(
    tx: Transaction,
    tenant: Tenant,
    arriving: Sequence[ArrivingReport],
    *,
    by: str | None,
    names: AgentNames | None = None,
    metered: Iterable[MeteredRise] = (),
) -> list[Draft]:
    """The drafts to append, which leave each call counted once."""
    renamed: list[CallReport] = []
    if names:
        arriving, renamed = [_with_agent(arrival, names) for arrival in arriving], names.renamed_reports()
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
        self._sample_ids: dict[str, str] = {}  # by report, the id of the sample that counts its call
        self._entries: dict[str, CostEntry] = {}
        self._kept: list[tuple[CallReport, str | None]] = []

    def merge(self, arriving: Sequence[ArrivingReport], renamed: Mapping[str, CallReport]) -> None:
        """`renamed` are stored reports whose agent has become known."""
        stored = find_related(self._tx, self._tenant, [*(it.report for it in arriving), *renamed.values()])
        successors = self.corrections.successors({id for _, id in stored if id})
        self._sample_ids = {report.key: now for report, id in stored if id and (now := successors[id])}
        self._take_new(arriving, {report.key: report for report, _ in stored})
        # The reports of a sample that an admin reversed no longer count, and sending them again adds nothing.
        reports = [renamed.get(it.key, it) for it, id in stored if not id or it.key in self._sample_ids]
        reports += [it.report for it in self._arrived.values()]
        changed = [
            group
            for group in related_groups(reports)
            if any(it.key in self._arrived or it.key in renamed for it in group)
        ]
        ids = {id for group in changed for id in self._sample_ids_of(group)}
        self._entries = read_entries(self._tx, self._tenant, ids)
        for key, arrival in self._arrived.items():
            if arrival.is_published:
                self._sample_ids[key], self._entries[arrival.draft.id] = arrival.draft.id, arrival.entry
        for group in changed:
            if self._is_only_report(group):
                self._record_only_report(self._arrived[group[0].key])
            else:
                self._reconcile(group)
        save_reports(self._tx, self._tenant, self._kept)

    def _take_new(self, arriving: Sequence[ArrivingReport], stored: Mapping[str, CallReport]) -> None:
        first = max((report.arrival for report in stored.values()), default=0) + 1
        for position, arrival in enumerate(arriving, first):
            if arrival.report.key not in stored:
                report = replace(arrival.report, token=arrival.draft.submitted_by or "", arrival=position)
                self._arrived[report.key] = ArrivingReport(report, arrival.draft, arrival.evidence)

    def _is_only_report(self, group: list[CallReport]) -> bool:
        return len(group) == 1 and group[0].key in self._arrived

    def _record_only_report(self, arrival: ArrivingReport) -> None:
        """What `_reconcile` comes to for most calls: a new report that is related to no other stands as it is."""
        report, draft, evidence = arrival
        if report.accounts:
            self.accounts.count([TokenClaim([report], [report])], +1)
        if evidence:
            self.corrections.add(replace(evidence, context=draft.context))
        if report.is_billable and not arrival.is_published:
            self.corrections.add(draft)
        self._kept.append((_without_attribution(report), draft.id if report.is_billable else None))

    def _reconcile(self, group: list[CallReport]) -> None:
        """Make the log's samples agree with the calls that these related reports describe."""
        unclaimed = dict.fromkeys(self._sample_ids_of(group))
        for call in calls([report for report in group if report.key not in self._arrived]):
            self.accounts.count(call, -1)
        for call in calls(group):
            self.accounts.count(call, +1)
            sample_id = self._sample_for(leading_first(call, self._tokens), unclaimed)
            self._kept += [
                (_without_attribution(report), sample_id) for claim in call for report in self._to_keep(claim)
            ]
        for id in unclaimed:
            if id in self._entries:
                self.corrections.reverse(self._entries[id], by=self._by)

    def _sample_for(self, call: list[TokenClaim], unclaimed: dict[str, None]) -> str | None:
        """The id of the sample that counts this call from now on. A new one is recorded if the log has no right one."""
        reports = [report for claim in call for report in claim.reports]
        arrived = [self._arrived[it.key] for claim in call for it in _named_first(claim) if it.key in self._arrived]
        is_new = len(arrived) == len(reports) and not any(it.is_published for it in arrived)
        if is_new and (evidence := self._arrived[reports[0].key].evidence):
            self.corrections.add(replace(evidence, context=arrived[0].draft.context))
        if not any(claim.best.is_billable for claim in call):
            return None
        ids = self._sample_ids_of(sorted(reports, key=lambda it: it.key in self._arrived))  # the oldest stay if right
        known = self._attributing_entries(call, arrived)
        sample = reports[0].sample
        if len(reports) > 1:
            sample = combined_usage(call, self.corrections.prices, self._tokens)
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
        return self.corrections.record(sample, like=like, key=key, by=self._by)

    def _attributing_entries(self, call: list[TokenClaim], arrived: list[ArrivingReport]) -> list[CostEntry]:
        """The entries that say who made the call, in the order in which they are believed."""
        stored = [report for claim in call for report in claim.reports if report.key not in self._arrived]
        earlier = [self._entries[id] for id in self._sample_ids_of(stored) if id in self._entries]
        leading = [it.entry for it in arrived if len(call) > 1 and it.report.token == call[0].best.token]
        return [*leading, *earlier, *(it.entry for it in arrived)]

    def _is_right(self, entry: CostEntry, sample: CostSample, call: list[TokenClaim], known: list[CostEntry]) -> bool:
        if any((getattr(entry.sample, name) or None) != (getattr(sample, name) or None) for name in _WORTH_CORRECTING):
            return False
        if _is_repriceable(entry.sample) and not _is_repriceable(sample):
            return False
        where = entry.source, entry.sample.occurred_at, entry.sample.provider_ref
        return len(call) == 1 or where == (known[0].source, sample.occurred_at, sample.provider_ref)

    def _sample_ids_of(self, reports: Iterable[CallReport]) -> list[str]:
        return list(dict.fromkeys(id for report in reports if (id := self._sample_ids.get(report.key))))

    def _to_keep(self, claim: TokenClaim) -> list[CallReport]:
        costliest = max(claim.reports, key=lambda report: (report.states_cost, report.sample.cost_micro_usd))
        return [
            report
            for rank, report in enumerate(claim.reports)
            if rank < MAX_REPORTS_KEPT or report is costliest or report.key not in self._arrived
        ]


def _with_agent(arrival: ArrivingReport, names: AgentNames) -> ArrivingReport:
    report, draft, evidence = arrival
    if report.names_agent or not (agent := names.nearest(report.parent)):
        return arrival
    report = named(report, agent)
    draft = with_sample(replace(draft, context=acting_as(draft.context, agent)), report.sample)
    return ArrivingReport(report, draft, evidence and renamed_draft(evidence, agent))


def _named_first(claim: TokenClaim) -> list[CallReport]:
    return sorted(claim.reports, key=lambda report: not report.names_agent)


def _is_repriceable(sample: CostSample) -> bool:
    return sample.price_source in ("list", "tenant")


def _without_attribution(report: CallReport) -> CallReport:
    return replace(report, sample=replace(report.sample, **_NO_ATTRIBUTION))
