"""Moving a database from one master key to another, in one transaction.

- Every value in `ENCRYPTED_COLUMNS` is encrypted again. A test fails if a column is missing from that list.
- Tenants keep their keys, on which pseudonyms and duplicate detection depend. From now on those are stored.
- Each log hands over to a random signing key, which is never written under the old master key.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from msgspec import Struct

from factbus.access.tables import people
from factbus.features.inputs.tables import kept_inputs
from factbus.features.peers.tables import SPECS
from factbus.features.webhooks.tables import subscriptions
from factbus.intake.tables import quarantine
from factbus.ledger.log import Ledger
from factbus.ledger.signing.keys import replace_key
from factbus.ledger.tenants import find_tenant, store_tenant_key, tenant_names
from factbus.store.columns import as_stored
from factbus.store.store import Store
from factbus.store.tables import installation, retired_master_keys
from factbus.store.transaction import Row, Transaction
from factbus.store.vault import Vault

ROWS_AT_ONCE = 100


class EncryptedColumn(NamedTuple):
    """`purpose` is what its values are encrypted for, with the row's columns and its `tenant`'s name to fill in."""

    column: sa.Column[Any]
    purpose: str


ENCRYPTED_COLUMNS = [
    EncryptedColumn(subscriptions.c.credentials, "subscription/{id}"),
    EncryptedColumn(SPECS.table.c.address, "binding-spec/{id}"),
    EncryptedColumn(kept_inputs.c.content, "input/{tenant}/{digest}"),
    EncryptedColumn(quarantine.c.event, "quarantine/{tenant_id}/{id}"),
    EncryptedColumn(people.c.refresh_token, "person/{id}/refresh token"),
]


class Reencrypted(Struct):
    """`secrets` and `unreadable` count values by table. An unreadable one was already damaged, and is left as it is."""

    old_key_id: str
    key_id: str
    verifier_keys: dict[str, str] = {}
    secrets: dict[str, int] = {}
    unreadable: dict[str, int] = {}


def reencrypt(tx: Transaction, store: Store, new: Vault, advance: Callable[[int], object]) -> Reencrypted:
    """Once this commits, the store's `vault` must be set to `new`."""
    old, ledger = store.vault, Ledger(store)
    ledger.appends_despite_halt = True  # a halted log must not keep a leaked key in use
    done, tenants = Reencrypted(old.id, new.id), [find_tenant(tx, old, name) for name in tenant_names(tx)]
    for tenant in tenants:
        change = ledger.begin(tx, tenant)
        store_tenant_key(tx, new, tenant)
        key = replace_key(tx, store, tenant, under=new).signer.key
        change.record_admin("master_key.rotated", new.id, replaced=old.id)
        change.record_admin("signing_key.rotated", key.id.hex(), verifier_key=str(key))
        done.verifier_keys[tenant.name] = str(key)

    names = {tenant.id: tenant.name for tenant in tenants}
    for column, template in ENCRYPTED_COLUMNS:
        table = column.table
        for rows in _pages(tx, column, template):
            for row in rows:
                purpose = template.format(**row._asdict(), tenant=names.get(getattr(row, "tenant_id", 0)))
                try:
                    value = new.encrypt(old.decrypt(row.ciphertext, purpose=purpose), purpose=purpose)
                except (InvalidTag, ValueError):
                    done.unreadable[table.name] = done.unreadable.get(table.name, 0) + 1
                    continue
                this_row = {part.name: getattr(row, part.name) for part in table.primary_key}
                tx.execute(sa.update(table).filter_by(**this_row).values({column: value}))
                done.secrets[table.name] = done.secrets.get(table.name, 0) + 1
            advance(len(rows))

    tx.execute(tx.upsert(retired_master_keys).values(key_check=old.check, retired_at=tx.now).on_conflict_do_nothing())
    tx.execute(sa.update(installation).values(key_check=new.check))
    store.revise(tx)
    return done


def _pages(tx: Transaction, column: sa.Column[Any], purpose: str) -> Iterator[Sequence[Row]]:
    """The rows that have a value, with their keys and the columns that the purpose names."""
    key = list(column.table.primary_key)
    named = [each for each in column.table.c if not each.primary_key and f"{{{each.name}}}" in purpose]
    query = sa.select(*key, *named, as_stored(column).label("ciphertext")).where(column.is_not(None))
    page = query = query.order_by(*key).limit(ROWS_AT_ONCE)
    while rows := tx.rows(page):
        yield rows
        page = query.where(sa.tuple_(*key) > tuple(rows[-1][: len(key)]))
