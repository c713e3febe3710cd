"""Answers that a client is slow to read, which the server holds in memory until it does."""

import asyncio
from collections import defaultdict

MAX_UNSENT_BYTES = 64 * 2**20  # of one tenant
STALLED_SECONDS = 60


class UnsentAnswers:
    """Cuts off a connection that takes nothing for a minute, and the oldest of a tenant that is owed too much."""

    def __init__(self) -> None:
        self._blocked: dict[str, dict[asyncio.Transport, asyncio.TimerHandle]] = defaultdict(dict)

    def block(self, tenant: str, transport: asyncio.Transport) -> None:
        self._watch(tenant, transport)
        others = [each for each in self._blocked[tenant] if each is not transport]
        unsent = sum(each.get_write_buffer_size() for each in self._blocked[tenant])
        for oldest in others:
            if unsent <= MAX_UNSENT_BYTES:
                break
            unsent -= oldest.get_write_buffer_size()
            self._cut_off(tenant, oldest)

    def unblock(self, tenant: str, transport: asyncio.Transport) -> None:
        if timer := self._blocked[tenant].pop(transport, None):
            timer.cancel()

    def _watch(self, tenant: str, transport: asyncio.Transport) -> None:
        unsent = transport.get_write_buffer_size()

        def look_again() -> None:
            (self._cut_off if transport.get_write_buffer_size() == unsent else self._watch)(tenant, transport)

        self._blocked[tenant][transport] = asyncio.get_running_loop().call_later(STALLED_SECONDS, look_again)

    def _cut_off(self, tenant: str, transport: asyncio.Transport) -> None:
        self.unblock(tenant, transport)
        transport.abort()
