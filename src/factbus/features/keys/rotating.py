"""Replacing the master key, in steps after any of which the installation opens.

1. The key file gets the new key as well as the old.
2. One transaction moves the database to the new key.
3. The key file loses the old key.
4. Each log's checkpoint is signed and kept, so that a restore cannot quietly bring the old keys back.
5. Old ciphertext is removed from the database's files, and copies of the database are deleted.

A run that follows a killed one starts again with another new key, since the earlier one may have leaked meanwhile.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from msgspec import structs

from factbus.errors import ConflictError, FactbusError, NotFoundError, UnavailableError
from factbus.features.archive.places import open_place
from factbus.features.keys.reencrypting import Reencrypted, reencrypt
from factbus.features.privacy.copies import SET_ASIDE_PREFIX, DatabaseCopies
from factbus.features.privacy.removal import clean_files, try_cleaning_files
from factbus.ledger.append import LogHaltedError
from factbus.ledger.archived.segments import place_in_use
from factbus.ledger.damage import LedgerDamagedError
from factbus.ledger.log import Ledger
from factbus.ledger.signing.checkpoints import CheckpointFiles, Checkpoints
from factbus.ledger.tables import heads
from factbus.ledger.tenants import tenant_names
from factbus.server.settings import Settings
from factbus.store.files import DATABASE_FILE, FolderInUseError
from factbus.store.key_file import KeyFile
from factbus.store.leased_tasks import LEASE_SECONDS, is_live
from factbus.store.opening import open_store
from factbus.store.store import LONG_DEADLINE_SECONDS, Store
from factbus.store.tables import servers
from factbus.store.transaction import Transaction
from factbus.store.unlocking import unlock
from factbus.store.vault import Vault

Advance = Callable[[int], object]


class Rotated(Reencrypted, kw_only=True):
    """`not_cleaned` says why old ciphertext may be left in the database's files. `kept_copies` have it too."""

    deleted_copies: list[str]
    kept_copies: list[str]
    not_cleaned: str | None


class ServerRunningError(ConflictError):
    code = "database_in_use"
    hint = f"Stop every server first. One that was killed counts as running for {LEASE_SECONDS} seconds."


async def rotate_master_key(settings: Settings, advance: Advance) -> Rotated:
    folder, file = settings.folder, KeyFile(settings.master_key_file)
    if not settings.database and not (folder / DATABASE_FILE).exists():
        raise NotFoundError(f"There is no database in {folder}.", hint="Name the server's --data or --database.")
    file.read()  # or opening an empty database would make a key
    try:
        async with open_store(folder, database=settings.database, key_file=file.path, allow_retired=True) as store:
            if not await store.read(tenant_names):  # A mistyped URL must not change the real database's key file.
                raise NotFoundError("That database holds no log.", hint="Name the server's --data or --database.")
            await _use_archive(store)
            new = Vault.generate()
            done = await store.write(partial(_rotate, store, file, new, advance), seconds=LONG_DEADLINE_SECONDS)
            store.vault = new
            await store.write(partial(_unlock, file))
            await _keep_checkpoints(store, folder)
            deleted, kept = await _delete_copies(store, folder)
            failure = await try_cleaning_files(store, rewrite=True)
    except FolderInUseError:
        raise ServerRunningError(f"A server is using {folder}.", hint="Stop it first.") from None
    return Rotated(**structs.asdict(done), deleted_copies=deleted, kept_copies=kept, not_cleaned=failure)


async def move_to_current_key(store: Store, file: KeyFile) -> bool:
    """For a backup that is being restored. False if its key is not one that this file's key has replaced."""
    current = next((current for key, current in file.retired() if key.matches(store.vault.check)), None)
    if current:
        await store.write(lambda tx: reencrypt(tx, store, current, bool), seconds=LONG_DEADLINE_SECONDS)
        store.vault = current
        await clean_files(store, rewrite=True)
    return current is not None


def _rotate(store: Store, file: KeyFile, new: Vault, advance: Advance, tx: Transaction) -> Reencrypted:
    if not _unlock(file, tx).matches(store.vault.check):
        raise ConflictError("Another run has just replaced the master key.", hint="Use the key that it made.")
    if tx.is_postgres and tx.row(sa.select(servers).where(is_live(tx))):
        raise ServerRunningError("A server is using that database.")
    try:
        file.begin_rotation(file.read()[0], new)
    except OSError as error:
        raise FactbusError(
            f"{file.path} cannot be replaced: {error.strerror}. The master key has not changed.",
            hint="Run this as its owner, or on a copy in a folder that you can write, and then put that in its place.",
        ) from None
    return reencrypt(tx, store, new, advance)


def _unlock(file: KeyFile, tx: Transaction) -> Vault:
    """As at start-up, and under the same lock: no server starts, and no other run writes the file, until commit."""
    tx.lock("migrations")
    return unlock(tx, file, allow_retired=True)[0]


async def _use_archive(store: Store) -> None:
    """The kept checkpoint may end among archived records."""
    if place := await store.read(place_in_use):
        from factbus.features.archive.reading import SegmentReader  # pyarrow is an extra

        store.fetch = SegmentReader(store, open_place(place)).fetch


async def _keep_checkpoints(store: Store, folder: Path) -> None:
    ledger = Ledger(store)
    checkpoints = Checkpoints(ledger, CheckpointFiles(folder, store.installation_id))
    for name in await store.read(tenant_names):
        with suppress(LogHaltedError, LedgerDamagedError, UnavailableError):  # a server reports these when it starts
            await checkpoints.sign(await ledger.tenant(name))


async def _delete_copies(store: Store, folder: Path) -> tuple[list[str], list[str]]:
    """Returns those deleted and those kept. What a restore set aside may be all that is left of a halted log."""
    copies = DatabaseCopies(folder, store)
    is_halted = await store.read(lambda tx: tx.row(sa.select(heads.c.tenant_id).where(heads.c.halted.is_not(None))))
    found = copies.all()
    kept = [path for path in found if is_halted and copies.name_of(path).startswith(SET_ASIDE_PREFIX)]
    copies.delete(deleted := [path for path in found if path not in kept])
    return list(map(copies.name_of, deleted)), list(map(copies.name_of, kept))
