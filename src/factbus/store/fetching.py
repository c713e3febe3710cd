"""How work in a transaction reads what lies outside the database, with no network call inside the transaction.

It raises `NotFetchedError`. The store rolls it back, fetches what it named, and runs it again with that in
`tx.fetched`. So work that may read archived records changes nothing but the database until it has read them. What was
fetched lasts for that one call of `read` or `write`, so there is no cache for an erasure to clear.

If the fetch fails, the work is run once more, and the call fails unless it did that read under `skip_if_away`.
"""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

from factbus.errors import UnavailableError
from factbus.store.transaction import Transaction

T = TypeVar("T")

Fetch = Callable[[Collection[Any], dict[Any, Any]], Awaitable[None]]
"""Given keys, adds a value for each to what has been fetched so far."""


class NotFetchedError(Exception):
    def __init__(self, keys: Collection[Any]) -> None:
        self.keys = keys


class ArchiveUnavailableError(UnavailableError):
    code = "archive_unavailable"
    hint = "Send the same request again shortly. If this lasts, see `factbus archive status`."
    retry_after_seconds = 5


async def without_archive(keys: Collection[Any], fetched: dict[Any, Any]) -> None:
    raise ArchiveUnavailableError("These records are in the archive.", hint="Start this server with --archive.")


def skip_if_away(tx: Transaction) -> AbstractContextManager[None]:
    """For a block that only reads, and that an answer can do without if it says so."""
    return suppress(NotFetchedError) if tx.is_archive_away else nullcontext()


async def run_fetching(
    run: Callable[[Callable[[Transaction], T]], Awaitable[T]], work: Callable[[Transaction], T], fetch: Fetch
) -> T:
    fetched: dict[Any, Any] = {}
    outage: ArchiveUnavailableError | None = None

    def attempt(tx: Transaction) -> T:
        tx.fetched, tx.is_archive_away = fetched, outage is not None
        return work(tx)

    while True:
        try:
            return await run(attempt)
        except NotFetchedError as missing:
            keys = missing.keys
        if outage:
            raise outage
        try:
            await fetch(keys, fetched)
        except ArchiveUnavailableError as error:
            outage = error
