"""Approval policies: what they match, and the terms that they set. Agents run this too, so it has no I/O."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from factbus.api.bodies import Body, Seconds
from factbus.api.spelling import read_body
from factbus.features.approvals.api.approvals import ApprovalTier, Approvers
from factbus.features.approvals.api.arguments import ArgumentTests, arguments_match
from factbus.features.approvals.api.globs import Glob, glob_matches, readings
from factbus.tooluse.calls import ToolUse, names_tool, reaches_files_of

TIERS: tuple[ApprovalTier, ...] = get_args(ApprovalTier)
DEFAULT_TIER: ApprovalTier = "high"
TOOL = "tool"  # the subject kind of every gated call
GROUP = "group:"

RuleEffect = Literal["approve", "deny"]


class Match(Body, frozen=True, kw_only=True):
    """Everything that is given must hold."""

    action: Glob = "*"
    subject_kind: Glob = "*"
    agent: Glob = "*"
    input: Glob | None = None
    arguments: ArgumentTests | None = None

    @property
    def reads_input(self) -> bool:
        """Whether only the agent's side can tell if it matches, since the log holds no inputs."""
        return bool(self.input or self.arguments)

    def covers(self, action: str, subject_kind: str, agent: str | None = None) -> bool:
        """Whether it applies to this action, given the right input."""
        return (
            any(
                names_tool(glob, action) or (self.input is not None and reaches_files_of(glob, action))
                for glob in readings(self.action)
            )
            and glob_matches(self.subject_kind, subject_kind)
            and self.covers_agent(agent)
        )

    def covers_agent(self, agent: str | None) -> bool:
        """`billing` and `agent:billing` are one agent."""
        name = (agent or "").removeprefix("agent:")
        return glob_matches(self.agent.removeprefix("agent:") or self.agent, name)

    def matches(self, use: ToolUse, subject_kind: str, agent: str | None = None) -> bool:
        return self.covers(use.tool, subject_kind, agent) and self.matches_arguments(use) and self.matches_input(use)

    def matches_arguments(self, use: ToolUse) -> bool:
        return not (self.arguments and use.has_named_arguments) or arguments_match(self.arguments, use.input)

    def matches_input(self, use: ToolUse) -> bool:
        return self.input is None or any(
            use.matches(action, glob) for action in readings(self.action) for glob in readings(self.input)
        )


class Terms(Body, frozen=True, kw_only=True):
    risk_tier: ApprovalTier = DEFAULT_TIER
    required_approvals: Approvers = 1
    expires_in_seconds: Seconds | None = None
    escalate_in_seconds: Seconds | None = None


class PolicySpec(Terms, frozen=True, kw_only=True):
    match: Match
    effect: RuleEffect = "approve"
    approvers: Annotated[tuple[Glob, ...], Meta(max_length=100)] | None = None
    independent: bool = False
    keep_input: bool = False


def read_spec(spec: Mapping[str, Any]) -> PolicySpec:
    policy: PolicySpec = read_body(PolicySpec, spec, "spec")
    return policy


def strictness(terms: Terms) -> tuple[int, int]:
    return TIERS.index(terms.risk_tier), terms.required_approvals


def strictest(*all_terms: Terms) -> Terms:
    """Each term at its strictest, so that adding a policy never relaxes another."""
    tier = max(all_terms, key=strictness).risk_tier
    return Terms(
        risk_tier=tier,
        required_approvals=max(2 if tier == "critical" else 1, *(terms.required_approvals for terms in all_terms)),
        expires_in_seconds=min(filter(None, (terms.expires_in_seconds for terms in all_terms)), default=None),
        escalate_in_seconds=min(filter(None, (terms.escalate_in_seconds for terms in all_terms)), default=None),
    )
