"""The operations on agents."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from factbus.api.bodies import Body, Name
from factbus.api.operation import Operation
from factbus.api.queries import PageRequest
from factbus.api.views import FoldedPage

EVERY_AGENT = "*"
SPEND_DAYS = 30
SLASH = "%2F"  # stands for one in a name, since a path is unescaped before it is routed


class SuspensionChange(Body, frozen=True, kw_only=True):
    reason: Name | None = None


class Suspension(Struct, kw_only=True):
    """`agent` is a name or `*`, and `suspended_by` is a token's id."""

    agent: str
    reason: str | None
    suspended_at: datetime
    suspended_by: str


class AgentState(Struct, kw_only=True):
    """`suspension` is the agent's own, or else that of every agent. `known` is false for a name that no token has."""

    name: str
    suspended: bool
    suspension: Suspension | None
    known: bool


class AgentRun(Struct):
    id: str
    started_at: datetime


class Agent(Struct, kw_only=True):
    """An agent that a token names, or that is named in recent runs or spend.

    Attributes:
        state: Whether a suspension or an enforced budget stops it.
        gated: Whether it has asked for the rules before a call. If not, nothing stops it.
        spend_micro_usd: The estimate for the last 30 days. None if the caller may not read spend.
    """

    name: str
    suspended: bool
    suspension: Suspension | None
    state: Literal["running", "suspended", "over_budget"]
    gated: bool
    last_gated_at: datetime | None
    last_seen_at: datetime | None
    tokens: int
    spend_micro_usd: int | None
    unpriced_calls: int | None
    recent_runs: list[AgentRun]


class AgentPage(FoldedPage[Agent]):
    """`all_suspended` is the suspension of every agent, while there is one."""

    all_suspended: Suspension | None = None


_AGENTS = "/v1/m/governance/agents"
READ = "governance:agent:read"
ADMIN = "governance:agent:admin"

LIST = Operation("GET", _AGENTS, PageRequest, AgentPage, permission=READ)
SUSPEND = Operation(
    "POST", f"{_AGENTS}/{{name}}/suspend", SuspensionChange, AgentState, permission=ADMIN, is_idempotent=True
)
RESUME = Operation(
    "POST", f"{_AGENTS}/{{name}}/resume", SuspensionChange, AgentState, permission=ADMIN, is_idempotent=True
)
