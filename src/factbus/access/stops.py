"""Asking the features whether a caller is stopped: suspended, or over an enforced budget."""

from collections.abc import Callable

from factbus.access.principal import Principal
from factbus.api.stops import AgentStop
from factbus.errors import ForbiddenError
from factbus.store.transaction import Transaction

StopCheck = Callable[[Transaction, Principal], AgentStop | None]

_CHECKS: list[StopCheck] = []


def stop_check(check: StopCheck) -> StopCheck:
    """Declare a reason to stop callers. It runs before every gated call, so it should be one indexed read."""
    _CHECKS.append(check)
    return check


def stop_of(tx: Transaction, principal: Principal) -> AgentStop | None:
    return next(filter(None, (check(tx, principal) for check in _CHECKS)), None)


def require_not_stopped(tx: Transaction, principal: Principal) -> None:
    if stop := stop_of(tx, principal):
        raise ForbiddenError(stop.message, code=stop.code)


def agent_name(principal: Principal) -> str | None:
    """The token's agent. An agent's token that names none goes by its own name."""
    return principal.agent or (principal.name if principal.role == "agent" else None)
