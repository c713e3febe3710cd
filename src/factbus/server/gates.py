"""What features do when a gate asks for its rules, which it does before every call."""

from collections.abc import Awaitable, Callable

from factbus.access.principal import Principal
from factbus.server.services import Services

# It returns True if costs that the caller has yet to report could stop it.
GateListener = Callable[[Services, Principal], Awaitable[bool | None]]

_LISTENERS: list[GateListener] = []


def before_gate(listener: GateListener) -> GateListener:
    _LISTENERS.append(listener)
    return listener


async def prepare_for_gate(services: Services, principal: Principal) -> bool:
    """Returns whether the answer depends on the caller's costs."""
    answers = [await listener(services, principal) for listener in _LISTENERS]
    return any(answers)
