"""The tree's nodes for a worker thread that walks along the log, read a page at a time."""

import asyncio
from functools import lru_cache

from factbus.ledger.proven_tree import ProvenTree, unprovable
from factbus.ledger.tenants import Tenant
from factbus.store.store import Store

_PAGE = 128


class PagedSubtrees:
    """A scattered selection needs several nodes for each record, and a query for each would take far too long."""

    def __init__(self, store: Store, tenant: Tenant) -> None:
        self._store = store
        self._tenant = tenant
        self._loop = asyncio.get_running_loop()
        self._page = lru_cache(maxsize=64)(self._fetch)

    def get(self, level: int, position: int) -> bytes:
        """Blocks, so never call it on the event loop."""
        if hash := self._page(level, position - position % _PAGE).get(position):
            return hash
        raise unprovable(level, position)

    def forget(self) -> None:
        """Call before asking for nodes of a larger tree than before."""
        self._page.cache_clear()

    def _fetch(self, level: int, start: int) -> dict[int, bytes]:
        reading = self._store.read(lambda tx: ProvenTree(tx, self._tenant).subtrees(level, range(start, start + _PAGE)))
        return asyncio.run_coroutine_threadsafe(reading, self._loop).result()
