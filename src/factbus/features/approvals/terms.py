"""Which policies apply to a request for approval, and who may decide it.

- A policy on the input applies if the agent says that it matched, or the preview shows it.
- One on `arguments` also applies to a tool call whose arguments neither side has judged.
- Each policy with `approvers` needs its own number of approvals from those people. Nobody else may then decide.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from factbus.client.digests import digest
from factbus.errors import ForbiddenError
from factbus.features.approvals.api.approvals import ApproverQuorum, NewApproval
from factbus.features.approvals.api.globs import glob_matches
from factbus.features.approvals.api.rules import GROUP, TOOL, Match, PolicySpec, Terms, strictest, strictness
from factbus.features.approvals.digests import same_digest
from factbus.features.approvals.previews import Preview
from factbus.features.approvals.rulebook import RulesInForce
from factbus.tooluse.calls import ToolUse


class DeniedByPolicyError(ForbiddenError):
    code = "policy_denied"
    hint = "Nobody can approve it. An admin can review the policy with `factbus policies list`."


def matched_by_input(in_force: RulesInForce, wanted: NewApproval, preview: Preview, agent: str | None) -> list[str]:
    """The ids of the policies on the input that apply."""
    is_input = isinstance(preview, dict) and (
        wanted.input_digest is None or same_digest(wanted.input_digest, digest(preview))
    )
    was_judged = wanted.rules_version == in_force.version
    # For a caller that did not match the rules itself: the preview is a tool's input, or else a command.
    use = ToolUse(wanted.action, preview if isinstance(preview, dict) else {"command": preview})

    def shows(match: Match) -> bool:
        if match.arguments and not (match.matches_arguments(use) if is_input else wanted.subject_kind == TOOL):
            return False
        return match.input is None or (bool(preview) and match.matches_input(use))

    return [
        id
        for id, spec in in_force.specs.items()
        if spec.match.reads_input
        and (
            id in wanted.matched_policies
            or (not was_judged and spec.match.covers(wanted.action, wanted.subject_kind, agent) and shows(spec.match))
        )
    ]


def applying(
    in_force: RulesInForce, action: str, subject_kind: str, agent: str | None, by_input: Collection[str]
) -> dict[str, PolicySpec]:
    """The policies that apply, by id."""
    return {
        id: spec
        for id, spec in in_force.specs.items()
        if spec.match.covers(action, subject_kind, agent) and (id in by_input or not spec.match.reads_input)
    }


def require_not_denied(in_force: RulesInForce, applied: Collection[str]) -> None:
    for rule in in_force.rules:
        if rule.id in applied and rule.effect == "deny":
            raise DeniedByPolicyError(f"The policy {rule.name} denies this action.")


def terms_of(specs: Mapping[str, PolicySpec]) -> tuple[str | None, Terms]:
    """The strictest of these policies, and what they ask for between them."""
    if not specs:
        return None, Terms()
    return max(specs, key=lambda id: strictness(strictest(specs[id]))), strictest(*specs.values())


def quorums_of(specs: Iterable[PolicySpec], earlier: Sequence[ApproverQuorum] = ()) -> list[ApproverQuorum]:
    asked = (ApproverQuorum(spec.approvers, strictest(spec).required_approvals) for spec in specs if spec.approvers)
    return list(dict.fromkeys([*earlier, *asked]))


def is_among(quorum: ApproverQuorum, user: str, groups: Collection[str]) -> bool:
    """`Dana` and `dana` are one person. A user who is called `group:finance` is not in that group."""
    return any(
        any(glob_matches(glob.casefold(), GROUP + group.casefold()) for group in groups)
        if glob.startswith(GROUP)
        else glob_matches(glob.casefold(), user.strip().casefold())
        for glob in quorum.approvers
    )
