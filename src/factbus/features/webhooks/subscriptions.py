"""Making, reading and changing subscriptions. Every change is sealed in the log."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, replace

from factbus.access.addresses import parse_url
from factbus.access.principal import Principal
from factbus.access.roles import permissions_of
from factbus.api.bodies import Body
from factbus.api.queries import Page, PageRequest
from factbus.features.webhooks import subscription_store as store
from factbus.features.webhooks.authority import READ, WRITE, reads_no_more, require_no_wider
from factbus.features.webhooks.delivery_store import delete_some
from factbus.features.webhooks.endpoint import Endpoint
from factbus.features.webhooks.filters import Filter
from factbus.features.webhooks.options import NewSubscription, Options, choose_secret, read_subscription, split
from factbus.features.webhooks.plan import Outbound
from factbus.features.webhooks.status import SubscriptionStatus, read_status
from factbus.features.webhooks.subscription_store import Stored
from factbus.features.webhooks.tables import subscriptions
from factbus.features.webhooks.wrapping import test_record
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.store.leased_tasks import TASKS_CHANGED
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

T = TypeVar("T")


class Subscription(Options, frozen=True, kw_only=True):
    """`left_out` lists the types that are asked for but that the role may not read."""

    id: str
    endpoint: str
    secret_hint: str
    left_out: list[str]
    created_at: datetime
    updated_at: datetime
    status: SubscriptionStatus


class SubscriptionWithSecret(Subscription, frozen=True, kw_only=True):
    secret: str


class Rotation(Body, frozen=True):
    secret: str | None = None


class TestResult(Struct):
    delivered: bool
    outcome: str
    reason: str | None
    duration_ms: int


_READ_ONLY = set(Subscription.__struct_fields__) - set(NewSubscription.__struct_fields__)


class Subscriptions:
    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._ledger = outbound.ledger
        self._store = outbound.ledger.store
        self._vault = outbound.ledger.store.vault

    async def create(self, principal: Principal, wanted: NewSubscription) -> SubscriptionWithSecret:
        principal.require(WRITE)
        principal.require_covers(wanted.role)
        options, credentials = split(wanted)
        await self._outbound.sender.guard.check(credentials.endpoint)

        def create(change: Change) -> SubscriptionWithSecret:
            id = new_id()
            receipt = change.record_admin("subscription.created", id, role=options.role)
            stored = Stored(
                id=id,
                options=options,
                credentials=credentials,
                makers=principal.lineage,
                filters=(_filter(options, receipt.seq + 1),),
                created_at=change.now,
                updated_at=change.now,
            )
            store.insert_subscription(change.tx, self._vault, change.tenant, stored)
            change.tx.signal(TASKS_CHANGED)
            return _with_secret(change.tx, principal, stored)

        return await self._ledger.change(principal.tenant, create, by=principal.id)

    async def get(self, principal: Principal, id: str) -> Subscription:
        principal.require(READ)
        return await self._store.read(lambda tx: _shown(tx, principal, self._find(tx, principal, id)))

    async def list(self, principal: Principal, page: PageRequest) -> Page[Subscription]:
        principal.require(READ)
        query = sa.select(subscriptions).filter_by(tenant_id=principal.tenant.id)

        def read(tx: Transaction) -> Page[Subscription]:
            def build(row: Row) -> Subscription:
                return _shown(tx, principal, store.opened(self._vault, row), one_of_many=True)

            return read_page(tx, query, page, by=subscriptions.c.id, build=build)

        return await self._store.read(read)

    async def update(self, principal: Principal, id: str, fields: dict[str, Any], *, whole: bool) -> Subscription:
        """Change the given fields, and with `whole` reset the others. The secret and `auth_value` are kept."""

        def wanted(stored: Stored) -> NewSubscription:
            kept = {} if whole else {**asdict(stored.options), "endpoint": stored.credentials.endpoint}
            return read_subscription(kept | {name: value for name, value in fields.items() if name not in _READ_ONLY})

        def update(change: Change, stored: Stored) -> Subscription:
            options, credentials = split(wanted(stored), stored.credentials)
            principal.require_covers(options.role)
            before, after = asdict(stored.options) | asdict(stored.credentials), asdict(options) | asdict(credentials)
            changed = [name for name in after if after[name] != before[name]]
            receipt = change.record_admin("subscription.updated", id, changed=",".join(changed))
            filters, makers = stored.filters, stored.makers
            if {"event_types", "match_sources", "role"}.intersection(changed):
                filters = (*_still_needed(change.tx, stored), _filter(options, receipt.seq + 1))
            if {"event_types", "match_sources", "role", "endpoint", "name"}.intersection(changed):
                makers = tuple(dict.fromkeys((*makers, *principal.lineage)))  # or an edit would slip a policy
            stored = replace(stored, options=options, credentials=credentials, filters=filters, makers=makers)
            return _shown(change.tx, principal, self._save(change, stored))

        stored = await self._read_to_steer(principal, id)
        if (endpoint := wanted(stored).endpoint) != stored.credentials.endpoint:
            await self._outbound.sender.guard.check(endpoint)
        return await self.steer(principal, id, WRITE, update)

    async def rotate_secret(self, principal: Principal, id: str, rotation: Rotation) -> SubscriptionWithSecret:
        def rotate(change: Change, stored: Stored) -> SubscriptionWithSecret:
            credentials = replace(stored.credentials, secret=choose_secret(rotation.secret))
            change.record_admin("subscription.secret_rotated", id)
            return _with_secret(change.tx, principal, self._save(change, replace(stored, credentials=credentials)))

        return await self.steer(principal, id, WRITE, rotate)

    async def delete(self, principal: Principal, id: str) -> None:
        def delete(change: Change, _: Stored) -> None:
            store.delete_subscription(change.tx, id)
            change.record_admin("subscription.deleted", id)
            change.tx.signal(TASKS_CHANGED)

        await self.steer(principal, id, WRITE, delete)
        while await self._store.write(lambda tx: delete_some(tx, id)):
            pass

    async def test(self, principal: Principal, id: str) -> TestResult:
        """Send one `eventing.test` now. It is neither stored nor retried."""
        stored = await self._read_to_steer(principal, id)
        endpoint = Endpoint(self._outbound.sender, stored, public_url=self._outbound.public_url)
        outcome = await endpoint.send([test_record(principal.tenant.name, id, self._store.clock.now())], [new_id()])
        return TestResult(outcome.delivered, outcome.status, outcome.reason, outcome.duration_ms)

    async def steer(self, principal: Principal, id: str, permission: str, act: Callable[[Change, Stored], T]) -> T:
        """Run a change to a subscription that the principal may steer, and have its worker take notice."""
        principal.require(permission)

        def steer(change: Change) -> T:
            stored = self._find(change.tx, principal, id)
            require_no_wider(principal, stored)
            self._store.revise(change.tx)
            change.tx.signal(store.changes_topic(id))
            return act(change, stored)

        return await self._ledger.change(principal.tenant, steer, by=principal.id)

    async def _read_to_steer(self, principal: Principal, id: str) -> Stored:
        principal.require(WRITE)
        stored = await self._store.read(lambda tx: self._find(tx, principal, id))
        require_no_wider(principal, stored)
        return stored

    def _find(self, tx: Transaction, principal: Principal, id: str) -> Stored:
        return store.find_subscription(tx, self._vault, principal.tenant, id)

    def _save(self, change: Change, stored: Stored) -> Stored:
        stored = replace(stored, updated_at=change.now)
        store.update_subscription(change.tx, self._vault, stored)
        return stored


def _filter(options: Options, from_seq: int) -> Filter:
    return Filter(from_seq, options.event_types, options.match_sources, permissions_of(options.role))


def _still_needed(tx: Transaction, stored: Stored) -> tuple[Filter, ...]:
    """The filters from the one in force at the saved cursor on."""
    cursor = store.read_progress(tx, stored.id).cursor
    return stored.filters[sum(filter.from_seq <= cursor + 1 for filter in stored.filters) - 1 :]


def _shown(tx: Transaction, principal: Principal, stored: Stored, *, one_of_many: bool = False) -> Subscription:
    endpoint, secret = stored.credentials.endpoint, stored.credentials.secret
    may_edit = principal.may(WRITE) and reads_no_more(principal, stored)
    return Subscription(
        **asdict(stored.options),
        id=stored.id,
        endpoint=endpoint if may_edit else parse_url(endpoint).origin,
        secret_hint="…" + secret.rstrip("=")[-4:],
        left_out=stored.filters[-1].left_out(),
        created_at=stored.created_at,
        updated_at=stored.updated_at,
        status=read_status(tx, principal.tenant, stored, one_of_many=one_of_many),
    )


def _with_secret(tx: Transaction, principal: Principal, stored: Stored) -> SubscriptionWithSecret:
    return SubscriptionWithSecret(**asdict(_shown(tx, principal, stored)), secret=stored.credentials.secret)
