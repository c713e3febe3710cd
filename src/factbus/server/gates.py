"""What features do when a gate asks for its rules, which it does before every call."""

from collections.abc import Awaitable, Callable

from factbus.access.principal import Principal
from factbus.server.services import Services

GateListener = Callable[[Services, Principal], Awaitable[None]]

_LISTENERS: list[GateListener] = []


def before_gate(listener: GateListener) -> GateListener:
    _LISTENERS.append(listener)
    return listener


async def prepare_for_gate(services: Services, principal: Principal) -> None:
    for listener in _LISTENERS:
        await listener(services, principal)
