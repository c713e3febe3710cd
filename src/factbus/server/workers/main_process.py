"""All that a background task may ask of the server, if it is to run in a worker as well as in the main process."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

from factbus.clock import Clock
from factbus.ledger.queries import Scan
from factbus.ledger.tenants import Tenant
from factbus.server.settings import Settings
from factbus.store.leased_tasks import LeasedTask
from factbus.store.signals import Signals
from factbus.store.transaction import Transaction

if TYPE_CHECKING:
    from factbus.server.services import Services

T = TypeVar("T")
P = ParamSpec("P")
Key = TypeVar("Key", bound=Hashable)

Counting = Callable[["Services", Mapping[Key, int]], object]


class FollowedLog(Protocol):
    """The part of `Ledger` that a follower uses."""

    async def size(self, tenant: Tenant) -> int: ...

    def known_size(self, tenant: Tenant) -> int: ...

    def redactions_of(self, tenant: Tenant) -> int: ...

    async def read(self, tenant: Tenant, from_seq: int, limit: int) -> Scan: ...

    def follow(self, tenant: Tenant, from_seq: int) -> AsyncGenerator[Scan]: ...


class MainProcess(Protocol):
    """Functions must be at the top of a module, and their arguments and results must pickle."""

    settings: Settings
    public_url: str
    clock: Clock
    signals: Signals
    ledger: FollowedLog

    async def call(
        self, function: Callable[Concatenate["Services", P], Awaitable[T]], *arguments: P.args, **named: P.kwargs
    ) -> T:
        """Run the function in the main process."""

    async def revision(self, tenant_id: int) -> int:
        """As `Store.revision`. When it returns, `ledger` also knows of each erasure that the server had answered."""

    def holds(self, task: LeasedTask) -> bool:
        """As `LeasedTask.is_held`, as of the last call of `revision`."""

    def count(self, counting: Counting[Key], key: Key) -> None:
        """Add one to a metric. `counting` is given how often each key occurred, at once or within a moment."""

    async def read(self, work: Callable[Concatenate[Transaction, P], T], *arguments: P.args, **named: P.kwargs) -> T:
        """As `Store.read`."""
        result: T = await self.call(_read, work, arguments, named)
        return result


class LocalMainProcess(MainProcess):
    """For a task that runs in the main process itself."""

    def __init__(self, services: "Services") -> None:
        self.settings = services.settings
        self.public_url = services.public_url
        self.clock = services.clock
        self.signals = services.store.signals
        self.ledger = services.ledger
        self._services = services

    async def call(
        self, function: Callable[Concatenate["Services", P], Awaitable[T]], *arguments: P.args, **named: P.kwargs
    ) -> T:
        return await function(self._services, *arguments, **named)

    async def revision(self, tenant_id: int) -> int:
        return await self._services.store.revision(tenant_id)

    def holds(self, task: LeasedTask) -> bool:
        return task.is_held

    def count(self, counting: Counting[Key], key: Key) -> None:
        counting(self._services, {key: 1})


async def _read(services: "Services", work: Callable[..., T], arguments: tuple[Any, ...], named: dict[str, Any]) -> T:
    return await services.store.read(lambda tx: work(tx, *arguments, **named))
