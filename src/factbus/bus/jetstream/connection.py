"""One connection to the broker, from its handshake until it is lost. It is never reused."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from nats.aio.client import Client
from nats.errors import ConnectionClosedError, Error, NoServersError
from nats.js.api import DiscardPolicy, StorageType, StreamInfo
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from factbus.bus.jetstream.target import NatsTarget
from factbus.bus.jetstream.wire import PREFIX, STREAM, Outgoing
from factbus.bus.protocol import StreamMark

BROKER_ERRORS = (Error, OSError)  # OSError includes timeouts and TLS failures
REQUEST_SECONDS = 2
KEEP_SECONDS = 24 * 3600
DEDUPLICATE_SECONDS = 120

_EXCEEDS_STREAM_LIMIT = 10054

T = TypeVar("T")


class _Client(Client):
    async def _process_op_err(self, e: Exception) -> None:
        # nats-py would write its buffer to the broken socket, fail, and never finish closing.
        self._pending_data_size = 0
        await super()._process_op_err(e)


class NatsConnection:
    def __init__(self) -> None:
        self.client = _Client()
        self.jetstream = self.client.jetstream(timeout=REQUEST_SECONDS)
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.stream: StreamMark | None = None
        self._last_error: Exception | None = None

    async def open(self, target: NatsTarget) -> None:
        # Passed to connect(), the context would also demand TLS of a nats:// server that offers none.
        self.client.options["tls"] = target.tls
        try:
            await self.client.connect(
                target.servers,
                name="factbus",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=REQUEST_SECONDS,
                error_cb=self._note_error,
                closed_cb=self._note_loss,
                **target.login,
            )
        except NoServersError as error:
            raise self._last_error or error from None

    async def close(self) -> None:
        await self._note_loss()
        with suppress(*BROKER_ERRORS):
            async with asyncio.timeout(0.5):  # a broker that has stopped reading would hold us for ever
                await self.client.close()

    async def unless_lost(self, work: Awaitable[T]) -> T:
        """Fail as soon as the connection does, rather than when each request times out."""
        task = asyncio.ensure_future(work)
        try:
            either: list[asyncio.Future[Any]] = [task, self.lost]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not task.done() or task.cancelled():
                raise ConnectionClosedError
            return task.result()
        finally:
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            while task.cancel():  # more than once, as nats-py can swallow a cancellation that meets a reply
                await asyncio.wait([task], timeout=0.1)

    async def ensure_stream(self) -> StreamInfo:
        """Make the stream if it is missing. One that exists keeps the settings that its operator gave it."""
        try:
            info = await self.jetstream.stream_info(STREAM)
        except NotFoundError:
            info = await self.jetstream.add_stream(
                name=STREAM,
                subjects=[f"{PREFIX}.>"],
                storage=StorageType.FILE,
                discard=DiscardPolicy.OLD,
                max_age=KEEP_SECONDS,
                duplicate_window=DEDUPLICATE_SECONDS,
            )
        created_micros = round(info.created.timestamp() * 1e6) if info.created else 0
        self.stream = StreamMark(
            created_micros, info.state.last_seq, timedelta(seconds=info.config.max_age or 0) or None
        )
        return info

    async def store(self, messages: list[Outgoing]) -> list[int | None]:
        """Each message's number in the stream, or None if it is too large. A repeat gets its first number."""
        try:
            return await asyncio.gather(*map(self._store_one, messages))
        except NoStreamResponseError:
            await self.ensure_stream()
            raise

    async def _store_one(self, message: Outgoing) -> int | None:
        # nats-py measures the body alone. The broker counts the headers too, and hangs up on the sender.
        if message.size > self.client.max_payload:
            return None
        try:
            return (await self.jetstream.publish(message.subject, message.body, headers=message.headers)).seq
        except APIError as error:
            if error.err_code == _EXCEEDS_STREAM_LIMIT:
                return None
            raise

    async def _note_error(self, error: Exception) -> None:
        self._last_error = error

    async def _note_loss(self) -> None:
        if not self.lost.done():
            self.lost.set_result(None)
