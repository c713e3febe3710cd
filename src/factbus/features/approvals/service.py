"""Asking for an approval, deciding it, and using it once.

- A request gets the strictest terms of the policies that match it, and can only tighten them.
- Only a person votes, and only once. Nobody decides their own request, nor a critical one from their agent.
- One rejection ends a request.
- Only those who may decide a request see its preview.
"""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

import sqlalchemy as sa
from msgspec.structs import asdict

from factbus.access.policies import enabled_specs
from factbus.access.principal import Principal
from factbus.api.queries import Page
from factbus.errors import ConflictError, ForbiddenError
from factbus.events.field_rules import run_id_spellings, stored_name, stored_run_id
from factbus.events.masking import scrub
from factbus.events.payloads import ApprovalRecorded, ApprovalRequest
from factbus.events.protection import token_for
from factbus.events.record import Actor, Context
from factbus.features.approvals.api import approvals as api
from factbus.features.approvals.api.approvals import LIFECYCLE, Approval, NewApproval, Vote
from factbus.features.approvals.api.rules import (
    LIST_RULES,
    ApprovalRule,
    PolicySpec,
    Terms,
    read_spec,
    strictest,
    strictness,
)
from factbus.features.approvals.digests import as_logged, same_digest
from factbus.features.approvals.previews import fit_preview, show_preview
from factbus.features.approvals.rows import (
    ESCALATE,
    EXPIRE,
    SOURCE,
    find,
    find_visible,
    outcome_topic,
    resolve,
    state_of,
    update,
    visible_to,
)
from factbus.features.approvals.tables import approvals
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes, reads
from factbus.operations.timers import set_timer
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Row, Transaction
from factbus.tooluse.calls import ToolUse


class ApprovalMismatchError(ConflictError):
    code = "approval_mismatch"
    hint = "Repeat its action, subject_kind, subject_ref and input_digest, or ask for a new approval."


class NotAPersonError(ForbiddenError):
    code = "not_a_person"
    hint = "An owner makes one with `factbus tokens create NAME --role approver --user NAME`."


class OwnRequestError(ForbiddenError):
    code = "own_request"
    hint = "Ask another approver."


class AlreadyVotedError(ConflictError):
    code = "already_voted"
    hint = "The next decision must be another person's."


@reads(api.GET, topic=lambda _, id: outcome_topic(id))
def get_approval(tx: Transaction, principal: Principal, id: str) -> Approval:
    """One approval. With `wait`, the answer is held back while it is pending."""
    return _shown(principal, find_visible(tx, principal, id))


@reads(api.LIST)
def list_approvals(tx: Transaction, principal: Principal, query: api.ApprovalQuery) -> Page[Approval]:
    """Approvals, newest first. An agent sees its own."""
    found = visible_to(principal).filter_by(status=query.status) if query.status else visible_to(principal)
    if query.execution_id:
        found = found.where(approvals.c.execution_id.in_(run_id_spellings(query.execution_id, principal.tenant.key)))
    return read_page(tx, found, query, by=approvals.c.id, build=lambda row: _shown(principal, row), newest_first=True)


@reads(LIST_RULES)
def list_approval_rules(tx: Transaction, principal: Principal) -> Page[ApprovalRule]:
    """What each enabled approval policy matches, so that an agent knows when to ask."""
    if not principal.may("governance:policy:read"):
        principal.require(api.ASK)
    rules = [ApprovalRule(id, spec.match) for id, spec in _policy_specs(tx, principal.tenant).items()]
    return Page(rules, None, False)  # always one page, so that no cache holds only some of them


@changes(api.REQUEST)
def request_approval(change: Change, principal: Principal, wanted: NewApproval) -> Approval:
    """Ask people to approve an action. Policies set the terms, and the request can only tighten them."""
    specs = _policy_specs(change.tx, change.tenant)
    preview = fit_preview(wanted.preview or "")
    # For a caller that did not match the rules itself: the preview is a tool's input, or else a command.
    use = ToolUse(wanted.action, preview if isinstance(preview, dict) else {"command": preview})
    by_input = [
        id
        for id, spec in specs.items()
        if spec.match.input
        and (id in wanted.matched_policies or (preview and spec.match.matches(use, wanted.subject_kind)))
    ]
    policy_ref, ruled = _terms_for(specs, wanted.action, wanted.subject_kind, by_input)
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
        reason=_scrubbed(wanted.reason),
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
        requested_by=api.Requester(
            token_id=principal.id, name=principal.name, user=principal.user, agent=principal.agent
        ),
        by_agent=principal.lineage[0].kind == "agent",
        requester=_person_behind(principal),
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
    return _without_preview(row)


@changes(api.DECIDE, current=get_approval)
def decide_approval(change: Change, principal: Principal, id: str, vote: api.NewVote) -> Approval:
    """Approve or reject, as the person that the token names."""
    row = find_visible(change.tx, principal, id)
    user, person = principal.user, _person_behind(principal)
    if not (user and person) or principal.agent:
        raise NotAPersonError("Only a token that names a user, and no agent, may decide.")
    policy_ref, terms = _terms_now(change, row)
    if not _may_vote(person, row, terms):
        whose = "A critical request is not decided by its agent's own user"
        raise OwnRequestError(f"{whose if row.by_agent else 'Nobody decides their own request'}.")
    LIFECYCLE.after(state_of(row, change.now), vote.decision)
    if person in row.voters:
        raise AlreadyVotedError("You have already decided this approval.")

    # A vote that was cast before a policy made the request critical may no longer count.
    approvers = sum(_may_vote(voter, row, terms) for voter in row.voters) + (vote.decision == "approve")
    cast = Vote(decision=vote.decision, user=user, note=_scrubbed(vote.note), decided_at=change.now)
    values = {
        "voters": [*row.voters, person],
        "decisions": [*row.decisions, cast],
        "approve_count": approvers,
        "reject_count": int(vote.decision == "reject"),
        "risk_tier": terms.risk_tier,
        "required_approvals": terms.required_approvals,
        "policy_ref": policy_ref,
    }
    _record_vote(change, row, cast)
    if vote.decision == "reject":
        return _without_preview(resolve(change, row, "reject", **values))
    if approvers >= terms.required_approvals:
        return _without_preview(resolve(change, row, "grant", **values))
    return _without_preview(update(change, row, **values))


@changes(api.CANCEL, current=get_approval)
def cancel_approval(change: Change, principal: Principal, id: str) -> Approval:
    """Withdraw a pending request."""
    return _without_preview(resolve(change, _find_for_requester(change, principal, id, "cancel"), "cancel"))


@changes(api.CONSUME, current=get_approval)
def consume_approval(change: Change, principal: Principal, id: str, use: api.ApprovalUse) -> Approval:
    """Use an approval, once, for exactly what it was given."""
    row = _find_for_requester(change, principal, id, "consume")
    for field, value in asdict(use).items():
        given = getattr(row, field)
        stored = value and stored_name(value, change.tenant.key)
        if not (same_digest(value, given) if field == "input_digest" else stored == given):
            raise ApprovalMismatchError(f"This approval was given for another {field}.", field=field)
    change.record_admin("approval.consumed", id)
    return _without_preview(update(change, row, consumed_at=change.now))


def _policy_specs(tx: Transaction, tenant: Tenant) -> dict[str, PolicySpec]:
    return {id: read_spec(spec) for id, spec in enabled_specs(tx, tenant, "approval").items()}


def _terms_for(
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


def _terms_now(change: Change, row: Row) -> tuple[str | None, Terms]:
    """A policy that was tightened while the request waited applies to it. One that was relaxed does not."""
    opened = Terms(risk_tier=row.risk_tier, required_approvals=row.required_approvals)
    specs = _policy_specs(change.tx, change.tenant)
    policy_ref, ruled = _terms_for(specs, row.action, row.subject_kind, row.matched_policies)
    if policy_ref is None:
        return row.policy_ref, opened
    return policy_ref if strictness(ruled) > strictness(opened) else row.policy_ref, strictest(opened, ruled)


def _may_vote(person: str, row: Row, terms: Terms) -> bool:
    return person != row.requester or (row.by_agent and terms.risk_tier != "critical")


def _record_vote(change: Change, row: Row, vote: Vote) -> None:
    payload = ApprovalRecorded(
        decision=vote.decision,
        approval_id=row.id,
        action=row.action,
        operation_id=row.operation_id,
        input_digest=as_logged(row.input_digest),
    )
    context = Context(actor=Actor(type="human", id=vote.user), execution_id=row.execution_id)
    change.record(LIFECYCLE.moves["approve"].event, payload, source=SOURCE, context=context)


def _person_behind(principal: Principal) -> str | None:
    """The pseudonym of the token's user. `Dana` and `dana` are one person."""
    return principal.user and token_for(principal.user.strip().casefold(), principal.tenant.key)


def _scrubbed(text: str | None) -> str | None:
    return text and scrub(text).replace("\0", "\ufffd")  # PostgreSQL's text holds no NUL


def _find_for_requester(change: Change, principal: Principal, id: str, command: str) -> Row:
    """The approval, if the caller asked for it or is an admin, and its state allows the command."""
    row = find_visible(change.tx, principal, id)
    principal.require(api.ASK if row.token_id == principal.id else "governance:request:admin")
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


def _shown(principal: Principal, row: Row) -> Approval:
    return from_row(Approval, row) if principal.may(api.ADMIN) else _without_preview(row)


def _without_preview(row: Row) -> Approval:
    approval = from_row(Approval, row)
    approval.preview = None
    return approval
