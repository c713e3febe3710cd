"""What happens to a cost sample as it is taken in, whichever route it came by.

1. It is charged: it gets the token's user and labels, and the tenant's price. Its draft becomes a `SampleDraft`,
   unless there is nothing to charge, reverse or merge.
2. A reversal is refused unless it cancels exactly one sample that has not been reversed yet.
3. A sample that a producer published with a `CallRef` is merged with the other reports of that call.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.errors import ConflictError, FactbusError, InvalidError
from factbus.events.masking import scrub
from factbus.events.payloads import CostSample
from factbus.events.record import Draft
from factbus.features.prices.rules import PriceList
from factbus.features.prices.service import PriceCache
from factbus.features.telemetry.calls.merging import ArrivingReport, merge
from factbus.features.telemetry.calls.reports import PUBLISHED, CallReport, key_of, ref_of
from factbus.features.telemetry.calls.samples import (
    COST,
    SampleDraft,
    as_sample,
    negated,
    read_entries,
    undoes_spend,
    with_sample,
)
from factbus.features.telemetry.calls.tables import find_reversed, save_reversed
from factbus.intake.publishing import Arrival
from factbus.ledger.tenants import Tenant
from factbus.server.services import Services
from factbus.store.transaction import Transaction

# These tokens are given to programs, and report for their user alone. A person's token may report for others.
_REPORTING_ROLES = ("producer", "agent")
_NEEDS_READING = re.compile(rb'"(?:CallRef|Reverses|PriceSource)":')
_WIRE_NAMES = dict(zip(CostSample.__struct_fields__, CostSample.__struct_encode_fields__, strict=True))
_AMOUNTS = ("cost_micro_usd", *(name for name in _WIRE_NAMES if name.endswith("_tokens")))
# A reversal that differed in one of these would leave one total too high and another below zero.
_GROUPED_BY = ("provider_ref", "model_ref", "agent_ref", "actor", "session_ref", "labels", "occurred_at", "unpriced")


class BadReversalError(InvalidError):
    code = "bad_reversal"
    hint = "Copy the sample as it is in the log, negate each of its numbers, and put its id in Reverses."


class AlreadyReversedError(ConflictError):
    code = "already_reversed"
    hint = "A sample is reversed once. If merging or repricing replaced it, reverse its replacement."


async def prepare_charging(services: Services, principal: Principal) -> Callable[[Draft], Draft]:
    return partial(_charged, principal, await services[PriceCache].get(principal.tenant))


def _charged(principal: Principal, prices: PriceList, draft: Draft) -> Draft:
    if draft.type != COST:
        return draft
    user = principal.user if principal.role in _REPORTING_ROLES or draft.context.execution_id else None
    if not (principal.labels or user or prices or _NEEDS_READING.search(draft.payload)):
        return draft
    sent = as_sample(draft)
    sample = sent.sample
    if sample.reverses:
        return sent
    if principal.labels:
        sample = replace(sample, labels={**(sample.labels or {}), **principal.labels})
    if user and (principal.role in _REPORTING_ROLES or not sample.actor):
        sample = replace(sample, actor=scrub(user))
    if not undoes_spend(sample):
        sample = prices.apply(sample)
    return sent if sample is sent.sample else with_sample(sent, sample)


def merge_published(tx: Transaction, tenant: Tenant, drafts: list[Draft]) -> list[Draft]:
    """The ledger's step: note what these drafts reverse, and hand those with a `CallRef` to merging."""
    published = [draft for draft in drafts if isinstance(draft, SampleDraft) and not draft.is_merged]
    withdrawn = dict.fromkeys(draft.sample.reverses for draft in published if draft.sample.reverses)
    save_reversed(tx, tenant, withdrawn)
    arriving = [
        ArrivingReport(
            CallReport(key=key_of(it.id), ref=ref, reporter=PUBLISHED, names_agent=True, sample=it.sample), it
        )
        for it in published
        if (ref := ref_of(it.sample)) and not undoes_spend(it.sample) and it.id not in withdrawn
    ]
    return merge(tx, tenant, arriving, by=arriving[0].draft.submitted_by) if arriving else []


class ReversalCheck:
    def concerns(self, draft: Draft) -> bool:
        return isinstance(draft, SampleDraft) and bool(draft.sample.reverses) and not draft.is_merged

    def refusals(self, tx: Transaction, tenant: Tenant, arrivals: Sequence[Arrival]) -> Mapping[str, FactbusError]:
        arriving = {draft.id: as_sample(draft).sample for draft, _ in arrivals if draft.type == COST}
        named = {sample.reverses for sample in arriving.values() if sample.reverses}
        samples = {id: entry.sample for id, entry in read_entries(tx, tenant, named).items()}
        taken = set(find_reversed(tx, tenant, named))
        refused: dict[str, FactbusError] = {}
        for id, sample in arriving.items():
            if not sample.reverses:
                samples[id] = sample
            elif sample.reverses in taken:
                refused[id] = AlreadyReversedError("This sample has been reversed already.", field="Payload.Reverses")
            elif fault := _fault(sample, samples.get(sample.reverses)):
                refused[id] = fault
            else:
                taken.add(sample.reverses)
        return refused


def _fault(reversal: CostSample, sample: CostSample | None) -> BadReversalError | None:
    if sample is None or undoes_spend(sample):
        return BadReversalError(
            "Payload.Reverses names no cost sample that can be reversed.",
            field="Payload.Reverses",
            hint="Give the id of a sample in the log that is not negative, and has not expired or been erased.",
        )
    right = negated(sample, "")
    differing = [it for it in (*_AMOUNTS, *_GROUPED_BY) if (getattr(reversal, it) or 0) != (getattr(right, it) or 0)]
    if (reversal.provenance == "billed") != (sample.provenance == "billed"):
        differing.append("provenance")
    if not differing:
        return None
    field = f"Payload.{_WIRE_NAMES[differing[0]]}"
    relation = "the negative of" if differing[0] in _AMOUNTS else "the same as"
    return BadReversalError(f"{field} is not {relation} the reversed sample's.", field=field)
