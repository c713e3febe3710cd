"""A tenant is the owner of one log."""

from dataclasses import dataclass, field

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag

from factbus.errors import ConflictError, NotFoundError
from factbus.events.record import NO_PREVIOUS_HASH
from factbus.ledger.tables import heads, tenants
from factbus.store.failures import StoreUnavailableError
from factbus.store.leased_tasks import TASKS_CHANGED
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault


@dataclass(frozen=True, slots=True)
class Tenant:
    id: int
    name: str
    key: bytes = field(repr=False)  # the secret behind this tenant's fingerprints and pseudonyms


def create_tenant(tx: Transaction, vault: Vault, name: str) -> Tenant:
    tx.lock("tenants")
    if name in tenant_names(tx):
        raise ConflictError("A tenant by this name exists.", code="tenant_exists", field="name", hint="Choose another.")
    id = (tx.scalar(sa.select(sa.func.max(tenants.c.id))) or 0) + 1
    tx.execute(sa.insert(tenants).values(id=id, name=name, created_at=tx.now))
    tx.execute(sa.insert(heads).values(tenant_id=id, size=0, last_hash=NO_PREVIOUS_HASH, frontier=b""))
    tx.signal(TASKS_CHANGED)
    return find_tenant(tx, vault, id)


def find_tenant(tx: Transaction, vault: Vault, id_or_name: int | str) -> Tenant:
    column = tenants.c.id if isinstance(id_or_name, int) else tenants.c.name
    row = tx.row(sa.select(tenants).where(column == id_or_name))
    if row is None:
        raise NotFoundError("There is no such tenant.", hint="See `factbus tenants list`.")
    label = _key_label(row.name)
    try:
        key = vault.decrypt(row.encrypted_key, purpose=label) if row.encrypted_key else vault.derive(label)
    except InvalidTag:
        raise StoreUnavailableError(
            "The master key does not open this tenant's key.",
            hint="If the master key has been replaced, restart with the new one. If not, restore a backup.",
        ) from None
    return Tenant(row.id, row.name, key)


def store_tenant_key(tx: Transaction, vault: Vault, tenant: Tenant) -> None:
    """Keep the tenant's key under a master key that does not derive it."""
    encrypted = vault.encrypt(tenant.key, purpose=_key_label(tenant.name))
    tx.execute(sa.update(tenants).filter_by(id=tenant.id).values(encrypted_key=encrypted))


def tenant_names(tx: Transaction) -> list[str]:
    return list(tx.scalars(sa.select(tenants.c.name).order_by(tenants.c.id)))


def _key_label(name: str) -> str:
    return f"tenant/{name}"
