"""One HTTP connection, with the limits that uvicorn leaves to a proxy in front of it."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**16


class LimitedHttpProtocol(HttpToolsProtocol):
    """Without these limits, callers who have no token could keep every socket, or fill memory with one header."""

    _head_bytes: int | None = None  # None unless a request's line and headers are arriving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_silent()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes and self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's headers are over {MAX_HEAD_BYTES:,} bytes.")
        elif not self.cycle or self.cycle.response_complete or self.cycle.more_body:
            self._close_if_silent()

    def _close_if_silent(self) -> None:
        """Uvicorn starts this timer only after an answer, and stops it at the next byte."""
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)
