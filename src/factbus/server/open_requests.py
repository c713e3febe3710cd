"""The limit on a tenant's open requests, which the HTTP API, the console and gRPC share."""

import resource
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from factbus.store.sharing import OverloadedError, current_tenant

MAX_OPEN_REQUESTS = 4000  # of one tenant


class TooManyOpenRequestsError(OverloadedError):
    pass


class OpenRequests:
    def __init__(self) -> None:
        self._open: Counter[str] = Counter()
        # Each may take a socket, so one tenant must leave the others some.
        self._limit = min(MAX_OPEN_REQUESTS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)

    @contextmanager
    def serving(self, tenant: str) -> Iterator[None]:
        """Count the block as one of the tenant's requests, and the rest of this task as its work."""
        current_tenant.set(tenant)
        if self._open[tenant] >= self._limit:
            raise TooManyOpenRequestsError(f"A tenant may have {self._limit:,} requests open on one server.")
        self._open[tenant] += 1
        try:
            yield
        finally:
            self._open[tenant] -= 1
