"""What the calls under `/v1/m/sessions` share: typed answers and safe retries."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar
from uuid import uuid4

import msgspec

from factbus.client.calling import Api
from factbus.client.modes import Mode
from factbus.features.work.api.model import Party

T = TypeVar("T")
Who = Party | str

ROOT = "/v1/m/sessions"


class SessionsApi(Api[Mode]):
    async def _post(
        self, path: str, body: Mapping[str, object], idempotency_key: str | None = None, if_match: int | None = None
    ) -> Any:
        """Every command has a key, so that a busy server can be asked again without doing it twice."""
        version = None if if_match is None else f'"{if_match}"'
        headers = {"Idempotency-Key": idempotency_key or str(uuid4()), "If-Match": version}
        return await self._http.post(ROOT + path, body, headers=headers)

    async def _command(self, shape: type[T], path: str, *, idempotency_key: str | None = None, **fields: object) -> T:
        body = {name: value for name, value in fields.items() if value is not None}
        return msgspec.convert(await self._post(path, body, idempotency_key), shape)

    async def _list(self, shape: type[T], path: str, **query: Any) -> AsyncGenerator[T, None]:
        async with aclosing(self._http.items(ROOT + path, **query)) as items:
            async for item in items:
                yield msgspec.convert(item, shape)
