"""Carrying revocations and erasures over a restore, for the command, which runs with the servers stopped."""

from contextlib import AsyncExitStack, suppress

import sqlalchemy as sa

from factbus.bus.memory import MemoryBus
from factbus.features.backups.saving import Backup, transaction
from factbus.features.privacy.journal import RevocationJournal, read_acts, undone_acts
from factbus.features.privacy.revocations import Repeated, Revocations
from factbus.server.feature import start_features
from factbus.server.services import Services
from factbus.server.settings import Settings
from factbus.store.engines import postgres_engines, sqlite_engines
from factbus.store.files import DATABASE_FILE
from factbus.store.opening import open_store
from factbus.store.tables import installation


def note_revocations(settings: Settings) -> None:
    """Bring the journal up to date from the database that is about to be replaced, if there is one that can be read."""
    file = settings.folder / DATABASE_FILE
    if not (settings.database or file.exists()):
        return
    engines = postgres_engines(settings.database) if settings.database else sqlite_engines(file)
    with suppress(sa.exc.DBAPIError), transaction(engines, reading=True) as tx:
        if id := tx.scalar(sa.select(installation.c.id)):
            RevocationJournal(settings.folder, id).add(read_acts(tx, {})[0])


async def repeat_revocations(settings: Settings, backup: Backup) -> tuple[Repeated, bool]:
    """What was repeated on the restored database, and whether that is known to be everything since the backup."""
    journal = RevocationJournal(settings.folder, backup.installation)
    async with (
        open_store(settings.folder, database=settings.database, key_file=settings.key_file) as store,
        AsyncExitStack() as exits,
    ):
        if not journal.path.exists():
            with journal.editing() as contents:
                contents.known_since = store.clock.now()
        contents, repeated = journal.read(), Repeated()
        if await store.read(lambda tx: undone_acts(tx, contents)):
            services = Services(settings, store, MemoryBus(), exits)
            await services.ledger.load_sizes()
            await start_features(services)
            repeated = await services[Revocations].repeat_undone()
    return repeated, contents.known_since is None or contents.known_since < backup.created_at
