"""Refusing a published reversal unless it cancels one standing sample exactly."""

from collections.abc import Mapping, Sequence

from factbus.errors import ConflictError, FactbusError, InvalidError
from factbus.events.payloads import CostSample
from factbus.events.record import Draft
from factbus.features.telemetry.calls.corrections import (
    COST,
    MergedDraft,
    decode_sample,
    negated,
    read_entries,
    undoes_spend,
)
from factbus.features.telemetry.calls.tables import find_reversed
from factbus.intake.door import Arrival
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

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


class ReversalCheck:
    def concerns(self, draft: Draft) -> bool:
        return draft.type == COST and draft.payload.find(b'"Reverses"') >= 0 and not isinstance(draft, MergedDraft)

    def refusals(self, tx: Transaction, tenant: Tenant, arrivals: Sequence[Arrival]) -> Mapping[str, FactbusError]:
        arriving = {draft.id: decode_sample(draft.payload) for draft, _ in arrivals if draft.type == COST}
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
