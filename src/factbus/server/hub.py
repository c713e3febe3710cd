"""The parts of a running server, for features to build on and for edges to call."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry

from factbus.access.authenticator import Authenticator
from factbus.access.policies import Policies
from factbus.access.tenants import Tenants
from factbus.access.throttle import Throttle
from factbus.access.tokens import Tokens
from factbus.bus.protocol import Bus
from factbus.intake.budget import Budget
from factbus.intake.publishing import Intake
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.views import Views
from factbus.reading.events import EventReader
from factbus.server.settings import Settings
from factbus.store.duties import Duties
from factbus.store.store import Store
from factbus.store.tasks import running

Service = TypeVar("Service")

Eraser = Callable[[Change, str], object]
"""Removes a feature's own copies of the named person's data, inside the erasure's transaction."""


class Hub:
    def __init__(self, settings: Settings, store: Store, bus: Bus, exits: AsyncExitStack) -> None:
        self.settings = settings
        self.store = store
        self.clock = store.clock
        self.bus = bus
        self.metrics = CollectorRegistry()
        self.duties = Duties(store)
        self.ledger = Ledger(store)
        self.views = Views(self.ledger, self.duties)
        self.authenticator = Authenticator(store, Throttle(settings.rate_limit) if settings.rate_limit else None)
        self.tokens = Tokens(self.ledger)
        self.tenants = Tenants(self.ledger)
        self.policies = Policies(self.ledger)
        self.budget = Budget()
        self.intake = Intake(self.ledger, self.authenticator, self.metrics)
        self.events = EventReader(self.ledger, self.authenticator)

        self.is_new = False  # whether this start made the installation
        self.url = ""
        self.grpc_address: str | None = None
        self.erasers: list[Eraser] = []
        self.before_scrape: list[Callable[[], Awaitable[object]]] = []
        self.exits = exits  # unwound at shutdown, after the duties have stopped and before the store closes
        self._services: dict[type, Any] = {}

    @property
    def public_url(self) -> str:
        return (self.settings.public_url or self.url).rstrip("/")

    def provide(self, service: Service) -> Service:
        """Make a feature's service available as `hub[ItsClass]`."""
        self._services[type(service)] = service
        return service

    def __getitem__(self, kind: type[Service]) -> Service:
        service: Service = self._services[kind]
        return service

    async def run_in_background(self, work: Callable[[], Awaitable[object]]) -> None:
        """Keep this running on every server until shutdown. For work that one server should do, add a duty."""
        await self.exits.enter_async_context(running(work))
