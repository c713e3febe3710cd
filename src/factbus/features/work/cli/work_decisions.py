"""The commands of `factbus work` for acceptance criteria, decisions and requests for one."""

from hashlib import file_digest
from pathlib import Path
from typing import Literal

from factbus.cli.operator import sdk
from factbus.cli.options import UNCONDITIONAL, ConditionOptions, Csv, Duration, Json, LimitOption, WaitOption, seconds
from factbus.cli.output import Columns, show, show_table
from factbus.client.modes import Sync
from factbus.features.work.api.messages import RequestTransition
from factbus.features.work.api.model import DecisionRequest
from factbus.features.work.cli.shared import FenceOption, ItemArgument, transition
from factbus.features.work.client.messages import DecisionRequests

_COLUMNS: Columns = {
    "Id": "id",
    "State": "state",
    "Decider": lambda request: str(request.decider),
    "Due": "expires_at",
    "Question": "question",
    "Options": "options",
    "Choice": "choice",
}


def criterion(
    id: ItemArgument,
    statement: str,
    *,
    key: str | None = None,
    optional: bool = False,
    replace: bool = False,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Add an acceptance criterion to a draft.

    Args:
        statement: What must be true.
        key: Its short name, in place of c1, c2 and so on.
        optional: The item can be completed even if this fails.
        replace: Rewrite the criterion that has this key.
    """
    command = "acceptance.update" if replace else "acceptance.add"
    item = transition(id, command, conditions, statement=statement, key=key, required=not optional)
    key = next(it.key for it in item.acceptance if it.id == item.result_id)
    show(item, f"Criterion {key} is pending.", json=json)


def evaluate(
    id: ItemArgument,
    key: str,
    state: Literal["passed", "failed", "waived"],
    *,
    evidence: Path | None = None,
    evidence_ref: str | None = None,
    evidence_hash: str | None = None,
    decision: str | None = None,
    fence: FenceOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Mark a criterion. To pass, it needs evidence; to be waived, a decision.

    Args:
        key: The criterion's key.
        state: The verdict.
        evidence: A file. Only its name and its SHA-256 are sent.
        evidence_ref: Where the evidence is, such as a URL.
        evidence_hash: Its SHA-256, in hex.
        decision: The id that `factbus work decide` gave.
    """
    if evidence:
        with evidence.open("rb") as file:
            evidence_ref, evidence_hash = evidence_ref or evidence.name, file_digest(file, "sha256").hexdigest()
    grounds = {"evidence_ref": evidence_ref, "evidence_hash": evidence_hash, "decision_id": decision}
    item = transition(id, "acceptance.evaluate", conditions, key=key, state=state, fence=fence, **grounds)
    show(item, f"Criterion {key} is {state}.", json=json)


def decide(
    id: ItemArgument,
    key: str,
    statement: str,
    *,
    rationale: str | None = None,
    supersede: bool = False,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Record a decision on an item.

    Args:
        key: What it is about. A key has one effective decision.
        statement: What was decided.
        rationale: Why.
        supersede: Replace the key's effective decision.
    """
    command = "decision.supersede" if supersede else "decision.set"
    item = transition(id, command, conditions, key=key, statement=statement, rationale=rationale)
    show(item, f"Decision {item.result_id} is effective.", json=json)


def undecide(
    id: ItemArgument,
    key: str,
    *,
    reason: str | None = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Revoke a decision. A criterion that it waived is pending again.

    Args:
        key: The decision's key.
        reason: Why.
    """
    item = transition(id, "decision.revoke", conditions, key=key, reason=reason)
    show(item, f"The key {key} has no effective decision now.", json=json)


def ask(
    id: ItemArgument,
    decider: str,
    question: str,
    *,
    key: str,
    option: list[str] | None = None,
    expires_in: Duration = None,
    wait: WaitOption = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Ask a person for a decision on an item.

    Args:
        decider: The person: user:NAME.
        question: What they are to decide.
        key: The key under which their choice is recorded.
        option: A choice that they have. Repeatable; with none, they answer freely.
        expires_in: The deadline, by default a day.
    """
    asking = sdk(DecisionRequests[Sync], conditions)
    request = asking.ask(id, decider, question, key=key, options=option or (), expires_in_seconds=seconds(expires_in))
    _show_request(asking.get(request.id, wait=wait.total_seconds()) if wait else request, json)


def requests(
    *, state: str | None = None, item: str | None = None, limit: LimitOption = 100, json: Json = False, csv: Csv = False
) -> None:
    """List requests for a decision, newest first.

    Args:
        state: Only those in this state, such as pending.
        item: Only those on this work item.
    """
    found = sdk(DecisionRequests[Sync]).list(state=state, work_item_id=item, limit=limit)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="No requests for a decision.")


def respond(
    request: str,
    response: RequestTransition,
    choice: str | None = None,
    *,
    note: str | None = None,
    conditions: ConditionOptions = UNCONDITIONAL,
    json: Json = False,
) -> None:
    """Answer a request for a decision, or cancel your own.

    Args:
        request: The request's id.
        response: `resolve` decides it; `accept` only says that you will.
        choice: What you choose, with `resolve`.
        note: A word for whoever asked.
    """
    _show_request(sdk(DecisionRequests[Sync], conditions).respond(request, response, choice=choice, note=note), json)


def _show_request(request: DecisionRequest, json: bool) -> None:
    outcome = f": {request.choice}" if request.choice else "."
    show(request, f"Request {request.id} is {request.state}{outcome}", json=json)


COMMANDS = criterion, evaluate, decide, undecide, ask, requests, respond
