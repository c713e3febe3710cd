"""Calls in both directions between the main process and one worker, as pickles on a private socket pair.

- A call names a module-level coroutine function. The other side runs it with its own context as the first argument.
- A call is made for the tenant that its caller is working for.
- Cancelling a call cancels the function, and waits for it to end.
- A `FactbusError` reaches the caller. Any other is logged where it happened, and arrives as `CallFailedError`.
- When the other side has gone, calls fail with `WorkerLostError`, but only once the calls that it made have ended.
"""

import asyncio
import copyreg
import itertools
import pickle
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import Any, TypeVar

import structlog

from factbus.errors import FactbusError, UnavailableError
from factbus.events.record import Record, decode_header
from factbus.store.sharing import current_tenant

T = TypeVar("T")

BUFFER_BYTES = 2**22

_FRAME = struct.Struct("!BQI")  # kind, call id, size of the pickle

log = structlog.get_logger()


class WorkerLostError(UnavailableError):
    code = "worker_lost"


class CallFailedError(Exception):
    pass


class _Kind(IntEnum):
    CALL = 0
    CANCEL = 1
    RESULT = 2
    ERROR = 3


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._ids = itertools.count(1)
        self._answers: dict[int, asyncio.Future[tuple[int, bytes]]] = {}
        self._running: dict[int, asyncio.Task[None]] = {}
        self._is_refusing = False
        self._has_ended = False

    async def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        if self._has_ended:
            raise _lost()
        id = self._send_call(function, arguments)
        answer = self._answers[id] = asyncio.get_running_loop().create_future()
        try:
            kind, data = await asyncio.shield(answer)
        except asyncio.CancelledError:
            self._send(_Kind.CANCEL, id, b"")
            await asyncio.shield(answer)
            raise
        if kind == _Kind.ERROR:
            raise pickle.loads(data)
        result: T = pickle.loads(data)
        return result

    def notify(self, function: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Make a call without waiting for its answer."""
        self._send_call(function, arguments)

    async def serve(self, context: object) -> None:
        """Run the other side's calls and pass on its answers, until it has gone."""
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    kind, id, size = _FRAME.unpack(await self._reader.readexactly(_FRAME.size))
                    self._receive(context, kind, id, await self._reader.readexactly(size))
        finally:
            self._writer.close()

    async def refuse_calls(self) -> None:
        """Cancel the other side's calls, wait for them to end, and take no more."""
        self._is_refusing = True
        for id in self._running:
            self._cancel(id)
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def end(self) -> None:
        """Call once `serve` has ended."""
        try:
            await self.refuse_calls()
        finally:
            self._has_ended = True
            while self._answers:
                self._answers.popitem()[1].set_result((_Kind.ERROR, _dumps(_lost())))

    def _receive(self, context: object, kind: int, id: int, data: bytes) -> None:
        if kind == _Kind.CALL:
            self._running[id] = asyncio.create_task(self._run(context, id, data))
            self._running[id].add_done_callback(partial(self._forget, id))
            if self._is_refusing:
                self._cancel(id)
        elif kind == _Kind.CANCEL:
            self._cancel(id)
        elif answer := self._answers.pop(id, None):
            answer.set_result((kind, data))

    async def _run(self, context: object, id: int, data: bytes) -> None:
        try:
            tenant, function, arguments = pickle.loads(data)
            del data  # or a long call would hold it
            current_tenant.set(tenant)
            self._send(_Kind.RESULT, id, _dumps(await function(context, *arguments)))
        except FactbusError as error:
            self._send(_Kind.ERROR, id, _dumps(error))
        except Exception as error:
            log.exception("call_between_processes_failed")
            self._send(_Kind.ERROR, id, _dumps(CallFailedError(type(error).__name__)))

    def _cancel(self, id: int) -> None:
        if (task := self._running.get(id)) and not task.cancelling():  # a second would interrupt its clean-up
            task.cancel()

    def _forget(self, id: int, task: asyncio.Task[None]) -> None:
        del self._running[id]
        if task.cancelled():
            self._send(_Kind.ERROR, id, _dumps(_lost()))

    def _send_call(self, function: Callable[..., Awaitable[object]], arguments: tuple[Any, ...]) -> int:
        self._send(_Kind.CALL, id := next(self._ids), _dumps((current_tenant.get(), function, arguments)))
        return id

    def _send(self, kind: _Kind, id: int, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.writelines((_FRAME.pack(kind, id, len(data)), data))


def _lost() -> WorkerLostError:
    return WorkerLostError("A worker process has ended.")


def _dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _record(header: bytes, salt: bytes | None, payload: bytes | None, extensions: bytes | None) -> Record:
    return Record(decode_header(header), header, salt, payload, extensions)


def _reduce_record(record: Record) -> tuple[Any, ...]:
    """Decoding a header again costs far less than pickling it."""
    return _record, (record.header_bytes, record.salt, record.payload, record.extensions)


copyreg.pickle(Record, _reduce_record)
