"""The requester's side: opening an approval, withdrawing it, and using it once."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

import sqlalchemy as sa
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.errors import ConflictError
from factbus.events.field_rules import stored_name, stored_run_id
from factbus.events.masking import scrub
from factbus.events.payloads import ApprovalRequest
from factbus.events.protection import token_for
from factbus.features.approvals.digests import same_digest
from factbus.features.approvals.lifecycle import LIFECYCLE
from factbus.features.approvals.outcomes import ESCALATE, EXPIRE, SOURCE, find, resolve, state_of, update
from factbus.features.approvals.previews import fit_preview, show_preview
from factbus.features.approvals.queries import ASK, find_visible, policy_specs, without_preview
from factbus.features.approvals.rules import PolicySpec, Terms, strictest, strictness
from factbus.features.approvals.shapes import Approval, NewApproval, Requester, Use
from factbus.features.approvals.tables import approvals
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.timers import set_timer
from factbus.store.transaction import Row
from factbus.tooluse.calls import ToolUse


class ApprovalMismatchError(ConflictError):
    code = "approval_mismatch"
    hint = "Repeat its action, subject_kind, subject_ref and input_digest, or ask for a new approval."


def request_approval(change: Change, principal: Principal, wanted: NewApproval) -> Approval:
    principal.require(ASK)
    specs = policy_specs(change.tx, change.tenant)
    preview = fit_preview(wanted.preview or "")
    # For a caller that did not match the rules itself: the preview is a tool's input, or else a command.
    use = ToolUse(wanted.action, preview if isinstance(preview, dict) else {"command": preview})
    by_input = [
        id
        for id, spec in specs.items()
        if spec.match.input
        and (id in wanted.matched_policies or (preview and spec.match.matches(use, wanted.subject_kind)))
    ]
    policy_ref, ruled = terms_for(specs, wanted.action, wanted.subject_kind, by_input)
    terms = strictest(ruled, _asked_terms(wanted))
    id, key = new_id(), change.tenant.key
    insert = sa.insert(approvals).values(
        tenant_id=change.tenant.id,
        id=id,
        status="pending",
        version=1,
        action=stored_name(wanted.action, key),
        subject_kind=stored_name(wanted.subject_kind, key),
        subject_ref=stored_name(wanted.subject_ref, key),
        reason=scrubbed(wanted.reason),
        preview=show_preview(preview) or None,
        input_digest=wanted.input_digest,
        execution_id=wanted.execution_id and stored_run_id(wanted.execution_id, key),
        operation_id=wanted.operation_id and stored_name(wanted.operation_id, key),
        risk_tier=terms.risk_tier,
        required_approvals=terms.required_approvals,
        approve_count=0,
        reject_count=0,
        policy_ref=policy_ref,
        matched_policies=by_input,
        token_id=principal.id,
        requested_by=Requester(token_id=principal.id, name=principal.name, user=principal.user, agent=principal.agent),
        by_agent=principal.lineage[0].kind == "agent",
        requester=person_behind(principal),
        voters=[],
        decisions=[],
        created_at=change.now,
        expires_at=_deadline(change, EXPIRE, id, terms.expires_in_seconds),
        escalate_at=_deadline(change, ESCALATE, id, terms.escalate_in_seconds),
    )
    change.tx.execute(insert)
    row = find(change, id)
    payload = ApprovalRequest(
        approval_id=id,
        action=row.action,
        subject_kind=row.subject_kind,
        risk_tier=row.risk_tier,
        required_approvals=row.required_approvals,
        policy_ref=policy_ref,
        expires_at=row.expires_at,
        escalate_at=row.escalate_at,
    )
    change.record(LIFECYCLE.moves["request"].event, payload, source=SOURCE)
    return without_preview(row)


def cancel_approval(change: Change, principal: Principal, id: str) -> Approval:
    return without_preview(resolve(change, _own(change, principal, id, "cancel"), "cancel"))


def consume_approval(change: Change, principal: Principal, id: str, use: Use) -> Approval:
    row = _own(change, principal, id, "consume")
    for field, value in asdict(use).items():
        given = getattr(row, field)
        stored = value and stored_name(value, change.tenant.key)
        if not (same_digest(value, given) if field == "input_digest" else stored == given):
            raise ApprovalMismatchError(f"This approval was given for another {field}.", field=field)
    change.record_admin("approval.consumed", id)
    return without_preview(update(change, row, consumed_at=change.now))


def terms_for(
    specs: Mapping[str, PolicySpec], action: str, subject_kind: str, by_input: Collection[str]
) -> tuple[str | None, Terms]:
    """The strictest policy that matches, and what all that match ask for between them."""
    matching = {
        id: strictest(spec)
        for id, spec in specs.items()
        if spec.match.covers(action, subject_kind) and (spec.match.input is None or id in by_input)
    }
    if not matching:
        return None, Terms()
    return max(matching, key=lambda id: strictness(matching[id])), strictest(*matching.values())


def person_behind(principal: Principal) -> str | None:
    """`Dana` and `dana` are one person."""
    return principal.user and token_for(principal.user.strip().casefold(), principal.tenant.key)


def scrubbed(text: str | None) -> str | None:
    return text and scrub(text).replace("\0", "\ufffd")  # PostgreSQL's text holds no NUL


def _own(change: Change, principal: Principal, id: str, command: str) -> Row:
    row = find_visible(change.tx, principal, id)
    principal.require(ASK if row.token_id == principal.id else "governance:request:admin")
    LIFECYCLE.after(state_of(row, change.now), command)
    return row


def _asked_terms(wanted: NewApproval) -> Terms:
    return Terms(
        risk_tier=wanted.risk_tier or "low",
        required_approvals=wanted.required_approvals or 1,
        expires_in_seconds=wanted.expires_in_seconds,
        escalate_in_seconds=wanted.escalate_in_seconds,
    )


def _deadline(change: Change, timer: str, id: str, seconds: int | None) -> datetime | None:
    if seconds is None:
        return None
    set_timer(change, timer, id, due_at := change.now + timedelta(seconds=seconds))
    return due_at
