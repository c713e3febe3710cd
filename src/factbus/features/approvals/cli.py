"""`factbus approvals`."""

from contextlib import suppress
from typing import Annotated

import msgspec
from cyclopts import Parameter

from factbus.cli.interrupts import stopping_as_interrupt
from factbus.cli.operator import call, sdk
from factbus.cli.options import Csv, Duration, Json, LimitOption, new_app, seconds
from factbus.cli.output import Columns, cell, note, say, show, show_fields, show_table
from factbus.client.calling import POLL_SECONDS
from factbus.client.modes import Sync
from factbus.errors import FactbusError
from factbus.features.approvals.api import approvals as api
from factbus.features.approvals.api.approvals import Approval, ApprovalTier
from factbus.features.approvals.client import ApprovalDeniedError, Approvals

app = new_app("approvals")

ApprovalIdArgument = Annotated[str, Parameter(help="The approval's id.")]
ActionArgument = Annotated[str, Parameter(help="What is to be done, such as `deploy`.")]
SubjectKindArgument = Annotated[str, Parameter(help="The kind of thing that it is done to, such as `service`.")]
SubjectRefArgument = Annotated[str, Parameter(help="Which one.")]
InputDigestOption = Annotated[str | None, Parameter(help="The digest of the exact input, as `sha256:HEX`.")]
VoteNoteOption = Annotated[str | None, Parameter(help="Why. The requester sees it; the log does not.")]

_COLUMNS: Columns = {
    "ID": "id",
    "Status": "status",
    "Tier": "risk_tier",
    "Votes": lambda approval: f"{approval.approve_count} of {approval.required_approvals}",
    "Asked": "created_at",
    "By": lambda approval: _requester(approval),
    "Action": "action",
    "Subject": "subject_ref",
}


@app.command
def request(
    action: ActionArgument,
    subject_kind: SubjectKindArgument,
    subject_ref: SubjectRefArgument,
    *,
    reason: str | None = None,
    preview: str | None = None,
    input_digest: InputDigestOption = None,
    risk_tier: ApprovalTier | None = None,
    required_approvals: int | None = None,
    expires_in: Duration = None,
    escalate_in: Duration = None,
    wait: bool = False,
    json: Json = False,
) -> None:
    """Ask for approval.

    Args:
        reason: Why it is needed.
        preview: The input, for the deciders to read. It is scrubbed, and dropped when the approval ends.
        risk_tier: Raise the tier above the policies'.
        required_approvals: Ask for more people than the policies do.
        expires_in: Give up after this long.
        escalate_in: Report a finding if it is still pending after this long.
        wait: Wait for the outcome and use the approval up. Exit 0 only if it is granted.
    """
    approvals = sdk(Approvals[Sync])
    approval = approvals.request(
        action,
        subject_kind=subject_kind,
        subject_ref=subject_ref,
        reason=reason,
        preview=preview,
        input_digest=input_digest,
        risk_tier=risk_tier,
        required_approvals=required_approvals,
        expires_in_seconds=seconds(expires_in),
        escalate_in_seconds=seconds(escalate_in),
    )
    if wait:
        with stopping_as_interrupt():
            try:
                approval = approvals.consume(_granted(approvals, approval))
            except KeyboardInterrupt:
                with suppress(FactbusError):
                    approvals.cancel(approval.id)
                raise
    _report(approval, json=json)


@app.command(name="list")
def list_(
    *,
    status: api.ApprovalStatus | None = None,
    execution: str | None = None,
    limit: LimitOption = 100,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List approvals, newest first.

    Args:
        status: Only those with this status.
        execution: Only those of this execution.
    """
    found = sdk(Approvals[Sync]).list(limit=limit, status=status, execution_id=execution)
    show_table(found, _COLUMNS, json=json, csv=csv, empty=f"There are no {status + ' ' if status else ''}approvals.")


@app.command(name="show")
def show_(id: ApprovalIdArgument, *, json: Json = False) -> None:
    """Show an approval, its votes and, to a decider, what it would allow."""
    approval = sdk(Approvals[Sync]).get(id)
    if json:
        show_fields(approval, json=True)
        return
    fields = msgspec.to_builtins(approval)
    show_fields(fields | {"requested_by": _requester(approval), "decisions": None, "preview": None})
    for vote in approval.decisions:
        say(f"{cell(vote.decided_at)}  {vote.decision} by {vote.user}", f": {vote.note}" if vote.note else "")
    if approval.preview:
        say("")
        say(("Preview", "bold"))
        for line in approval.preview.split("\n"):
            say(f"  {line}")


@app.command
def approve(id: ApprovalIdArgument, *, note: VoteNoteOption = None, json: Json = False) -> None:
    """Approve, as the person that your token names."""
    _report(sdk(Approvals[Sync]).approve(id, note=note), json=json)


@app.command
def reject(id: ApprovalIdArgument, *, note: VoteNoteOption = None, json: Json = False) -> None:
    """Reject. One rejection ends the request."""
    _report(sdk(Approvals[Sync]).reject(id, note=note), json=json)


@app.command
def cancel(id: ApprovalIdArgument, *, json: Json = False) -> None:
    """Withdraw a pending request."""
    _report(sdk(Approvals[Sync]).cancel(id), json=json)


@app.command(name="wait")
def wait_(id: ApprovalIdArgument, *, json: Json = False) -> None:
    """Wait for the outcome. Exit 0 only if it is granted."""
    approvals = sdk(Approvals[Sync])
    _report(_granted(approvals, approvals.get(id)), json=json)


@app.command
def consume(
    id: ApprovalIdArgument,
    action: ActionArgument,
    subject_kind: SubjectKindArgument,
    subject_ref: SubjectRefArgument,
    *,
    input_digest: InputDigestOption = None,
    json: Json = False,
) -> None:
    """Use an approval, once, for exactly what it was given."""
    use = {"action": action, "subject_kind": subject_kind, "subject_ref": subject_ref, "input_digest": input_digest}
    _report(call(api.CONSUME, id, body=use), json=json)


def _granted(approvals: Approvals[Sync], approval: Approval) -> Approval:
    if approval.status == "pending":
        note(f"Waiting for someone to run: factbus approvals approve {approval.id}")
    while approval.status == "pending":
        approval = approvals.get(approval.id, wait=POLL_SECONDS)
    if approval.status != "approved":
        raise ApprovalDeniedError(approval)
    return approval


def _report(approval: Approval, *, json: bool) -> None:
    state: str = "approved, and now used" if approval.consumed_at else approval.status
    if approval.status == "pending":
        state += f", with {approval.approve_count} of the {approval.required_approvals} approvals that it needs"
    show(approval, f"Approval {approval.id} ({approval.action}, {approval.risk_tier} risk) is {state}.", json=json)


def _requester(approval: Approval) -> str:
    who = approval.requested_by
    return " for ".join(filter(None, (who.agent, who.user))) or who.name
