"""The stored approvals: finding and changing one, ending it, its deadlines, and erasing a person from it."""

from datetime import datetime

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.errors import NotFoundError
from factbus.events.mentions import Mentions
from factbus.events.payloads import ApprovalResolution, FindingReport
from factbus.features.approvals.api.approvals import ASK, LIFECYCLE, READ
from factbus.features.approvals.tables import approvals
from factbus.ledger.change import Change
from factbus.operations.erasure import may_mention
from factbus.operations.timers import clear_timer
from factbus.store.transaction import Row, Transaction

SOURCE = "factbus.governance"
EXPIRE = "approval.expire"
ESCALATE = "approval.escalate"

_TEXTS = (
    "agent",
    "action",
    "subject_kind",
    "subject_ref",
    "reason",
    "preview",
    "input_digest",
    "execution_id",
    "operation_id",
)


def outcome_topic(id: str) -> str:
    """The signal that is sent when this approval ends."""
    return f"approval/{id}"


def visible_to(principal: Principal) -> sa.Select[*tuple[object, ...]]:
    query = sa.select(approvals).filter_by(tenant_id=principal.tenant.id)
    if principal.may(READ):
        return query
    principal.require(ASK if ASK in principal.permissions else READ)
    return query.filter_by(token_id=principal.id)


def find_visible(tx: Transaction, principal: Principal, id: str) -> Row:
    row = tx.row(visible_to(principal).filter_by(id=id))
    if row is None:
        raise NotFoundError("There is no such approval.", hint="See `factbus approvals list` for the ids.")
    return row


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
    status = LIFECYCLE.after(row.status, command)
    row = update(change, row, status=status, decided_at=decided_at, preview=None, quorums=[], **values)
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


def erase_from_approvals(change: Change, subject: str) -> None:
    """Remove a person's name. Outcomes and counts stay."""
    person = Mentions(subject)

    def without(holder: object, *fields: str) -> dict[str, str]:
        return {field: person.removed_from(text) for field in fields if (text := getattr(holder, field))}

    suspect = may_mention(approvals.c[*_TEXTS, "requested_by", "decisions"], subject)
    for row in change.tx.rows(sa.select(approvals).filter_by(tenant_id=change.tenant.id).where(suspect)):
        cleared = {
            **without(row, *_TEXTS),
            "requested_by": replace(row.requested_by, **without(row.requested_by, "name", "user", "agent")),
            "decisions": [replace(vote, **without(vote, "user", "note")) for vote in row.decisions],
        }
        if any(value != getattr(row, field) for field, value in cleared.items()):
            change.tx.execute(sa.update(approvals).filter_by(tenant_id=row.tenant_id, id=row.id).values(cleared))
