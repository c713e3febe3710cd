"""Asking the features whether a caller is stopped: suspended, or over an enforced budget."""

from collections.abc import Callable, Iterable

from factbus.access.principal import Principal
from factbus.api.stops import AgentStop
from factbus.errors import ForbiddenError
from factbus.store.transaction import Transaction

StopCheck = Callable[[Transaction, Principal], Iterable[AgentStop]]

_CHECKS: list[StopCheck] = []


def stop_check(check: StopCheck) -> StopCheck:
    """Declare a reason to stop callers. Unless a budget is enforced, gates hear of a change only by `store.revise`."""
    _CHECKS.append(check)
    return check


def stops_of(tx: Transaction, principal: Principal) -> list[AgentStop]:
    return [stop for check in _CHECKS for stop in check(tx, principal)]


def stop_of(tx: Transaction, principal: Principal) -> AgentStop | None:
    """What stops every call of this caller."""
    return next((stop for stop in stops_of(tx, principal) if not stop.when), None)


def require_not_stopped(tx: Transaction, principal: Principal) -> None:
    if stop := stop_of(tx, principal):
        raise ForbiddenError(stop.message, code=stop.code)


def agent_name(principal: Principal) -> str | None:
    """The token's agent. An agent's token that names none goes by its own name."""
    return principal.agent or (principal.name if principal.role == "agent" else None)
