"""Why a witness did not cosign, and the finding that each reason raises, once until the next cosignature."""

from datetime import timedelta
from enum import StrEnum
from typing import Literal, NamedTuple

import sqlalchemy as sa

from factbus.events.payloads.observations import FindingReport
from factbus.features.witnessing.tables import witness_problems
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.proofs.cosignatures import WitnessKey
from factbus.store.transaction import Transaction

BEHIND_AFTER = timedelta(minutes=5)


class WitnessProblem(StrEnum):
    UNREACHABLE = "unreachable"
    FAILING = "failing"
    UNPROVABLE = "unprovable"
    UNKNOWN_LOG = "unknown_log"
    RESTORED = "restored"
    UNKNOWN_KEY = "unknown_key"
    BAD_COSIGNATURE = "bad_cosignature"
    ROLLED_BACK = "rolled_back"
    FORKED = "forked"


class Meaning(NamedTuple):
    is_refusal: bool
    severity: Literal["medium", "high", "critical"]
    words: str


MEANINGS = {
    WitnessProblem.UNREACHABLE: Meaning(False, "medium", "cannot be reached"),
    WitnessProblem.FAILING: Meaning(False, "medium", "answers with an error"),
    WitnessProblem.UNPROVABLE: Meaning(False, "medium", "needs a proof that damage to the log prevents"),
    WitnessProblem.UNKNOWN_LOG: Meaning(
        True, "medium", "does not know this log: check its URL, and give it the log's key"
    ),
    WitnessProblem.RESTORED: Meaning(
        True, "high", "does not know this log since its restore: give it the log's new key"
    ),
    WitnessProblem.UNKNOWN_KEY: Meaning(True, "high", "does not trust the log's key: give it the present one"),
    WitnessProblem.BAD_COSIGNATURE: Meaning(True, "high", "does not cosign with the key in --witness"),
    WitnessProblem.ROLLED_BACK: Meaning(True, "critical", "has cosigned more records than the log now has"),
    WitnessProblem.FORKED: Meaning(True, "critical", "has cosigned another history of this log"),
}


def is_news(tx: Transaction, tenant: Tenant, witness: WitnessKey, problem: WitnessProblem) -> bool:
    """Whether `record_problem` has anything to write."""
    row = tx.row(sa.select(witness_problems).filter_by(tenant_id=tenant.id, witness=str(witness)))
    return not row or row.problem != problem or _is_due(problem, tx.now - row.since, row.reported)


def record_problem(change: Change, witness: WitnessKey, problem: WitnessProblem) -> None:
    tx, mine = change.tx, {"tenant_id": change.tenant.id, "witness": str(witness)}
    row = tx.row(sa.select(witness_problems).filter_by(**mine))
    since, reported = (row.since, row.reported) if row else (change.now, [])
    if _is_due(problem, change.now - since, reported):
        change.record("finding.reported", _finding(change, witness, MEANINGS[problem]), source="factbus.ledger")
        reported = [*reported, problem]
    clear_problem(tx, change.tenant, witness)
    tx.execute(sa.insert(witness_problems), mine | {"problem": problem.value, "since": since, "reported": reported})


def clear_problem(tx: Transaction, tenant: Tenant, witness: WitnessKey) -> None:
    tx.execute(sa.delete(witness_problems).filter_by(tenant_id=tenant.id, witness=str(witness)))


def _is_due(problem: WitnessProblem, lasted: timedelta, reported: list[str]) -> bool:
    return problem not in reported and (MEANINGS[problem].is_refusal or lasted >= BEHIND_AFTER)


def _finding(change: Change, witness: WitnessKey, meaning: Meaning) -> FindingReport:
    state = "refuses to cosign" if meaning.is_refusal else "has fallen behind"
    return FindingReport(
        kind="witness_refused" if meaning.is_refusal else "witness_behind",
        severity=meaning.severity,
        subject_kind="ledger",
        subject_ref=change.tenant.name,
        title=f"The witness {witness.name} {state}. It {meaning.words}",
        occurred_at=change.now,
    )
