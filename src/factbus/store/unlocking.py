"""Finding the master key that a database is under, or saying why the one at hand is wrong."""

import secrets
from contextlib import suppress

import sqlalchemy as sa

from factbus.store.key_file import KeyFile
from factbus.store.tables import installation, retired_master_keys
from factbus.store.transaction import Transaction
from factbus.store.vault import MasterKeyError, Vault, key_id


def unlock(tx: Transaction, file: KeyFile, *, allow_retired: bool = False) -> tuple[Vault, str]:
    """The database's key and its installation's id. An empty database gets both. Hold the lock on migrations."""
    if row := tx.row(sa.select(installation)):
        return _find_key(tx, file, row.key_check, allow_retired), row.id
    vault, installation_id = file.read_or_create(), secrets.token_hex(8)
    tx.execute(sa.insert(installation).values(id=installation_id, key_check=vault.check, revision=0))
    return vault, installation_id


def _find_key(tx: Transaction, file: KeyFile, check: bytes, allow_retired: bool) -> Vault:
    first, *pending = file.read()
    if first.matches(check):
        return first
    if pending and pending[0].matches(check):  # A rotation committed, and was killed.
        with suppress(OSError):  # the file goes on working with both keys in it
            file.end_rotation(pending[0])
        return pending[0]
    if retired := next((key for key, _ in file.retired() if key.matches(check)), None):
        if allow_retired:
            return retired
        raise MasterKeyError(
            f"This database is from before a rotation: its master key, {retired.id}, has been replaced.",
            hint="Put the newer database back, or move this one to a new key with `factbus keys rotate-master`.",
        )
    if at := tx.scalar(sa.select(retired_master_keys.c.retired_at).filter_by(key_check=first.check)):
        raise MasterKeyError(
            f"{file.path} holds a master key that was replaced at {at:%Y-%m-%d %H:%M:%S}Z.",
            hint=f"Copy the new key, {key_id(check)}, from where `factbus keys rotate-master` was run.",
        )
    raise MasterKeyError(
        f"{file.path} is not this database's master key: it holds key {first.id}, and {key_id(check)} is needed.",
        hint="Give --key-file that key. For a backup from before `factbus keys rotate-master`, you can instead put"
        f" the retired keys that it kept at {file.retired_path}.",
    )
