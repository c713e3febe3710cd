"""The one decision that the hooks, the MCP gate and the SDK share, and what the server hands them for it.

- A stopped agent is denied everything.
- Otherwise a matching rule that denies wins over those that hold, and a call that no rule matches is allowed.
- What this release cannot read in a rule makes the rule stricter: an unknown condition holds, an unknown effect denies.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from factbus.api.operation import Operation, Versioned
from factbus.api.queries import Page, Query
from factbus.api.stops import AgentStop
from factbus.events.payloads import Authorization
from factbus.features.approvals.api.rules import TOOL, Match, PolicySpec
from factbus.tooluse.calls import ToolUse


class GateRule(Struct, frozen=True, kw_only=True):
    """As much of a policy as an agent needs. A newer server may put more in `match` and `effect`."""

    id: str
    name: str
    match: dict[str, Any]
    effect: str = "approve"
    keep_input: bool = False

    @classmethod
    def of(cls, id: str, name: str, spec: PolicySpec) -> "GateRule":
        return cls(
            id=id, name=name, match=msgspec.to_builtins(spec.match), effect=spec.effect, keep_input=spec.keep_input
        )


class Rulebook(Struct, frozen=True, kw_only=True):
    """The caller's rules, strictest first, and what stops it. `rules` is null if the caller has this `version`.

    With `enforces_budgets`, a caller that has costs to report should report them and ask again.
    """

    version: str
    agent: str | None = None
    stop: AgentStop | None = None
    scoped_stops: list[AgentStop] = []
    enforces_budgets: bool = False
    rules: list[GateRule] | None = None

    def stop_for(self, facts: Mapping[str, str | None]) -> AgentStop | None:
        """What stops a call that has these facts."""
        return self.stop or next((stop for stop in self.scoped_stops if stop.when.items() <= facts.items()), None)


class RulebookQuery(Query, frozen=True):
    known: Annotated[str | None, Meta(description="The `version` that the caller has.")] = None


class PlainMatch(Struct, frozen=True):
    action: str = "*"
    subject_kind: str = "*"
    input: str | None = None


class ApprovalRule(Struct, frozen=True):
    """When to ask, for a caller that knows only `action`, `subject_kind` and `input`."""

    id: str
    match: PlainMatch


GET_RULEBOOK = Operation("GET", "/v1/m/governance/rulebook", RulebookQuery, Rulebook, permission=None)
LIST_RULES = Versioned("GET", "/v1/m/governance/approval-rules", None, Page[ApprovalRule], permission=None)

ReadRules = list[tuple[GateRule, Match]]


@dataclass(frozen=True)
class CallDecision:
    """`rules` are those that matched, with the one that decided first. `message` says why a call is denied."""

    verdict: Literal["allow", "hold", "deny", "unchecked"]
    reason_code: str
    message: str = ""
    rules: tuple[GateRule, ...] = ()
    rules_version: str | None = None
    keep_input: bool = False

    @property
    def policy_id(self) -> str | None:
        return self.rules[0].id if self.rules else None

    @property
    def authorization(self) -> Authorization:
        """As the evidence holds it."""
        decision = "require_approval" if self.verdict == "hold" else self.verdict
        return Authorization(decision=decision, policy_id=self.policy_id)


def decide(rules: ReadRules, stop: AgentStop | None, agent: str | None, use: ToolUse) -> CallDecision:
    if stop:
        return CallDecision("deny", stop.code, stop.message)
    matched = [rule for rule, match in rules if match.matches(use, TOOL, agent)]
    keep_input = any(rule.keep_input for rule in matched)
    if denying := tuple(rule for rule in matched if rule.effect != "approve"):
        message = f"The policy {denying[0].name} denies this call of {use.tool}."
        return CallDecision("deny", "policy_denied", message, denying, keep_input=keep_input)
    if matched:
        return CallDecision("hold", "approval_required", rules=tuple(matched), keep_input=keep_input)
    return CallDecision("allow", "no_rule_matched")


def read_rules(rules: list[GateRule]) -> ReadRules:
    return [(rule, _read_match(rule.match)) for rule in rules]


def _read_match(given: dict[str, Any]) -> Match:
    """All conditions must hold, so leaving out one that cannot be read only widens the match."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(given, Match)
    known = {name: value for name, value in given.items() if _is_readable({name: value})}
    if isinstance(tests := given.get("arguments"), dict):
        readable = {path: test for path, test in tests.items() if _is_readable({"arguments": {path: test}})}
        known |= {"arguments": readable} if _is_readable({"arguments": readable}) else {}
    return msgspec.convert(known, Match)


def _is_readable(match: dict[str, Any]) -> bool:
    try:
        msgspec.convert(match, Match)
    except msgspec.ValidationError:
        return False
    return True
