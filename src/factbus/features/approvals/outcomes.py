"""How an approval ends, and what its deadlines do."""

from datetime import datetime

import sqlalchemy as sa

from factbus.events.payloads import ApprovalResolution, FindingReport
from factbus.features.approvals.lifecycle import LIFECYCLE
from factbus.features.approvals.queries import outcome_topic
from factbus.features.approvals.tables import approvals
from factbus.ledger.change import Change
from factbus.operations.timers import clear_timer
from factbus.store.transaction import Row

SOURCE = "factbus.governance"
EXPIRE = "approval.expire"
ESCALATE = "approval.escalate"


def find(change: Change, id: str) -> Row:
    return change.tx.execute(sa.select(approvals).filter_by(tenant_id=change.tenant.id, id=id)).one()


def update(change: Change, row: Row, **values: object) -> Row:
    statement = sa.update(approvals).filter_by(tenant_id=row.tenant_id, id=row.id)
    return change.tx.execute(statement.values(version=row.version + 1, **values).returning(approvals)).one()


def state_of(row: Row, now: datetime) -> str:
    """A deadline holds from the instant that it passes, even if its timer has yet to fire."""
    if row.status == "pending" and row.expires_at and row.expires_at <= now:
        return "expired"
    return "consumed" if row.consumed_at else str(row.status)


def resolve(change: Change, row: Row, command: str, **values: object) -> Row:
    decided_at = row.expires_at if command == "expire" else change.now
    ended = {"status": LIFECYCLE.after(row.status, command), "decided_at": decided_at, "preview": None}
    row = update(change, row, **ended, **values)
    payload = ApprovalResolution(
        approval_id=row.id,
        action=row.action,
        subject_kind=row.subject_kind,
        risk_tier=row.risk_tier,
        outcome=row.status,
        required_approvals=row.required_approvals,
        approve_count=row.approve_count,
        reject_count=row.reject_count,
        policy_ref=row.policy_ref,
        decided_at=decided_at,
    )
    change.record(LIFECYCLE.moves[command].event, payload, source=SOURCE)
    clear_timer(change, EXPIRE, row.id)
    clear_timer(change, ESCALATE, row.id)
    change.tx.signal(outcome_topic(row.id))
    return row


def expire(change: Change, id: str) -> None:
    resolve(change, find(change, id), "expire")


def escalate(change: Change, id: str) -> None:
    row = update(change, find(change, id), escalated_at=change.now)
    finding = FindingReport(
        kind="approval_escalated",
        severity=row.risk_tier,
        subject_kind="approval",
        subject_ref=id,
        title=f"A request to approve {row.action} is still waiting for a decision",
        occurred_at=change.now,
    )
    change.record(LIFECYCLE.moves["escalate"].event, finding, source=SOURCE)
