"""The decider's side: who may vote, and when the votes are enough."""

from factbus.access.principal import Principal
from factbus.errors import ConflictError, ForbiddenError
from factbus.events.payloads import ApprovalRecorded
from factbus.events.record import Actor, Context
from factbus.features.approvals.asking import person_behind, scrubbed, terms_for
from factbus.features.approvals.digests import as_logged
from factbus.features.approvals.lifecycle import LIFECYCLE
from factbus.features.approvals.outcomes import SOURCE, resolve, state_of, update
from factbus.features.approvals.queries import DECIDE, find_visible, policy_specs, without_preview
from factbus.features.approvals.rules import Terms, strictest, strictness
from factbus.features.approvals.shapes import Approval, NewVote, Vote
from factbus.ledger.change import Change
from factbus.store.transaction import Row


class NotAPersonError(ForbiddenError):
    code = "not_a_person"
    hint = "An owner makes one with `factbus tokens create NAME --role approver --user NAME`."


class OwnRequestError(ForbiddenError):
    code = "own_request"
    hint = "Ask another approver."


class AlreadyVotedError(ConflictError):
    code = "already_voted"
    hint = "The next decision must be another person's."


def decide_approval(change: Change, principal: Principal, id: str, vote: NewVote) -> Approval:
    principal.require(DECIDE)
    row = find_visible(change.tx, principal, id)
    user, person = principal.user, person_behind(principal)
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
    cast = Vote(decision=vote.decision, user=user, note=scrubbed(vote.note), decided_at=change.now)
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
        return without_preview(resolve(change, row, "reject", **values))
    if approvers >= terms.required_approvals:
        return without_preview(resolve(change, row, "grant", **values))
    return without_preview(update(change, row, **values))


def _terms_now(change: Change, row: Row) -> tuple[str | None, Terms]:
    """A policy that was tightened while the request waited applies to it. One that was relaxed does not."""
    opened = Terms(risk_tier=row.risk_tier, required_approvals=row.required_approvals)
    specs = policy_specs(change.tx, change.tenant)
    policy_ref, ruled = terms_for(specs, row.action, row.subject_kind, row.matched_policies)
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
