"""Subscriptions and their replays as the database holds them."""

from datetime import datetime
from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, replace

from factbus.access.cedar import Identity
from factbus.errors import ConflictError, NotFoundError
from factbus.events.mentions import Mentions
from factbus.features.webhooks.api import Replay, SubscriptionOptions
from factbus.features.webhooks.filters import SubscriptionFilter
from factbus.features.webhooks.options import EndpointCredentials
from factbus.features.webhooks.retry import EndpointHealth
from factbus.features.webhooks.tables import progress, replays, subscriptions
from factbus.ids import new_id
from factbus.ledger.tenants import Tenant
from factbus.store.paging import from_row
from factbus.store.transaction import Row, Transaction
from factbus.store.vault import Vault

MAX_SUBSCRIPTIONS = 1000
MAX_RUNNING_REPLAYS = 100
KEPT_REPLAYS = 10


class StoredSubscription(Struct, frozen=True, kw_only=True):
    """A subscription. `makers` are those whose policies also limit it, and `filters` are in the log's order."""

    id: str
    options: SubscriptionOptions
    credentials: EndpointCredentials
    makers: tuple[Identity, ...]
    filters: tuple[SubscriptionFilter, ...]
    created_at: datetime
    updated_at: datetime

    @property
    def lineage(self) -> tuple[Identity, ...]:
        return Identity(self.options.role, "subscription", self.options.name), *self.makers


class SubscriptionProgress(Struct):
    saves: int
    cursor: int
    health: EndpointHealth
    waiting: int = 0
    delivered: int = 0
    dead: int = 0
    denied: int = 0
    redacted: int = 0


class StoredReplay(Struct):
    number: int
    id: str
    filter: SubscriptionFilter
    to_seq: int
    cursor: int
    created_at: datetime

    @property
    def is_running(self) -> bool:
        return self.cursor < self.to_seq

    def report(self) -> Replay:
        status: Literal["running", "done"] = "running" if self.is_running else "done"
        return Replay(self.id, self.filter.from_seq, self.to_seq, self.cursor, status, self.created_at)


class NoSuchSubscriptionError(NotFoundError):
    hint = "See `factbus subscriptions list` for the ids."

    def __init__(self) -> None:
        super().__init__("There is no such subscription.")


def changes_topic(id: str) -> str:
    """The signal that wakes this subscription's dispatcher when someone has changed something."""
    return f"subscription/{id}"


def insert_subscription(tx: Transaction, vault: Vault, tenant: Tenant, stored: StoredSubscription) -> None:
    if tx.scalar(sa.select(sa.func.count()).where(subscriptions.c.tenant_id == tenant.id)) >= MAX_SUBSCRIPTIONS:
        raise ConflictError(f"A tenant may have {MAX_SUBSCRIPTIONS} subscriptions.", hint="Delete some.")
    tx.execute(sa.insert(subscriptions).values(tenant_id=tenant.id, **_columns(vault, stored)))
    start = SubscriptionProgress(saves=0, cursor=stored.filters[0].from_seq - 1, health=EndpointHealth())
    tx.execute(sa.insert(progress).values(subscription_id=stored.id, **asdict(start)))


def update_subscription(tx: Transaction, vault: Vault, stored: StoredSubscription) -> StoredSubscription:
    stored = replace(stored, updated_at=tx.now)
    tx.execute(sa.update(subscriptions).filter_by(id=stored.id).values(_columns(vault, stored)))
    return stored


def enabled_names(tx: Transaction, tenant: Tenant) -> dict[str, str]:
    """The name of each of the tenant's subscriptions that is enabled, by id."""
    rows = tx.rows(sa.select(*subscriptions.c["id", "options"]).filter_by(tenant_id=tenant.id))
    return {row.id: row.options.name for row in rows if row.options.enabled}


def disable_subscription(tx: Transaction, id: str) -> None:
    options = replace(tx.scalar(sa.select(subscriptions.c.options).filter_by(id=id)), enabled=False)
    tx.execute(sa.update(subscriptions).filter_by(id=id).values(options=options, updated_at=tx.now))
    tx.signal(changes_topic(id))


def is_unchanged(tx: Transaction, id: str, since: datetime) -> bool:
    return bool(tx.scalar(sa.select(subscriptions.c.updated_at).filter_by(id=id)) == since)


def delete_subscription(tx: Transaction, id: str) -> None:
    tx.execute(sa.delete(progress).filter_by(subscription_id=id))
    tx.execute(sa.delete(replays).filter_by(subscription_id=id))
    tx.execute(sa.delete(subscriptions).filter_by(id=id))


def find_subscription(tx: Transaction, vault: Vault, tenant: Tenant, id: str) -> StoredSubscription:
    row = tx.row(sa.select(subscriptions).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NoSuchSubscriptionError
    return decrypt_subscription(vault, row)


def decrypt_subscription(vault: Vault, row: Row) -> StoredSubscription:
    plain = vault.decrypt(row.credentials, purpose=f"subscription/{row.id}")
    columns = {name: getattr(row, name) for name in StoredSubscription.__struct_fields__}
    columns["credentials"] = msgspec.json.decode(plain, type=EndpointCredentials)
    return StoredSubscription(**columns)


def remove_mentions(tx: Transaction, tenant: Tenant, person: Mentions, *, may_rename: bool) -> bool:
    """Take a person's name out of the tenant's subscriptions, and say whether any had it."""
    changed = False
    for row in tx.rows(sa.select(subscriptions).filter_by(tenant_id=tenant.id)):
        options, makers = (
            replace(row.options, description=person.removed_from(row.options.description)[:2000]),
            row.makers,
        )
        if may_rename:
            options = replace(options, name=person.removed_from(options.name)[:200])
            makers = tuple(replace(maker, name=person.removed_from(maker.name)) for maker in makers)
        if (options, makers) != (row.options, row.makers):
            tx.execute(sa.update(subscriptions).filter_by(id=row.id).values(options=options, makers=makers))
            changed = True
    return changed


def task_keys(tx: Transaction) -> list[str]:
    return [f"{tenant_id}/{id}" for tenant_id, id in tx.rows(sa.select(subscriptions.c.tenant_id, subscriptions.c.id))]


def read_progress(tx: Transaction, id: str, *, lock: bool = False) -> SubscriptionProgress:
    """Whoever changes deliveries locks this row first, so that two of them cannot deadlock."""
    query = sa.select(progress).filter_by(subscription_id=id)
    row = tx.row(query.with_for_update() if lock else query)
    if row is None:
        raise NoSuchSubscriptionError
    return from_row(SubscriptionProgress, row)


def read_replays(tx: Transaction, id: str) -> list[StoredReplay]:
    rows = tx.rows(sa.select(replays).filter_by(subscription_id=id).order_by(replays.c.number))
    return [from_row(StoredReplay, row) for row in rows]


def insert_replay(tx: Transaction, id: str, filter: SubscriptionFilter, to_seq: int) -> StoredReplay:
    earlier = read_replays(tx, id)
    if sum(replay.is_running for replay in earlier) >= MAX_RUNNING_REPLAYS:
        raise ConflictError(f"{MAX_RUNNING_REPLAYS} replays are already waiting.", hint="Let some finish first.")
    number = earlier[-1].number + 1 if earlier else 1
    replay = StoredReplay(number, new_id(), filter, to_seq, filter.from_seq - 1, tx.now)
    tx.execute(sa.insert(replays).values(subscription_id=id, **asdict(replay)))
    old_and_done = replays.c.number <= number - KEPT_REPLAYS, replays.c.cursor >= replays.c.to_seq
    tx.execute(sa.delete(replays).filter_by(subscription_id=id).where(*old_and_done))
    return replay


def _columns(vault: Vault, stored: StoredSubscription) -> dict[str, object]:
    sealed = vault.encrypt(msgspec.json.encode(stored.credentials), purpose=f"subscription/{stored.id}")
    return asdict(stored) | {"credentials": sealed}
