"""Making, reading and changing subscriptions. Every change is sealed in the log.

A subscription must never be a way to read what its editor may not, so only those who may read as much can change it.
"""

import dataclasses
from collections.abc import Callable
from datetime import datetime
from itertools import product
from typing import Any, TypeVar

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from factbus.access.addresses import parse_url
from factbus.access.principal import Principal
from factbus.access.roles import permissions_of
from factbus.api.queries import Page, PageRequest
from factbus.api.spelling import read_body
from factbus.errors import ConflictError, ForbiddenError
from factbus.events.catalog import CATALOG
from factbus.features.webhooks import api
from factbus.features.webhooks import subscription_store as store
from factbus.features.webhooks.delivery import test_record
from factbus.features.webhooks.delivery_store import delete_some
from factbus.features.webhooks.endpoint import WebhookEndpoint
from factbus.features.webhooks.filters import SubscriptionFilter
from factbus.features.webhooks.options import checked_parts, choose_secret
from factbus.features.webhooks.sender import WebhookDialler
from factbus.features.webhooks.status import read_status
from factbus.features.webhooks.subscription_store import StoredSubscription
from factbus.features.webhooks.tables import subscriptions
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.handlers import reads, serves
from factbus.server.services import Services
from factbus.store.leased_tasks import TASKS_CHANGED
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

T = TypeVar("T")

_URLS = "endpoint", "oauth_token_url"
_READ_ONLY = set(api.WebhookSubscription.__struct_fields__) - set(api.NewSubscription.__struct_fields__)


class SubscriptionOutOfReachError(ForbiddenError):
    hint = "Use a higher token."

    def __init__(self) -> None:
        super().__init__("This subscription may read more than your token may.")


@reads(api.LIST_EVENT_TYPES)
def list_event_types(tx: Transaction, principal: Principal) -> api.EventTypes:
    """The built-in types that a subscription can ask for, and the permission that each needs."""
    return api.EventTypes(
        [api.ListedEventType(type.name, type.stability, type.permission, type.description) for type in CATALOG.values()]
    )


@serves(api.CREATE)
async def create_subscription(
    services: Services, principal: Principal, wanted: api.NewSubscription
) -> api.SubscriptionWithSecret:
    """Have events from now on sent to an endpoint. The secret is shown only here."""
    principal.require_covers(wanted.role)
    options, credentials = checked_parts(wanted)
    await services.guard.check(credentials.endpoint)
    if credentials.oauth_token_url:
        await services.guard.check(credentials.oauth_token_url, field="oauth_token_url")

    def create(change: Change) -> api.SubscriptionWithSecret:
        id = new_id()
        receipt = change.record_admin("subscription.created", id, role=options.role)
        stored = StoredSubscription(
            id=id,
            options=options,
            credentials=credentials,
            makers=principal.lineage,
            filters=(_filter(options, receipt.seq + 1),),
            created_at=change.now,
            updated_at=change.now,
        )
        store.insert_subscription(change.tx, services.store.vault, change.tenant, stored)
        change.tx.signal(TASKS_CHANGED)
        return _with_secret(change.tx, principal, stored)

    return await services.ledger.change(principal.tenant, create, by=principal.id)


@serves(api.LIST)
async def list_subscriptions(
    services: Services, principal: Principal, page: PageRequest
) -> Page[api.WebhookSubscription]:
    """The tenant's subscriptions, each with its status."""
    query = sa.select(subscriptions).filter_by(tenant_id=principal.tenant.id)

    def read(tx: Transaction) -> Page[api.WebhookSubscription]:
        def build(row: Row) -> api.WebhookSubscription:
            return _shown(tx, principal, store.decrypt_subscription(services.store.vault, row), in_list=True)

        return read_page(tx, query, page, by=subscriptions.c.id, build=build)

    return await services.store.read(read)


@serves(api.GET)
async def get_subscription(services: Services, principal: Principal, id: str) -> api.WebhookSubscription:
    """One subscription, with what has not arrived and why."""
    return await services.store.read(
        lambda tx: _shown(tx, principal, store.find_subscription(tx, services.store.vault, principal.tenant, id))
    )


@serves(api.REPLACE)
async def replace_subscription(
    services: Services, principal: Principal, id: str, fields: dict[str, Any]
) -> api.WebhookSubscription:
    """Takes the fields of a new subscription, or of one that was read. Those left out return to their defaults."""
    return await update_subscription(
        services, principal, id, dict.fromkeys(api.NewSubscription.__struct_fields__) | fields
    )


@serves(api.UPDATE)
async def update_subscription(
    services: Services, principal: Principal, id: str, fields: dict[str, Any], *, as_of: datetime | None = None
) -> api.WebhookSubscription:
    """Takes any fields of a new subscription. Null returns one to its default, or keeps a secret as it is."""

    def wanted(stored: StoredSubscription) -> api.NewSubscription:
        merged = asdict(stored.options) | {name: getattr(stored.credentials, name) for name in _URLS} | fields
        given = {name: value for name, value in merged.items() if value is not None and name not in _READ_ONLY}
        read: api.NewSubscription = read_body(api.NewSubscription, given, synonyms=False)
        return read

    def update(change: Change, stored: StoredSubscription) -> api.WebhookSubscription:
        if as_of not in {None, stored.updated_at}:
            raise ConflictError("Someone changed this subscription just now, so nothing was saved.", hint="Try again.")
        options, credentials = checked_parts(wanted(stored), stored.credentials)
        principal.require_covers(options.role)
        before, after = asdict(stored.options) | asdict(stored.credentials), asdict(options) | asdict(credentials)
        changed = [name for name in after if after[name] != before[name]]
        receipt = change.record_admin("subscription.updated", id, changed=",".join(changed))
        filters, makers = stored.filters, stored.makers
        if {"event_types", "match_sources", "role"}.intersection(changed):
            filters = (*_still_needed(change.tx, stored), _filter(options, receipt.seq + 1))
        if {"event_types", "match_sources", "role", "endpoint", "name"}.intersection(changed):
            makers = tuple(dict.fromkeys((*makers, *principal.lineage)))  # or an edit could get round a policy
        stored = replace(stored, options=options, credentials=credentials, filters=filters, makers=makers)
        return _shown(change.tx, principal, store.update_subscription(change.tx, services.store.vault, stored))

    stored = await services.store.read(lambda tx: _find_editable(tx, services, principal, id))
    for name in _URLS:
        if (url := getattr(wanted(stored), name)) and url != getattr(stored.credentials, name):
            await services.guard.check(url, field=name)
    return await change_subscription(services, principal, id, update)


@serves(api.ROTATE_SECRET)
async def rotate_secret(
    services: Services, principal: Principal, id: str, rotation: api.SecretRotation | None
) -> api.SubscriptionWithSecret:
    """Sign with a new secret from the next attempt on, retries included."""

    def rotate(change: Change, stored: StoredSubscription) -> api.SubscriptionWithSecret:
        secret = choose_secret(rotation.secret if rotation else None)
        stored = replace(stored, credentials=replace(stored.credentials, secret=secret))
        change.record_admin("subscription.secret_rotated", id)
        return _with_secret(change.tx, principal, store.update_subscription(change.tx, services.store.vault, stored))

    return await change_subscription(services, principal, id, rotate)


@serves(api.DELETE)
async def delete_subscription(services: Services, principal: Principal, id: str) -> None:
    """Delete a subscription, with its waiting deliveries and its history."""

    def delete(change: Change, _: StoredSubscription) -> None:
        store.delete_subscription(change.tx, id)
        change.record_admin("subscription.deleted", id)
        change.tx.signal(TASKS_CHANGED)

    await change_subscription(services, principal, id, delete)
    while await services.store.write(lambda tx: delete_some(tx, id)):
        pass


@serves(api.TEST)
async def test_subscription(services: Services, principal: Principal, id: str) -> api.EndpointTest:
    """Send one `eventing.test` now, and say how it went. It is neither stored nor retried."""
    stored = await services.store.read(lambda tx: _find_editable(tx, services, principal, id))
    endpoint = WebhookEndpoint(services[WebhookDialler], stored, services.clock, public_url=services.public_url)
    record = test_record(principal.tenant.name, id, services.clock.now())
    outcome = await endpoint.send([endpoint.write(record, new_id())])
    return api.EndpointTest(outcome.delivered, outcome.status, outcome.reason, outcome.duration_ms)


async def change_subscription(
    services: Services, principal: Principal, id: str, act: Callable[[Change, StoredSubscription], T]
) -> T:
    """Run a change to a subscription that the principal may edit, and wake its dispatcher."""

    def run(change: Change) -> T:
        stored = _find_editable(change.tx, services, principal, id)
        services.store.revise(change.tx, change.tenant.id)
        change.tx.signal(store.changes_topic(id))
        return act(change, stored)

    return await services.ledger.change(principal.tenant, run, by=principal.id)


async def may_change(services: Services, principal: Principal, id: str) -> bool:
    """Whether the subscription is within the principal's reach, given the permission for the change."""
    vault = services.store.vault
    stored = await services.store.read(lambda tx: store.find_subscription(tx, vault, principal.tenant, id))
    return _reads_no_more(principal, stored)


def _find_editable(tx: Transaction, services: Services, principal: Principal, id: str) -> StoredSubscription:
    stored = store.find_subscription(tx, services.store.vault, principal.tenant, id)
    if not _reads_no_more(principal, stored):
        raise SubscriptionOutOfReachError
    return stored


def _reads_no_more(principal: Principal, stored: StoredSubscription) -> bool:
    """Whether the subscription may read nothing that the principal may not, by role or by policy."""
    permissions = permissions_of(stored.options.role)
    if not permissions <= principal.permissions:
        return False
    if not principal.rules.policies or set(principal.lineage) <= set(stored.makers):
        return True
    subscription = dataclasses.replace(principal, lineage=stored.lineage, permissions=permissions)
    kinds = product({*CATALOG, *stored.options.event_types}, stored.options.match_sources or ("",))
    return all(principal.may_read(*kind) for kind in kinds if subscription.may_read(*kind))


def _filter(options: api.SubscriptionOptions, from_seq: int) -> SubscriptionFilter:
    return SubscriptionFilter(from_seq, options.event_types, options.match_sources, permissions_of(options.role))


def _still_needed(tx: Transaction, stored: StoredSubscription) -> tuple[SubscriptionFilter, ...]:
    """The filters from the one in force at the saved cursor on."""
    cursor = store.read_progress(tx, stored.id).cursor
    return stored.filters[sum(filter.from_seq <= cursor + 1 for filter in stored.filters) - 1 :]


def _shown(
    tx: Transaction, principal: Principal, stored: StoredSubscription, *, in_list: bool = False
) -> api.WebhookSubscription:
    endpoint, token_url = stored.credentials.endpoint, stored.credentials.oauth_token_url
    may_edit = principal.may(api.WRITE) and _reads_no_more(principal, stored)
    return api.WebhookSubscription(
        **asdict(stored.options),
        id=stored.id,
        endpoint=endpoint if may_edit else parse_url(endpoint).origin,
        oauth_token_url=token_url if may_edit or not token_url else parse_url(token_url).origin,
        secret_hint="…" + stored.credentials.secret.rstrip("=")[-4:],
        left_out=stored.filters[-1].left_out(),
        created_at=stored.created_at,
        updated_at=stored.updated_at,
        status=read_status(tx, principal.tenant, stored, in_list=in_list),
    )


def _with_secret(tx: Transaction, principal: Principal, stored: StoredSubscription) -> api.SubscriptionWithSecret:
    return api.SubscriptionWithSecret(**asdict(_shown(tx, principal, stored)), secret=stored.credentials.secret)
