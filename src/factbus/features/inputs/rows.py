"""Encrypting kept inputs and opening them again."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import sqlalchemy as sa
from cryptography.exceptions import InvalidTag

from factbus.features.inputs.tables import kept_inputs
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault


def encrypt_input(vault: Vault, tenant: Tenant, digest: str, value: object) -> bytes:
    return vault.encrypt(msgspec.json.encode(value), purpose=_purpose(tenant, digest))


def open_inputs(
    tx: Transaction, vault: Vault, tenant: Tenant, chosen: sa.ColumnElement[bool]
) -> Iterator[tuple[int, Any]]:
    """Each chosen input with its record's position. One that was altered, or moved from another digest, is left out."""
    query = sa.select(kept_inputs).filter_by(tenant_id=tenant.id).where(chosen, kept_inputs.c.content.is_not(None))
    with tx.execute(query.order_by(kept_inputs.c.seq).execution_options(yield_per=20)) as rows:
        for row in rows:
            with suppress(InvalidTag, ValueError):
                yield row.seq, msgspec.json.decode(vault.decrypt(row.content, purpose=_purpose(tenant, row.digest)))


def _purpose(tenant: Tenant, digest: str) -> str:
    return f"input/{tenant.name}/{digest}"
