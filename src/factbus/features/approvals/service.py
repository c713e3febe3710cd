"""Asking for an approval, deciding it, and using it once.

- A request gets the strictest terms of the policies that match it, and can only tighten them.
- Only a person votes, and only once. Nobody decides their own request, nor a critical or independent one
  from their agent.
- What a policy denies, and whatever a stopped agent wants, can be neither asked for nor used.
- One rejection ends a request.
- Only those who may decide a request see its preview.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa
from msgspec.structs import asdict

from factbus.access.people import aliases, person_pseudonym
from factbus.access.principal import Principal
from factbus.access.stops import agent_name, require_not_stopped
from factbus.access.tables import tokens
from factbus.api.queries import Page
from factbus.errors import ConflictError, ForbiddenError
from factbus.events.field_rules import run_id_spellings, stored_name, stored_run_id
from factbus.events.masking import scrub
from factbus.events.payloads import ApprovalRecorded, ApprovalRequest
from factbus.events.record import Actor, Context
from factbus.features.approvals.api import approvals as api
from factbus.features.approvals.api.approvals import LIFECYCLE, Approval, NewApproval, Vote
from factbus.features.approvals.api.rules import PolicySpec, Terms, strictest, strictness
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
from factbus.features.approvals.rulebook import RulesInForce
from factbus.features.approvals.tables import approvals
from factbus.features.approvals.terms import (
    applying,
    is_among,
    matched_by_input,
    quorums_of,
    require_not_denied,
    terms_of,
)
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.handlers import changes, reads
from factbus.operations.timers import set_timer
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Row, Transaction


class ApprovalMismatchError(ConflictError):
    code = "approval_mismatch"
    hint = "Repeat its action, subject_kind, subject_ref and input_digest, or ask for a new approval."


class NotAPersonError(ForbiddenError):
    code = "not_a_person"
    hint = "An owner makes one with `factbus tokens create NAME --role approver --user NAME`."


class OwnRequestError(ForbiddenError):
    code = "own_request"
    hint = "Ask another approver."


class NotAnApproverError(ForbiddenError):
    code = "not_an_approver"
    hint = "Ask one of them."


class AlreadyVotedError(ConflictError):
    code = "already_voted"
    hint = "The next decision must be another person's."


@dataclass(frozen=True)
class _Ballot:
    """A person who may vote, and the terms under which votes count. `person` and `barred` hold pseudonyms."""

    user: str
    person: str
    groups: list[str]
    policy_ref: str | None
    terms: Terms
    quorums: list[api.ApproverQuorum]
    independent: bool
    barred: set[str]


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


@changes(api.REQUEST)
def request_approval(change: Change, principal: Principal, wanted: NewApproval) -> Approval:
    """Ask people to approve an action. Policies set the terms, and the request can only tighten them."""
    require_not_stopped(change.tx, principal)
    in_force, agent = RulesInForce.read(change.tx, change.tenant), agent_name(principal)
    preview = fit_preview(wanted.preview or "")
    by_input = matched_by_input(in_force, wanted, preview, agent)
    specs = applying(in_force, wanted.action, wanted.subject_kind, agent, by_input)
    require_not_denied(in_force, specs)
    policy_ref, ruled = terms_of(specs)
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
        agent=agent,
        quorums=quorums_of(specs.values()),
        independent=any(spec.independent for spec in specs.values()),
        voters=[],
        voter_groups={},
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
    ballot = _ballot(change.tx, principal, row, vote.decision, change.now)
    terms, quorums = ballot.terms, ballot.quorums
    cast = Vote(decision=vote.decision, user=ballot.user, note=_scrubbed(vote.note), decided_at=change.now)
    voters, votes = [*row.voters, ballot.person], [*row.decisions, cast]
    groups_of = row.voter_groups | {ballot.person: ballot.groups}
    # A vote may no longer count, if a policy has been tightened or two names have proved to be one person's.
    repeats = {voter for n, voter in enumerate(voters) if aliases(change.tx, change.tenant, voter) & set(voters[:n])}
    counted_in = [
        [quorum for quorum in quorums if is_among(quorum, each.user, groups_of.get(voter, ()))]
        for voter, each in zip(voters, votes, strict=True)
        if each.decision == "approve" and voter not in ballot.barred | repeats
    ]
    approvers = sum(bool(among or not quorums) for among in counted_in)
    values = {
        "voters": voters,
        "voter_groups": groups_of,
        "decisions": votes,
        "approve_count": approvers,
        "reject_count": int(vote.decision == "reject"),
        "risk_tier": terms.risk_tier,
        "required_approvals": terms.required_approvals,
        "independent": ballot.independent,
        "policy_ref": ballot.policy_ref,
    }
    _record_vote(change, row, cast)
    if vote.decision == "reject":
        return _without_preview(resolve(change, row, "reject", **values))
    quorums_met = all(sum(quorum in among for among in counted_in) >= quorum.required for quorum in quorums)
    if approvers >= terms.required_approvals and quorums_met:
        return _without_preview(resolve(change, row, "grant", **values))
    return _without_preview(update(change, row, quorums=quorums, **values))


@changes(api.CANCEL, current=get_approval)
def cancel_approval(change: Change, principal: Principal, id: str) -> Approval:
    """Withdraw a pending request."""
    return _without_preview(resolve(change, _find_for_requester(change, principal, id, "cancel"), "cancel"))


@changes(api.CONSUME, current=get_approval)
def consume_approval(change: Change, principal: Principal, id: str, use: api.ApprovalUse) -> Approval:
    """Use an approval, once, for exactly what it was given."""
    row = _find_for_requester(change, principal, id, "consume")
    require_not_stopped(change.tx, principal)
    require_not_denied(*_policies_now(change.tx, principal, row))
    for field, value in asdict(use).items():
        given = getattr(row, field)
        stored = value and stored_name(value, change.tenant.key)
        if not (same_digest(value, given) if field == "input_digest" else stored == given):
            raise ApprovalMismatchError(f"This approval was given for another {field}.", field=field)
    change.record_admin("approval.consumed", id)
    return _without_preview(update(change, row, consumed_at=change.now))


def check_voter(tx: Transaction, principal: Principal, id: str) -> None:
    """Raise the error that the caller's approval of this request would get."""
    principal.require(api.ADMIN)
    _ballot(tx, principal, find_visible(tx, principal, id), "approve", tx.now)


def _ballot(tx: Transaction, principal: Principal, row: Row, decision: str, now: datetime) -> _Ballot:
    user, person = principal.user, _person_behind(principal)
    if not (user and person) or principal.agent:
        raise NotAPersonError("Only a token that names a user, and no agent, may decide.")
    in_force, specs = _policies_now(tx, principal, row)
    policy_ref, terms = _terms_now(row, specs)
    independent = row.independent or any(spec.independent for spec in specs.values())
    may_decide_own = row.by_agent and not independent and terms.risk_tier != "critical"
    barred = set() if may_decide_own else aliases(tx, principal.tenant, row.requester)
    if person in barred:
        whose = f"{'An independent' if independent else 'A critical'} request is not decided by its agent's own user"
        raise OwnRequestError(f"{whose if row.by_agent else 'Nobody decides their own request'}.")
    LIFECYCLE.after(state_of(row, now), decision)
    if not aliases(tx, principal.tenant, person).isdisjoint(row.voters):
        raise AlreadyVotedError("You have already decided this approval.")
    if decision == "approve":
        require_not_denied(in_force, specs)
    groups = tx.scalar(sa.select(tokens.c.groups).filter_by(id=principal.id))
    quorums = quorums_of(specs.values(), row.quorums)
    if quorums and not any(is_among(quorum, user, groups) for quorum in quorums):
        named = ", ".join(dict.fromkeys(glob for quorum in quorums for glob in quorum.approvers))
        raise NotAnApproverError(f"A policy leaves this request to {named}.")
    return _Ballot(user, person, groups, policy_ref, terms, quorums, independent, barred)


def _policies_now(tx: Transaction, principal: Principal, row: Row) -> tuple[RulesInForce, dict[str, PolicySpec]]:
    in_force = RulesInForce.read(tx, principal.tenant)
    return in_force, applying(in_force, row.action, row.subject_kind, row.agent, row.matched_policies)


def _terms_now(row: Row, specs: dict[str, PolicySpec]) -> tuple[str | None, Terms]:
    """A policy that was tightened while the request waited applies to it. One that was relaxed does not."""
    opened = Terms(risk_tier=row.risk_tier, required_approvals=row.required_approvals)
    policy_ref, ruled = terms_of(specs)
    if policy_ref is None:
        return row.policy_ref, opened
    return policy_ref if strictness(ruled) > strictness(opened) else row.policy_ref, strictest(opened, ruled)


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
    return principal.user and person_pseudonym(principal.tenant, principal.user)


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
