"""Keeping one sample standing for each call, inside the transaction that appends the call's newest report."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from factbus.connectors.calls.accounts import Accounts
from factbus.connectors.calls.corrections import COST, CostCorrections, CostEntry, Settled
from factbus.connectors.calls.reports import CallReport, calls, families, key_of, ref_of
from factbus.connectors.calls.tables import find_relatives, save_reports
from factbus.events.payloads import CostSample
from factbus.events.record import Draft
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

# A mock or a gateway may give every response the same id, and each report would then have to be compared with all.
MAX_REPORTS_KEPT = 16

# These can name a person, so they are read back from the log, where erasure reaches them.
_ATTRIBUTION = ("actor", "session_ref", "labels", "workspace_ref", "api_key_ref")
_WORTH_CORRECTING = (
    *_ATTRIBUTION,
    "agent_ref",
    "model_ref",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_creation_5m_tokens",
    "cache_creation_1h_tokens",
    "cost_micro_usd",
    "unpriced",
)


class ArrivingReport(NamedTuple):
    """A report as it arrives. One that was `published` enters the log as it is, whatever merging decides."""

    twin: CallReport
    draft: Draft
    evidence: Draft | None = None
    published: bool = False


def merge_published(tx: Transaction, tenant: Tenant, drafts: list[Draft]) -> list[Draft]:
    """The ledger's step for samples that producers publish with a `CallRef`."""
    reports = []
    for draft in drafts:
        if draft.type == COST and draft.payload.find(b'"CallRef"') >= 0 and not isinstance(draft, Settled):
            sample = CostEntry.of(draft).sample
            undoes = sample.reverses or min(sample.cost_micro_usd, sample.input_tokens, sample.output_tokens) < 0
            if (ref := ref_of(sample)) and not undoes:
                twin = CallReport(key=key_of(draft.id), ref=ref, reporter="", names_agent=True, sample=sample)
                reports.append(ArrivingReport(twin, draft, published=True))
    if not reports:
        return []
    corrections = CostCorrections(tx, tenant)
    accounts = Accounts(corrections, by=reports[0].draft.submitted_by)
    merge(corrections, accounts, reports)
    accounts.balance()
    return corrections.drafts


def merge(corrections: CostCorrections, accounts: Accounts, reports: Sequence[ArrivingReport]) -> None:
    stored = find_relatives(corrections.tx, corrections.tenant, [report.twin for report in reports])
    standing = {twin.key: sample_id for twin, sample_id in stored}
    arrived = {report.twin.key: report for report in reports if report.twin.key not in standing}
    twins = [twin for twin, _ in stored] + [report.twin for report in arrived.values()]
    changed = [family for family in families(twins) if any(twin.key in arrived for twin in family)]
    entries = corrections.look_up({id for family in changed for twin in family if (id := standing.get(twin.key))})
    for key, report in arrived.items():
        if report.published:
            standing[key], entries[report.draft.id] = report.draft.id, CostEntry.of(report.draft)

    kept: list[tuple[CallReport, str | None]] = []
    for family in changed:
        settlement = _Settlement(corrections, family, arrived, standing, entries)
        for call in calls([twin for twin in family if twin.key not in arrived]):
            accounts.count(call, -1)
        for call in calls(family):
            accounts.count(call, +1)
            sample_id = settlement.stand_for(call)
            keep = (twin for rank, twin in enumerate(call) if rank < MAX_REPORTS_KEPT or twin.key not in arrived)
            kept += [(_impersonal(twin), sample_id) for twin in keep]
        settlement.reverse_the_rest()
    save_reports(corrections.tx, corrections.tenant, kept)


class _Settlement:
    """Matches the samples that stand in the log against the calls that a family of reports now amounts to."""

    def __init__(
        self,
        corrections: CostCorrections,
        family: list[CallReport],
        arrived: dict[str, ArrivingReport],
        standing: dict[str, str | None],
        entries: dict[str, CostEntry],
    ) -> None:
        self._corrections, self._arrived, self._standing, self._entries = corrections, arrived, standing, entries
        self._unclaimed = dict.fromkeys(id for twin in family if (id := standing.get(twin.key)))
        self._newest = next(arrived[twin.key].draft for twin in reversed(family) if twin.key in arrived)

    def stand_for(self, call: list[CallReport]) -> str | None:
        """The id of the sample that counts this call from now on, entering one if none that stands is right."""
        best, reports = call[0], [self._arrived[twin.key] for twin in call if twin.key in self._arrived]
        drafts = [report.draft for report in sorted(reports, key=lambda report: not report.twin.names_agent)]
        if len(reports) == len(call) and not any(it.published for it in reports) and reports[0].evidence:
            self._corrections.add(replace(reports[0].evidence, context=drafts[0].context))
        if not best.is_billable:
            return None
        ids = list(dict.fromkeys(id for twin in call if (id := self._standing.get(twin.key))))
        entries = [self._entries[id] for id in ids if id in self._entries]
        sample = _combined(call, [entry.sample for entry in entries])
        # A sample whose payload is gone cannot be negated, so it has to stay.
        for id in sorted(ids, key=self._entries.__contains__):
            if id in self._unclaimed and (id not in self._entries or _agree(self._entries[id].sample, sample)):
                del self._unclaimed[id]
                return id
        for report in reports:
            if not report.published and report.twin.sample == sample:
                return self._corrections.add(report.draft)
        like = CostEntry.of(drafts[0]) if drafts else next(iter(entries), None) or CostEntry.of(self._newest)
        key = key_of("merged", best.key, self._newest.id)
        return self._corrections.enter(sample, like=like, key=key, by=self._newest.submitted_by)

    def reverse_the_rest(self) -> None:
        for id in self._unclaimed:
            if id in self._entries:
                self._corrections.reverse(self._entries[id], by=self._newest.submitted_by)


def _combined(call: list[CallReport], standing: list[CostSample]) -> CostSample:
    """The most believable numbers, with whatever any report knows of who made the call."""
    samples = [*standing, *(twin.sample for twin in call)]
    known = {
        name: next(filter(None, (getattr(sample, name) for sample in samples)), None)
        for name in (*_ATTRIBUTION, "call_ref")
    }
    named = [twin.sample.agent_ref for twin in call if twin.names_agent]
    agent = next(filter(None, (*named, *(sample.agent_ref for sample in samples))), None)
    return replace(call[0].sample, agent_ref=agent, **known)


def _agree(one: CostSample, other: CostSample) -> bool:
    return all((getattr(one, name) or None) == (getattr(other, name) or None) for name in _WORTH_CORRECTING)


def _impersonal(twin: CallReport) -> CallReport:
    return replace(twin, sample=replace(twin.sample, **dict.fromkeys(_ATTRIBUTION)))
