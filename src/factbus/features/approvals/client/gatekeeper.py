"""Obeying the server's rules: what the hooks, the MCP gate and the SDK do before a call."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Self, Unpack

from factbus.client.calling import Api
from factbus.client.connection import Connection
from factbus.client.digests import as_json, digest
from factbus.client.modes import Async, Mode, call
from factbus.errors import FactbusError, ForbiddenError, UnauthenticatedError
from factbus.features.approvals.api.approvals import Approval
from factbus.features.approvals.api.decisions import CallDecision, read_rules
from factbus.features.approvals.api.rules import TOOL
from factbus.features.approvals.client import ApprovalDeniedError, Approvals, RequestDetails
from factbus.features.approvals.client.rule_source import KnownRules, RuleSource
from factbus.tooluse.calls import ToolUse

_SOURCES: weakref.WeakKeyDictionary[Connection, RuleSource] = weakref.WeakKeyDictionary()


class ToolDeniedError(ForbiddenError):
    """A rule did not allow the call, so it never ran. `reason_code` is as in the evidence."""

    code = "tool_denied"
    reason_code = "policy_denied"

    @classmethod
    def because(cls, reason_code: str, message: str) -> Self:
        error = cls(message)
        error.reason_code = reason_code
        return error


class AgentStoppedError(ToolDeniedError):
    """No call is allowed: the agent is suspended or over an enforced budget, or its token is refused."""

    code = "agent_stopped"


class Gatekeeper(Api[Mode]):
    """Those that share a connection share its rules, so one is cheap to make.

    `send_costs` gives the server the caller's unsent costs, and says whether there were any.
    """

    def __init__(
        self, connection: Connection, mode: type[Mode], send_costs: Callable[[], bool] = lambda: False
    ) -> None:
        super().__init__(connection, mode)
        self._send_costs = send_costs
        if connection not in _SOURCES:
            _SOURCES[connection] = source = RuleSource(connection.target)
            weakref.finalize(connection, source.close).atexit = False
        self.source = _SOURCES[connection]

    @property
    def agent(self) -> str | None:
        """The token's agent, once the server has named it."""
        known = self.source.last
        return known.book.agent.removeprefix("agent:") if known and known.book.agent else None

    @call
    async def decide(self, /, use: ToolUse, **facts: str | None) -> CallDecision:
        """Ask the server every time, so that a new rule or a suspension applies at once.

        With the server away the rules last fetched apply, and with none the verdict is `unchecked`. `facts` are
        the call's `agent` and `session`, for the stops that apply only to some calls of a token.
        """
        return await self._decide(use, facts)

    @call
    async def require_running(self, /, **facts: str | None) -> None:
        """Raise `AgentStoppedError` if the agent is stopped, or its calls with these facts are."""
        try:
            known: KnownRules | None = await self._connection.offload(self._fetch)
        except FactbusError:
            known = self.source.last
        if known and (stop := known.book.stop_for(facts)):
            raise AgentStoppedError.because(stop.code, stop.message)

    @call
    async def hold(
        self,
        use: ToolUse,
        decision: CallDecision,
        *,
        subject_ref: str,
        agent: str | None = None,
        timeout: float | None = None,
        on_request: Callable[[Approval], object] | None = None,
        **asking: Unpack[RequestDetails],
    ) -> Approval:
        """Ask for approval of exactly this input, wait, and use the approval up. Raises unless the call may go on.

        A wait that is cancelled withdraws its request.
        """
        if "input_digest" not in asking:
            asking["input_digest"] = digest(use.input)
        if "preview" not in asking:
            asking["preview"] = as_json(use.input).decode()
        asking["matched_policies"] = [rule.id for rule in decision.rules]
        asking["rules_version"] = decision.rules_version
        facts = {"agent": agent, "session": asking.get("execution_id")}
        # The caller's own connection may belong to another process or event loop.
        connection = type(self._connection)(self._connection.target)
        try:
            granted = await Approvals(connection, Async).require(
                use.tool, subject_kind=TOOL, subject_ref=subject_ref, timeout=timeout, on_request=on_request, **asking
            )
        except ApprovalDeniedError:
            raise
        except (ForbiddenError, UnauthenticatedError):
            raise_if_denied(await self._decide(use, facts))
            raise
        finally:
            await connection.close()
        # The wait may have been long, and the server cannot apply a new rule on arguments.
        raise_if_denied(now := await self._decide(use, facts))
        _require_no_new_rule(decision, now)
        return granted

    def decide_offline(self, use: ToolUse, facts: Mapping[str, str | None], why: FactbusError) -> CallDecision:
        """The decision when the server cannot be asked."""
        if self.source.last is None:
            return CallDecision("unchecked", "rules_unknown", f"The approval rules are not known yet. {why.message}")
        decision = self.source.last.decide(use, facts)
        return replace(decision, reason_code="no_cached_rule_matched") if decision.verdict == "allow" else decision

    async def _decide(self, use: ToolUse, facts: Mapping[str, str | None]) -> CallDecision:
        try:
            return (await self._connection.offload(self._fetch)).decide(use, facts)
        except FactbusError as error:
            return self.decide_offline(use, facts, error)

    def _fetch(self) -> KnownRules:
        known = self.source.fetch()
        # Otherwise a quick agent would go on spending while the cost that crosses a limit waits in its spool.
        return self.source.fetch() if known.book.enforces_budgets and self._send_costs() else known


def raise_if_denied(decision: CallDecision) -> None:
    if decision.verdict == "deny":
        raise (ToolDeniedError if decision.rules else AgentStoppedError).because(decision.reason_code, decision.message)


def _require_no_new_rule(asked: CallDecision, now: CallDecision) -> None:
    """A rule on the input that the request did not name has had no say in who approved it."""
    named = {rule.id for rule in asked.rules}
    for rule, match in read_rules(list(now.rules)):
        if match.reads_input and rule.id not in named and asked.verdict != "unchecked":
            message = f"The policy {rule.name} came to cover this call while it waited. Make the call again."
            raise ToolDeniedError.because("approval_outdated", message)


def cause_of(error: BaseException) -> tuple[str, str | None]:
    """The reason code and approval id with which to record that a call was not let through."""
    if isinstance(error, ApprovalDeniedError):
        return f"approval_{error.status}", error.approval_id
    if isinstance(error, ToolDeniedError):
        return error.reason_code, None
    if isinstance(error, ForbiddenError):
        return "policy_denied" if error.code == "policy_denied" else "approval_refused", None
    return "approval_unanswered" if isinstance(error, Exception) else "approval_canceled", None
