"""Which approval policies match an action, and the terms that they set. The hook runs this too, so it has no I/O."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, get_args

from msgspec import Meta, Struct
from msgspec.structs import asdict

from factbus.api.bodies import Body, Seconds
from factbus.api.spelling import read_body
from factbus.features.approvals.globs import check_glob, readings
from factbus.features.approvals.shapes import Approvers, RiskTier
from factbus.tooluse.calls import ToolUse, names_tool, reaches_files_of

TIERS: tuple[RiskTier, ...] = get_args(RiskTier)
DEFAULT_TIER: RiskTier = "high"

Glob = Annotated[str, Meta(min_length=1, max_length=500)]


class Match(Body, frozen=True, kw_only=True):
    action: Glob = "*"
    subject_kind: Glob = "*"
    input: Glob | None = None

    def covers(self, action: str, subject_kind: str) -> bool:
        """Whether it applies to this action, given the right input."""
        return any(fnmatchcase(subject_kind, glob) for glob in readings(self.subject_kind)) and any(
            names_tool(glob, action) or (self.input is not None and reaches_files_of(glob, action))
            for glob in readings(self.action)
        )

    def matches(self, use: ToolUse, subject_kind: str) -> bool:
        return self.covers(use.tool, subject_kind) and (
            self.input is None
            or any(use.matches(action, glob) for action in readings(self.action) for glob in readings(self.input))
        )


class Terms(Body, frozen=True, kw_only=True):
    risk_tier: RiskTier = DEFAULT_TIER
    required_approvals: Approvers = 1
    expires_in_seconds: Seconds | None = None
    escalate_in_seconds: Seconds | None = None


class PolicySpec(Terms, frozen=True, kw_only=True):
    match: Match


class Rule(Struct, frozen=True):
    """As much of a policy as an agent needs in order to know when to ask."""

    id: str
    match: Match


def read_spec(spec: Mapping[str, Any]) -> PolicySpec:
    policy: PolicySpec = read_body(PolicySpec, spec, "spec")
    return policy


def check_spec(spec: Mapping[str, Any]) -> None:
    """Refuse a policy that is being saved. One that is stored already is read more leniently."""
    for field, glob in asdict(read_spec(spec).match).items():
        if glob:
            check_glob(glob, f"spec.match.{field}")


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
