"""An archive on S3, or on a store that speaks its protocol. The `AWS_*` variables give its address and credentials."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

from factbus.errors import InvalidError, MissingExtraError
from factbus.features.archive.places import (
    READ_SECONDS,
    TRANSFER_SECONDS,
    FileChangedError,
    FilePart,
    PlaceError,
    seconds_for,
)

try:
    from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
    from obstore.store import S3Store
except ImportError:
    raise MissingExtraError("archive", "An archive on S3") from None


class Bucket:
    def __init__(self, url: str) -> None:
        self.name = url.rstrip("/")
        bucket, _, prefix = self.name.removeprefix("s3://").partition("/")
        try:
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                client_options={"allow_http": True, "timeout": timedelta(seconds=TRANSFER_SECONDS)},
                retry_config={"max_retries": 2},
            )
        except (BaseError, ValueError) as error:
            hint = "Check it, and the AWS_* variables."
            raise InvalidError(f"--archive cannot be used: {_reason(error)}.", field="archive", hint=hint) from None

    async def read(self, path: str, part: slice = slice(None), *, version: str | None = None) -> FilePart:
        options: Any = {"if_match": version} if version else {}
        if part.start is not None:
            options["range"] = {"suffix": -part.start} if part.start < 0 else (part.start, part.stop)
        async with self._asking(seconds_for(part), may_be_missing=True):
            answer = await self._store.get_async(path, options=options)
            found = answer.meta
            return FilePart(bytes(await answer.bytes_async()), found["e_tag"] or "", found["size"])

    async def version_of(self, path: str) -> str | None:
        with suppress(FileNotFoundError):
            async with self._asking(READ_SECONDS, may_be_missing=True):
                return (await self._store.head_async(path))["e_tag"]
        return None

    async def write(self, path: str, content: bytes, *, replacing: str | None) -> str:
        async with self._asking(TRANSFER_SECONDS):
            mode: Any = {"e_tag": replacing} if replacing else "create"
            return (await self._store.put_async(path, content, mode=mode, use_multipart=False))["e_tag"] or ""

    async def sizes(self, folder: str) -> dict[str, int]:
        async with self._asking(TRANSFER_SECONDS):
            return {
                file["path"]: file["size"] async for page in self._store.list(folder, chunk_size=1000) for file in page
            }

    async def delete(self, path: str) -> None:
        async with self._asking(READ_SECONDS):
            await self._store.delete_async(path)

    @asynccontextmanager
    async def _asking(self, seconds: float, *, may_be_missing: bool = False) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except (AlreadyExistsError, PreconditionError):
            raise FileChangedError from None
        except FileNotFoundError:
            if may_be_missing:
                raise
            raise PlaceError(f"{self.name}: there is no such bucket.") from None
        except TimeoutError:
            raise PlaceError(f"{self.name}: no answer in {seconds} seconds.") from None
        except (BaseError, OSError) as error:
            raise PlaceError(f"{self.name}: {_reason(error)}.") from None


def _reason(error: Exception) -> str:
    """Without the store's own answer, which may repeat the request's credentials."""
    return str(error).partition("\n")[0].partition("<")[0][:400].rstrip(":. ")
