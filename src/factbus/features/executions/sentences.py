"""Steps, effects and accesses in plain words. What a producer wrote is in quotes, so it cannot pass for our words."""

import json

from factbus.events.payloads import ExternalReference
from factbus.features.executions.steps import StepRecord
from factbus.text import counted

_RULINGS = {
    "allow": ("allowed {tool}", "{tool} was allowed"),
    "deny": ("forbade {tool}", "{tool} was forbidden"),
    "require_approval": ("required a person to approve {tool}", "{tool} needed a person's approval"),
}
_VOTES = {"approve": "approved", "allow": "approved", "reject": "rejected", "deny": "rejected"}
_REFUSALS = {
    "policy_denied": "a policy forbade it",
    "agent_suspended": "the agent was suspended",
    "budget_exceeded": "its budget was spent",
    "token_refused": "the server refused its token",
    "rules_unknown": "the rules could not be fetched",
    "approval_rejected": "a person rejected it",
    "approval_expired": "nobody approved it in time",
    "approval_canceled": "the request for approval was withdrawn",
    "approval_unanswered": "the request for approval got no answer",
}
_STOPS = {"agent_suspended", "budget_exceeded", "token_refused"}
_RULING_CAUSES: dict[str | None, str] = {
    "rules_unknown": ", because the rules could not be fetched",
    "no_cached_rule_matched": ", and that the server's rules were checked in an earlier copy",
    "no_rule_matched": ", because no rule applied to it",
    "approval_required": "",
    "policy_denied": "",
}
_MODES = {"read": "read", "write": "wrote", "readwrite": "read and wrote"}
_RESOURCES = {"shell.command": "command", "http.api": "host", "mcp.tool": "MCP tool"}


def quoted(text: object) -> str:
    return f"“{text}”"


def input_text(kept: object) -> str:
    return kept if isinstance(kept, str) else json.dumps(kept, indent=2, ensure_ascii=False)


def thing(reference: ExternalReference) -> str:
    return f"{(reference.type or 'item').replace('_', ' ')} {quoted(reference.id)} in {quoted(reference.system)}"


def access_verb(resource_kind: str, mode: str) -> str:
    """The words before a resource's name, such as "read the file"."""
    verb = "ran" if resource_kind == "shell.command" else _MODES.get(mode, "used")
    return f"{verb} the {_RESOURCES.get(resource_kind) or resource_kind.replace('.', ' ').replace('_', ' ')}"


def ruling(decision: str, policy_id: str | None, tool: str = "it") -> str:
    """Such as "the policy “finance” allowed it". A decision that names no policy is not put down to one."""
    if decision == "unchecked":
        return f"{tool} was not checked against the rules"
    unknown = "answered {decision} about {tool}", "the decision about {tool} was {decision}"
    by_policy, by_nobody = (
        words.format(tool=tool, decision=quoted(decision)) for words in _RULINGS.get(decision.lower(), unknown)
    )
    return f"the policy {quoted(policy_id)} {by_policy}" if policy_id else by_nobody


def vote_verb(decision: str) -> str:
    return _VOTES.get(decision.lower(), f"answered {quoted(decision)} about")


def describe(step: StepRecord) -> str:
    """What the step's actor did, to follow their name."""
    if not step.is_readable:
        return f"recorded a {step.type} step in a form that this version cannot read"
    tool = quoted(name) if (name := step.get("tool").name if step.get("tool") else step.get("action")) else "a tool"
    retry = f" (attempt {step.attempt:,})" if (step.attempt or 1) > 1 else ""
    cause = f" ({quoted(code)})" if (code := step.get("reason_code") or step.get("error_type")) else ""
    match step.type:
        case "request.accepted":
            return f"took on the task {quoted(step.get('name'))}" if step.get("name") else "took on a task"
        case "model.called":
            ending = {"failed": ", which failed", "unknown": ", and saw no answer"}.get(step.get("outcome"), "")
            return f"called the model {quoted(step.get('model').name)}{ending}{cause}"
        case "tool.proposed":
            return f"proposed to use {tool}"
        case "policy.decided" if code in _STOPS:
            return f"recorded that the use of {tool} was forbidden, because {_REFUSALS[code]}"
        case "policy.decided" if said := step.authorization:
            cause = _RULING_CAUSES.get(code, cause)
            return f"recorded that {ruling(said.decision, said.policy_id, f'the use of {tool}')}{cause}"
        case "approval.recorded":
            claim = "" if step.from_governance else ", on the producer's word alone"
            return f"{vote_verb(step.get('decision'))} the use of {tool}{claim}"
        case "tool.attempted":
            return f"began to use {tool}{retry}"
        case "effect.confirmed" if step.reference:
            return f"had confirmation that {tool} made or changed {thing(step.reference)}"
        case "tool.completed":
            outcome = step.get("outcome") or "succeeded"
            ending = "" if outcome == "succeeded" else f" with the outcome {quoted(outcome)}"
            return f"finished using {tool}{retry}{ending}" + (
                f", naming {thing(step.reference)}" if step.reference else ""
            )
        case "tool.rejected":
            return f"did not use {tool}" + (f", because {_REFUSALS[code]}" if code in _REFUSALS else cause)
        case "tool.failed":
            return f"reported that {tool}{retry} failed{cause}"
        case "tool.outcome_unknown":
            return f"did not see how {tool}{retry} ended{cause}, so it may or may not have taken effect"
        case "approval.requested":
            needed = counted(step.get("required_approvals"), "person", "people")
            rule = f", under the policy {quoted(step.get('policy_ref'))}" if step.get("policy_ref") else ""
            return f"asked for {needed} to approve {tool}, at {step.get('risk_tier')} risk{rule}"
        case "approval.resolved":
            return f"closed the request to approve {tool} as {step.get('outcome')}"
        case "gap.reported" if step.bypass:
            return f"found that attempt {step.attempt} at {quoted(step.get('subject'))} {step.bypass}"
        case "gap.reported" if step.get("missing_tokens") == 0:
            return "reported that the model calls that were missing have arrived"
    return f"reported that part of the run was not recorded{cause}"
