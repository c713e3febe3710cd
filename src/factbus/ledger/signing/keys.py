"""A log's signing keys: the one in use, and the handovers that lead to it from the first."""

import os
from dataclasses import dataclass

import sqlalchemy as sa

from factbus.ledger.tables import signing_keys
from factbus.ledger.tenants import Tenant
from factbus.proofs.checkpoint import Origin, sign_handover
from factbus.proofs.notes import Signer
from factbus.store.store import Store
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault


@dataclass(frozen=True, slots=True)
class Keyring:
    origin: Origin
    signer: Signer
    handovers: list[str]


def read_keyring(tx: Transaction, store: Store, tenant: Tenant) -> Keyring:
    rows = tx.rows(sa.select(signing_keys).filter_by(tenant_id=tenant.id).order_by(signing_keys.c.number))
    origin = Origin(store.installation_id, tenant.name, rows[-1].epoch if rows else 1)
    if rows:
        seed = store.vault.decrypt(rows[-1].seed, purpose=_purpose(origin, rows[-1].number))
    else:  # Derived rather than stored, so that no backup can predate the key that auditors have pinned.
        seed = store.vault.derive(f"signing key/{origin}")
    return Keyring(origin, Signer(str(origin), seed), [row.handover for row in rows])


def replace_key(
    tx: Transaction, store: Store, tenant: Tenant, *, epoch: int | None = None, under: Vault | None = None
) -> Keyring:
    """Hand over to a new key, in the same epoch unless given another. The caller holds the tenant's head.

    `under` is the master key that is about to replace the store's.
    """
    old = read_keyring(tx, store, tenant)
    origin = Origin(store.installation_id, tenant.name, epoch or old.origin.epoch)
    seed, number = os.urandom(32), len(old.handovers) + 2
    signer = Signer(str(origin), seed)
    handover = sign_handover(old.signer, signer)
    encrypted = (under or store.vault).encrypt(seed, purpose=_purpose(origin, number))
    tx.execute(sa.update(signing_keys).filter_by(tenant_id=tenant.id).values(seed=None))
    row = {"tenant_id": tenant.id, "number": number, "epoch": origin.epoch, "handover": handover, "seed": encrypted}
    tx.execute(sa.insert(signing_keys), row)
    store.revise(tx, tenant.id)
    return Keyring(origin, signer, [*old.handovers, handover])


def _purpose(origin: Origin, number: int) -> str:
    # With the epoch in it: otherwise raising that in the database would free the log of its kept checkpoint.
    return f"signing_keys/{origin}/{number}"
