"""An HTTP/1.1 connection that reads a response's status, its `Retry-After` and the start of its body."""

import asyncio
import math
from collections.abc import Awaitable
from typing import cast

import httptools

MAX_ANSWER_BYTES = 64 * 1024
IDLE_SECONDS = 30


class ReceiverConnection(asyncio.Protocol):
    """A short body is read so that the connection can be used again. A long or slow one closes it."""

    transport: asyncio.Transport

    def __init__(self, open_connections: set["ReceiverConnection"]) -> None:
        self.is_open = True
        self.retry_after = self.body = b""
        self._open_connections = open_connections
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[int] | None = None
        self._status = self._bytes_read = 0
        self._is_tunnelling = False
        self._deadline = self._alarm_at = math.inf
        self._alarm: asyncio.TimerHandle | None = None

    def request(self, request: bytes, deadline: float) -> Awaitable[int]:
        """The status, even if the rest of the response fails. Without one, TimeoutError or ConnectionResetError."""
        self._answer = self._loop.create_future()
        self._status, self._bytes_read, self.retry_after, self.body = 0, 0, b"", b""
        self._is_tunnelling = request.startswith(b"CONNECT")
        self._close_at(deadline)
        if self.is_open:
            self.transport.write(request)
        else:
            self._finish(ConnectionResetError())
        return self._answer

    def close(self, reason: type[OSError] = ConnectionResetError) -> None:
        self.hand_over()
        self.transport.abort()
        self._finish(reason())

    def hand_over(self) -> None:
        """Stop managing the socket, as when TLS has taken it over."""
        self.is_open = False
        self._open_connections.discard(self)
        if self._alarm:
            self._alarm.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._open_connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def data_received(self, data: bytes) -> None:
        self._bytes_read += len(data)
        try:
            if self._answer is None or self._bytes_read - len(data) > MAX_ANSWER_BYTES:
                self.close()
            else:
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()

    def on_message_begin(self) -> None:
        if self._answer is None:  # a second answer to one request would be taken for the next request's
            self.close()

    def on_status(self, _reason: bytes) -> None:
        self._status = self._parser.get_status_code()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self.retry_after = value

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        if self._is_tunnelling and self._status >= 200:  # what follows is the receiver's, and no body of the proxy's
            self._finish(ConnectionResetError())

    def on_body(self, part: bytes) -> None:
        if self._answer and len(self.body) < MAX_ANSWER_BYTES:
            self.body += part

    def on_message_complete(self) -> None:
        if self._status < 200 or self._is_tunnelling:  # a tunnel stays open, whatever the proxy's headers say
            return
        if self._parser.should_keep_alive() and not self.transport.get_write_buffer_size():
            self._close_at(self._loop.time() + IDLE_SECONDS)
            self._finish(None)
        else:
            self.close()

    def _finish(self, failure: OSError | None) -> None:
        answer, self._answer = self._answer, None
        if answer and not answer.done():
            if failure and self._status < 200:
                answer.set_exception(failure)
            else:
                answer.set_result(self._status)

    def _close_at(self, deadline: float) -> None:
        """The alarm is only ever moved earlier, so most requests cost no timer."""
        self._deadline = deadline
        if deadline < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at, self._alarm = deadline, self._loop.call_at(deadline, self._on_alarm)

    def _on_alarm(self) -> None:
        is_due, self._alarm_at = self._deadline <= self._alarm_at, math.inf
        if is_due:
            self.close(TimeoutError)
        else:
            self._close_at(self._deadline)
