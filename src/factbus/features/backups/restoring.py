"""Restoring a backup, halting the logs that it takes backwards, and repeating later revocations and erasures."""

import asyncio
import dataclasses
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import sqlalchemy as sa

from factbus.bus.memory import MemoryBus
from factbus.clock import Clock
from factbus.errors import ConflictError, InvalidError
from factbus.features.archive.places import open_place
from factbus.features.backups.saving import Advance, Backup, transaction, unpack
from factbus.features.keys.rotating import move_to_current_key
from factbus.features.privacy.after_restore import RepeatedActs, repeat_undone
from factbus.features.privacy.copies import SET_ASIDE_PREFIX, STAGING_PREFIX
from factbus.features.privacy.journal import RevocationJournal, read_acts, undone_acts
from factbus.ledger.append import LogHaltedError
from factbus.ledger.log import Ledger
from factbus.ledger.signing.checkpoints import CheckpointFiles, Checkpoints
from factbus.proofs.checkpoint import Checkpoint
from factbus.server.feature import start_features
from factbus.server.services import Services
from factbus.server.settings import Settings
from factbus.store.copying import copy_tables
from factbus.store.engines import postgres_engines, sqlite_engines
from factbus.store.files import (
    DATABASE_FILE,
    MASTER_KEY_FILE,
    lock_folder,
    make_private_folder,
    move_durably,
    write_private,
)
from factbus.store.key_file import KeyFile
from factbus.store.opening import migrating, open_store
from factbus.store.tables import installation, servers
from factbus.store.vault import MasterKeyError


class Restored(NamedTuple):
    """`halted` says why each such log is. `unchecked` logs had no checkpoint, and `accepted` ones begin an epoch."""

    backup: Backup
    halted: dict[str, str]
    unchecked: list[str]
    accepted: list[str]
    set_aside: Path | None = None
    reencrypted: bool = False  # the backup was from before the master key was replaced


class DatabaseExistsError(ConflictError):
    code = "database_exists"
    hint = "Restore to an empty place, or add --replace."


def restore(
    path: Path, settings: Settings, checkpoints: Sequence[Checkpoint], *, replace: bool, accept: bool, advance: Advance
) -> Restored:
    """Nothing is replaced until the backup has been unpacked, migrated and opened with the master key."""
    data, database = settings.folder, settings.database
    if replace:
        _update_journal(settings)
    make_private_folder(data)
    with lock_folder(data), TemporaryDirectory(dir=data, prefix=STAGING_PREFIX) as staging:
        if not (database or replace) and (data / DATABASE_FILE).exists():
            raise DatabaseExistsError(f"{data} already holds a database.")
        staged, own_key = Path(staging), data / MASTER_KEY_FILE
        backup = unpack(path, staged)
        key = settings.key_file or _choose_key(staged / MASTER_KEY_FILE, own_key)
        if not key.exists():
            raise MasterKeyError(f"There is no master key at {key}, and the backup cannot be used without one.")
        if foreign := [each.origin for each in checkpoints if each.origin.installation != backup.installation]:
            raise InvalidError(f"{foreign[0]} is not a log of this backup's installation.", field="checkpoint")
        kept = CheckpointFiles(data, backup.installation)
        known = [*filter(None, map(kept.read, backup.sizes)), *checkpoints]
        restored = asyncio.run(_compare(staged, key, backup, known, settings.archive or backup.archive, accept=accept))

        aside = data / f"{SET_ASIDE_PREFIX}{Clock().now():%Y%m%dT%H%M%S%fZ}"
        if database:
            _load_postgres(staged / DATABASE_FILE, database, replace, advance)
        else:
            # A WAL left behind would be played into the restored database.
            for suffix in ("-shm", "-wal", ""):
                _set_aside(data / f"{DATABASE_FILE}{suffix}", aside)
            move_durably(staged / DATABASE_FILE, data / DATABASE_FILE)
        if key.parent == staged and not (own_key.exists() and own_key.read_bytes() == key.read_bytes()):
            _set_aside(own_key, aside)
            write_private(own_key, key.read_bytes())
        for checkpoint in checkpoints:
            kept.keep(checkpoint)
    return restored._replace(set_aside=aside if aside.exists() else None)


def _choose_key(included: Path, own: Path) -> Path:
    """The backup's key if it has one, unless the folder's has replaced it: it may have leaked."""
    if not included.exists():
        return own
    with suppress(MasterKeyError):
        if {key.check for key, _ in KeyFile(own).retired()} >= {key.check for key in KeyFile(included).read()}:
            return own
    return included


def _update_journal(settings: Settings) -> None:
    """Bring the journal up to date from the database that is about to be replaced, if there is one that can be read."""
    file = settings.folder / DATABASE_FILE
    if not (settings.database or file.exists()):
        return
    engines = postgres_engines(settings.database) if settings.database else sqlite_engines(file)
    with suppress(sa.exc.DBAPIError), transaction(engines, reading=True) as tx:
        if id := tx.scalar(sa.select(installation.c.id)):
            RevocationJournal(settings.folder, id).add(read_acts(tx, {})[0])


async def repeat_revocations(settings: Settings, backup: Backup) -> tuple[RepeatedActs, bool]:
    """What was repeated on the restored database, and whether that is known to be everything since the backup."""
    journal = RevocationJournal(settings.folder, backup.installation)
    async with (
        open_store(settings.folder, database=settings.database, key_file=settings.key_file) as store,
        AsyncExitStack() as exits,
    ):
        if not journal.path.exists():
            with journal.editing() as contents:
                contents.known_since = store.clock.now()
        contents, repeated = journal.read(), RepeatedActs()
        if await store.read(lambda tx: undone_acts(tx, contents)):
            services = Services(
                dataclasses.replace(settings, archive=settings.archive or backup.archive), store, MemoryBus(), exits
            )
            await services.ledger.load_sizes()
            await start_features(services)
            repeated = await repeat_undone(services)
    return repeated, contents.known_since is None or contents.known_since < backup.created_at


async def _compare(
    staged: Path, key_file: Path, backup: Backup, known: list[Checkpoint], archive: str | None, *, accept: bool
) -> Restored:
    """Logs are halted in the database itself, so that a server which lacks these checkpoints refuses them too."""
    halted, unchecked = {}, sorted(backup.sizes.keys() - {checkpoint.origin.tenant for checkpoint in known})
    async with open_store(staged, key_file=key_file, allow_retired=True) as store:
        if archive:  # A checkpoint that is older than the backup may end among archived records.
            from factbus.features.archive.reading import SegmentReader

            store.fetch = SegmentReader(store, open_place(archive)).fetch
        ledger = Ledger(store)
        checkpoints = Checkpoints(ledger, CheckpointFiles(staged, store.installation_id))
        for checkpoint in known:
            if (name := checkpoint.origin.tenant) in backup.sizes:
                try:
                    await checkpoints.hold_to(await ledger.tenant(name), checkpoint)
                except LogHaltedError as error:
                    halted[name] = error.message
        # An unchecked log may have grown after the backup, so going on under its origin could sign a second history.
        # A halted one is accepted here as well as over HTTP, because it can issue no token to an operator who has none.
        accepted = sorted([*unchecked, *(halted if accept else ())])
        for name in accepted:
            await checkpoints.accept_restore(await ledger.tenant(name), by=None, unnoticed=True)
        reencrypted = await move_to_current_key(store, KeyFile(key_file))
        return Restored(backup, {} if accept else halted, [] if accept else unchecked, accepted, None, reencrypted)


def _load_postgres(path: Path, url: str, replace: bool, advance: Advance) -> None:
    with migrating(postgres_engines(url), Clock()) as target:
        if target.row(sa.select(servers).where(servers.c.expires_at > target.now)):
            raise ConflictError("A server is using that database.", code="database_in_use", hint="Stop them all first.")
        if not replace and target.row(sa.select(installation)):
            raise DatabaseExistsError("That database already holds a factbus installation.")
        with transaction(sqlite_engines(path)) as source:
            copy_tables(source, target, advance)


def _set_aside(path: Path, folder: Path) -> None:
    if path.exists():
        make_private_folder(folder)
        path.rename(folder / path.name)
