"""Reading a large request body within its limits."""

import asyncio
import io
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import zstandard
from litestar.types import Receive

from factbus.errors import InvalidError, TooLargeError
from factbus.intake.body_limiter import BodyLimiter
from factbus.server.http.request import Request
from factbus.store.giving_way import giving_way

MAX_MEMBERS = 32
DEADLINE_SECONDS = 60

_STEP_BYTES = 512  # the most that zstd can make of so many is 16 MiB, so a limit is never passed by more
_BYTES_ON_THE_LOOP = 2**17
_BYTES_AT_A_TIME = 2**20
_MAX_ZSTD_WINDOW_BYTES = 64 * 2**20
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"gzip": lambda: zlib.decompressobj(wbits=31),
    b"deflate": zlib.decompressobj,
    b"zstd": lambda: zstandard.ZstdDecompressor(max_window_size=_MAX_ZSTD_WINDOW_BYTES).decompressobj(),
}


class BodyTooLargeError(TooLargeError):
    hint = "Split it into several requests."

    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"A request may hold {max_bytes // 2**20} MiB, after decompression.")


@asynccontextmanager
async def large_body(request: Request, max_bytes: int, budget: BodyLimiter) -> AsyncIterator[bytes]:
    """The body, decompressed. It counts against the budget until the block ends."""
    encoding = request.raw_header(b"content-encoding").lower() or b"identity"
    if encoding != b"identity" and encoding not in _DECOMPRESSORS:
        raise InvalidError(
            "This compression is not supported.", field="Content-Encoding", hint="Send gzip, deflate, zstd or none."
        )
    if int(request.raw_header(b"content-length", b"0")) > max_bytes:
        raise BodyTooLargeError(max_bytes)
    with budget.borrowing() as borrow:
        body = await _receive(request.receive, max_bytes, borrow)
        yield body if encoding == b"identity" else await _decompress(body, encoding, max_bytes, borrow)


async def _receive(receive: Receive, max_bytes: int, borrow: Callable[[int], None]) -> bytes:
    body = io.BytesIO()  # whose value is taken without a copy
    message, deadline = await receive(), time.monotonic() + DEADLINE_SECONDS  # The listener ends a silent connection.
    with suppress(TimeoutError):
        while message["type"] == "http.request":
            borrow(body.write(message["body"]))
            if body.tell() > max_bytes:
                raise BodyTooLargeError(max_bytes)
            if not message.get("more_body"):
                return body.getvalue()
            async with asyncio.timeout(deadline - time.monotonic()):
                message = await receive()
    raise InvalidError(f"The body did not arrive whole within {DEADLINE_SECONDS} seconds.", hint="Send it again.")


async def _decompress(packed: bytes, encoding: bytes, max_bytes: int, borrow: Callable[[int], None]) -> bytes:
    """A small body is done at once. The rest of a large one goes through a thread, so that the loop stays free."""
    body, parts = io.BytesIO(), _decompressed_parts(packed, encoding)

    def unpack_some(budget: int) -> tuple[int, bool]:
        """How many bytes it has added, and whether there may be more."""
        start = body.tell()
        for part in giving_way(parts):
            if body.tell() + len(part) > max_bytes:
                raise BodyTooLargeError(max_bytes)
            if (budget := budget - _STEP_BYTES - body.write(part)) < 0:
                break
        return body.tell() - start, budget < 0

    added, has_more = unpack_some(_BYTES_ON_THE_LOOP)
    borrow(added)
    while has_more:
        added, has_more = await asyncio.to_thread(unpack_some, _BYTES_AT_A_TIME)
        borrow(added)
    return body.getvalue()


def _decompressed_parts(packed: bytes, encoding: bytes) -> Iterator[bytes]:
    # Not the gzip module, which spends seconds on megabytes of padding, file name or empty members.
    position = 0
    with suppress(zlib.error, zstandard.ZstdError):
        for _ in range(MAX_MEMBERS):
            member = _DECOMPRESSORS[encoding]()
            while not member.eof and (step := packed[position : position + _STEP_BYTES]):
                yield member.decompress(step)
                position += len(step) - len(member.unused_data)
            if member.eof and position == len(packed):
                return
    message = f"The body is not whole {encoding.decode()}, of at most {MAX_MEMBERS} members."
    raise InvalidError(message, field="Content-Encoding", hint="Compress it in one piece, and send it again.")
