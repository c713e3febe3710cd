"""What a feature gives the server. Each folder in `factbus.features` has one, as `FEATURE` in its `feature.py`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from factbus.features import FEATURES
from factbus.operations.handlers import Handler, handlers_in
from factbus.operations.timers import TimerHandler
from factbus.server.services import Eraser, RevocationListener, Services

if TYPE_CHECKING:
    from factbus.server.console.routing import Pages


@dataclass(frozen=True, kw_only=True)
class Feature:
    """Every part is optional.

    Attributes:
        services: The modules whose functions carry out its operations.
        pages: Its sections of the console.
        timers: What to do when a deadline of each kind passes.
        erasers: Remove its copies of a person's data, inside the erasure's transaction.
        on_revoke: Called with a token's id, inside the change that revokes it.
        start: Builds the parts that hold state, and adds its views and background tasks.
    """

    services: Sequence[ModuleType] = ()
    pages: Sequence["Pages"] = ()
    timers: Mapping[str, TimerHandler] = field(default_factory=dict)
    erasers: Sequence[Eraser] = ()
    on_revoke: Sequence[RevocationListener] = ()
    start: Callable[[Services], Awaitable[None]] | None = None

    @property
    def handlers(self) -> list[Handler]:
        return [handler for module in self.services for handler in handlers_in(module)]


async def start_features(services: Services) -> None:
    for feature in load_features().values():
        services.handlers |= {handler.operation: handler for handler in feature.handlers}
        services.timers.handlers |= feature.timers
        services.erasers += feature.erasers
        services.on_revoke += feature.on_revoke
        if feature.start:
            await feature.start(services)


@cache
def load_features() -> dict[str, Feature]:
    """A feature that is only commands has no `feature.py`."""
    modules = {name: f"factbus.features.{name}.feature" for name in FEATURES}
    return {name: import_module(module).FEATURE for name, module in modules.items() if find_spec(module)}
