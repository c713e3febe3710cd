"""The parts of a running server, for features to build on and for edges to call."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry

from factbus.access.addresses import AddressGuard
from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.access.throttle import Throttle
from factbus.api.operation import NO_CONDITIONS, Conditions, Operation, Versioned
from factbus.api.queries import LongPoll
from factbus.bus.protocol import Bus
from factbus.intake.body_limiter import BodyLimiter
from factbus.intake.publishing import Intake
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.ledger.views import Views
from factbus.operations.handlers import Handler
from factbus.operations.idempotency import run_once
from factbus.operations.timers import Timers
from factbus.server.open_requests import OpenRequests
from factbus.server.settings import Settings
from factbus.server.store_metrics import export_writer_time
from factbus.server.workers.pool import Workers
from factbus.store.leased_tasks import LeasedTasks
from factbus.store.store import Store
from factbus.store.tasks import running
from factbus.store.transaction import Transaction

Part = TypeVar("Part")
Answer = TypeVar("Answer")

Eraser = Callable[[Change, str], object]
"""Removes a feature's own copies of the named person's data, inside the erasure's transaction."""
RevocationListener = Callable[[Change, str], object]
"""Ends what a feature holds for the token with this id, inside the change that revokes it."""


class Services:
    def __init__(self, settings: Settings, store: Store, bus: Bus, exits: AsyncExitStack) -> None:
        self.settings = settings
        self.store = store
        self.clock = store.clock
        self.bus = bus
        self.metrics = CollectorRegistry()
        export_writer_time(store, self.metrics)
        self.tasks = LeasedTasks(store)
        self.ledger = Ledger(store)
        self.views = Views(self.ledger, self.tasks)
        self.authenticator = Authenticator(store, Throttle(settings.rate_limit) if settings.rate_limit else None)
        self.timers = Timers(self.ledger)
        self.guard = AddressGuard(settings.allowed_networks)
        self.open_requests = OpenRequests()
        self.body_limiter = BodyLimiter()
        self.workers = Workers(store.signals, self.metrics)
        self.intake = Intake(self.ledger, self.metrics, self.workers)

        self.is_new = False  # whether this start made the installation
        self.url = ""
        self.grpc_address: str | None = None
        self.handlers: dict[Operation[Any], Handler] = {}
        self.erasers: list[Eraser] = []
        self.on_revoke: list[RevocationListener] = []
        self.policy_validators: dict[str, Callable[[dict[str, Any]], object]] = {}
        self.listeners: list[Callable[[Services], AbstractAsyncContextManager[object]]] = []  # started last
        self.before_serving: list[Callable[[], Awaitable[object]]] = []  # once every feature has started
        # POST routes that skip the framework, by path. Each is given the request and returns a status and a JSON value.
        self.direct_posts: dict[str, Callable[[Any], Awaitable[tuple[int, object]]]] = {}
        self.on_bad_token: dict[str, Callable[[str], Awaitable[object]]] = {}  # by path; given the Authorization header
        self.uncounted_usage: list[Callable[[Transaction, Tenant], Iterable[Any]]] = []  # why spend may be missing
        self.before_scrape: list[Callable[[], Awaitable[object]]] = []
        self.exits = exits  # unwound at shutdown, after the leased tasks have stopped and before the store closes
        self._parts: dict[type, Any] = {}

    @property
    def public_url(self) -> str:
        return (self.settings.public_url or self.url).rstrip("/")

    def provide(self, part: Part) -> Part:
        """Make a feature's object available as `services[ItsClass]`."""
        self._parts[type(part)] = part
        return part

    def __getitem__(self, kind: type[Part]) -> Part:
        part: Part = self._parts[kind]
        return part

    async def run_in_background(self, work: Callable[[], Awaitable[object]]) -> None:
        """Keep this running on every server until shutdown. For work that only one should do, use `tasks.add`."""
        await self.exits.enter_async_context(running(work))

    async def call(
        self,
        operation: Operation[Answer],
        principal: Principal,
        *arguments: Any,
        conditions: Conditions = NO_CONDITIONS,
    ) -> Answer:
        """Carry out an operation, for a route, a console page or another feature."""
        handler = self.handlers[operation]
        answer: Answer
        handler.authorise(principal)
        if handler.runs_in == "snapshot":
            return await self._poll(operation, principal, arguments)
        if handler.runs_in == "change":
            if handler.before:
                await handler.before(self, principal, *arguments)
            parts = [self._parts[kind] for kind in handler.using]
            answer = await self.ledger.change(
                principal.tenant,
                lambda change: run_once(change, principal, handler, arguments, conditions, parts),
                by=principal.id,
            )
            if handler.after:
                answer = await handler.after(self, principal, *arguments)
        else:
            answer = await handler.function(self, principal, *arguments)
        return answer

    async def _poll(self, operation: Operation[Answer], principal: Principal, arguments: Sequence[Any]) -> Answer:
        """Read once or, for a long poll, again at each signal until the answer is the awaited one or time is up."""
        handler, until = self.handlers[operation], operation.until
        given = arguments[: len(operation.variables)] if operation.takes is LongPoll else arguments
        seconds = getattr(arguments[-1], "wait", 0) if arguments else 0

        async def read(principal: Principal) -> Answer:
            if isinstance(operation, Versioned):
                await self.timers.settle(principal.tenant)
            found: Answer = await self.store.read(lambda tx: handler.function(tx, principal, *given))
            return found

        answer = await read(principal)

        async def read_again() -> object:
            nonlocal answer
            # The token is looked up again, so that one that is revoked while it waits is told nothing more.
            answer = await read(await self.authenticator.token(principal.id))
            return until and until(answer)

        if seconds and until and handler.topic and not until(answer):
            topic = handler.topic(principal, *arguments[: len(operation.variables)])
            await self.store.signals.wait_for(topic, read_again, seconds=seconds)
        return answer
