"""Reading the log as plain JSON: a query, or following it through outages and restarts."""

import os
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path
from typing import Any

from factbus.api.events import LIST, EventList
from factbus.api.queries import MAX_LIMIT
from factbus.client.calling import POLL_SECONDS, Api
from factbus.client.modes import Mode, stream
from factbus.client.sending import log
from factbus.errors import InvalidError, UnavailableError

LONGEST_PAUSE_SECONDS = 5


class Reader(Api[Mode]):
    @stream
    async def read(
        self, from_seq: int | None, limit: int | None, filters: Mapping[str, Any]
    ) -> AsyncGenerator[dict[str, Any], None]:
        while limit is None or limit > 0:
            size = min(limit or MAX_LIMIT, MAX_LIMIT)
            page = await self._call(LIST, from_seq=from_seq, limit=size, **filters)
            for item in page.items:
                yield item
            if not page.has_more:
                return
            from_seq = page.next_seq
            limit = None if limit is None else limit - len(page.items)

    @stream
    async def follow(
        self, from_seq: int, cursor: str | os.PathLike[str] | None, filters: Mapping[str, Any]
    ) -> AsyncGenerator[dict[str, Any], None]:
        position = _CursorFile(cursor, from_seq)
        while True:
            page = await self._next_page(position.next_seq, filters)
            for item in page.items:
                yield item
                position.move(item["Seq"] + 1)
            position.move(page.next_seq)

    async def _next_page(self, from_seq: int, filters: Mapping[str, Any]) -> EventList:
        """An outage is waited out. A refusal, such as of a revoked token, is raised."""
        pause = 0.0
        while True:
            try:
                return await self._call(LIST, from_seq=from_seq, limit=MAX_LIMIT, wait=POLL_SECONDS, **filters)
            except UnavailableError as error:
                if not pause:
                    log.warning("%s Still trying.", error.message)
                pause = min(pause * 2 or 0.1, LONGEST_PAUSE_SECONDS)
                await self._connection.sleep(pause)


class _CursorFile:
    """The next position to read, kept in a file if one is named."""

    def __init__(self, path: str | os.PathLike[str] | None, from_seq: int) -> None:
        self._path = Path(path).expanduser() if path else None
        self.next_seq = from_seq
        if self._path and self._path.exists():
            try:
                self.next_seq = int(self._path.read_bytes())
            except ValueError:
                raise InvalidError(f"{self._path} does not hold a position in the log.", field="cursor") from None
        elif self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self.move(from_seq)

    def move(self, next_seq: int) -> None:
        self.next_seq = next_seq
        if self._path:
            draft = self._path.with_name(f"{self._path.name}.new")
            draft.write_bytes(b"%d\n" % next_seq)
            draft.replace(self._path)
