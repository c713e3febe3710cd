"""Erasure, retention, holds and the journal of revocations on the server."""

from collections.abc import Awaitable, Callable
from functools import partial

from factbus.access.tokens import Revoker
from factbus.features.privacy import erasure, holds
from factbus.features.privacy.after_restore import repeat_undone
from factbus.features.privacy.copies import DatabaseCopies
from factbus.features.privacy.journal import JournalWriter
from factbus.features.privacy.retention import Retention
from factbus.operations.erasure import erase_from_answers
from factbus.server.feature import Feature
from factbus.server.services import Services
from factbus.store.tasks import once_writable


async def start(services: Services) -> None:
    async def when_possible(work: Callable[[], Awaitable[object]]) -> None:
        await services.exits.enter_async_context(once_writable(work))

    copies = services.provide(DatabaseCopies(services.settings.folder, services.store))
    copies.delete_abandoned()
    services.provide(erasure.ErasureLock())
    writer = services.provide(JournalWriter(services.ledger, services.settings.folder, copies))
    services[Revoker].after_revoke.append(writer.catch_up)
    services.before_serving += [
        partial(repeat_undone, services),
        partial(when_possible, writer.warn_once_if_incomplete),
    ]
    await services.run_in_background(writer.keep_current)
    if age := services.settings.retention:
        retention = Retention(services, age)
        await when_possible(retention.start)
        services.tasks.add("retention", retention.run)


FEATURE = Feature(services=[erasure, holds], erasers=[erase_from_answers], start=start)
