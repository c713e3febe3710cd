"""An MCP server at a URL, reached by streamable HTTP.

- A message is posted once. A stream that breaks is resumed with a GET, which runs nothing again.
- A request that failed to connect, or got a status below 500, did not run. After any other loss, it may have.
- When the server forgets the session, the request fails and a new session is opened for the next.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx

from factbus.features.mcp_gate.http_wire import VERSION_KEY, EventStreamParser, routing_headers
from factbus.features.mcp_gate.messages import (
    CANCELLED,
    RpcId,
    RpcMessage,
    as_id,
    as_object,
    on_one_line,
    read_leniently,
)
from factbus.features.mcp_gate.upstream import LostAnswer, UpstreamListener

CONNECT_SECONDS = 10
NOTIFY_SECONDS = 10
LEAVE_SECONDS = 1
SHORTEST_PAUSE_SECONDS = 0.1
RESUME_TRIES = 3

_SESSION = "Mcp-Session-Id"
_VERSION = "MCP-Protocol-Version"
_INITIALIZED = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'
_BROKEN = LostAnswer("connection_lost", "The connection to the MCP server ended before its answer.", may_have_run=True)

log = logging.getLogger("factbus")


class HttpUpstream:
    def __init__(self, url: httpx.URL, headers: Mapping[str, str]) -> None:
        self._url = url
        self._http = httpx.AsyncClient(
            headers={"Accept": "application/json, text/event-stream", "Content-Type": "application/json", **headers},
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            # Servers close an idle connection after five seconds, and a call sent just then would be lost.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            trust_env=url.host not in {"127.0.0.1", "::1", "localhost"},
        )
        self._session: dict[str, str] = {}
        self._handshake: RpcMessage | None = None
        self._input_schemas: dict[str, Any] = {}
        self._posts: set[asyncio.Task[None]] = set()
        self._sessionless_posts: dict[RpcId | None, asyncio.Task[None]] = {}
        self._listening: asyncio.Task[None] | None = None
        self._renewing = asyncio.Lock()

    async def start(self, listener: UpstreamListener) -> None:
        self._listener = listener

    async def send(self, raw: bytes, messages: list[RpcMessage]) -> None:
        first = messages[0]
        if first.method == CANCELLED and not self._session:
            # Without a session, closing a request's stream is what cancels it.
            if cancelled := self._sessionless_posts.get(as_id(first.params.get("requestId"))):
                cancelled.cancel()
            return
        if first.method == "initialize":
            self._session, self._handshake = {}, first
        post = self._spawn(self._post(raw, messages))
        if first.is_request and VERSION_KEY in first.meta:
            self._sessionless_posts[first.id] = post
            post.add_done_callback(lambda _: self._sessionless_posts.pop(first.id, None))
        elif first.method == "initialize" or not first.is_request:
            await asyncio.wait([post], timeout=NOTIFY_SECONDS)  # What follows must not overtake these.
        if first.method == "notifications/initialized":
            self._listen()

    async def wait(self) -> int:
        """A server at a URL may always come back."""
        never: asyncio.Future[int] = asyncio.Future()
        return await never

    async def finish(self, seconds: float) -> None:
        if self._posts:
            await asyncio.wait(self._posts, timeout=seconds)

    async def close(self) -> None:
        for task in filter(None, (*self._posts, self._listening)):
            task.cancel()
        if _SESSION in self._session:
            with suppress(httpx.HTTPError):
                await self._http.delete(self._url, headers=self._session, timeout=LEAVE_SECONDS)
        await self._http.aclose()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._posts.add(task)
        task.add_done_callback(self._posts.discard)
        return task

    async def _post(self, raw: bytes, messages: list[RpcMessage]) -> None:
        unanswered = {message.id: message for message in messages if message.is_request}
        events, loss = EventStreamParser(), _BROKEN
        async with self._renewing:
            session = self._session
        try:
            async with self._open("POST", session | routing_headers(messages[0], self._input_schemas), raw) as response:
                if messages[0].method == "initialize":
                    self._session = _session_of(response)
                if response.is_success:
                    await self._read(response, events, unanswered)
                else:
                    loss = await self._read_refusal(response, session, unanswered)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            loss = LostAnswer("unreachable", f"The MCP server could not be reached: {error}.", may_have_run=False)
        except httpx.HTTPError:
            pass
        if events.last_id and unanswered:
            await self._follow(events, unanswered)
        for request in unanswered.values():
            self._listener.on_lost_answer(request, loss)

    @asynccontextmanager
    async def _open(
        self, method: str, headers: Mapping[str, Any], body: bytes | None = None
    ) -> AsyncIterator[httpx.Response]:
        """Follows one redirect within the server, such as from `/mcp` to `/mcp/`. Headers go to no other."""
        async with self._http.stream(method, self._url, headers=headers, content=body) as response:
            moved = response.next_request.url if response.next_request and response.status_code in {307, 308} else None
            if not moved or (moved.scheme, moved.netloc) != (self._url.scheme, self._url.netloc):
                yield response
                return
        self._url = moved
        async with self._http.stream(method, moved, headers=headers, content=body) as response:
            yield response

    async def _read(
        self, response: httpx.Response, events: EventStreamParser, unanswered: dict[RpcId | None, RpcMessage]
    ) -> None:
        if _is_event_stream(response):
            events.begin()
            is_resumed = response.request.method == "GET" and bool(unanswered)
            async for chunk in response.aiter_bytes():
                for data in events.feed(chunk):
                    self._deliver(data, unanswered)
                if is_resumed and not unanswered:
                    return
        elif (body := await response.aread()).lstrip().startswith((b"{", b"[")):
            self._deliver(on_one_line(body), unanswered)

    async def _read_refusal(
        self, response: httpx.Response, session: dict[str, str], unanswered: dict[RpcId | None, RpcMessage]
    ) -> LostAnswer:
        status, body = response.status_code, on_one_line(await response.aread())
        if status == 404 and _SESSION in session:
            await self._renew(session)
            return LostAnswer("session_ended", "The MCP server had ended its session. Try again.", may_have_run=False)
        if status < 500 and any(answer.id in unanswered for answer in read_leniently(body)):
            self._deliver(body, unanswered)
        text = f"The MCP server answered with HTTP status {status}."
        if status in {401, 403}:
            text += " Give the gate its credentials with --header."
        return LostAnswer(f"http_{status}", text, may_have_run=status >= 500)

    def _deliver(self, raw: bytes, unanswered: dict[RpcId | None, RpcMessage]) -> None:
        for answer in self._listener.from_server(raw):
            request = None if answer.method else unanswered.pop(answer.id, None)
            if request and request.method == "initialize" and (version := answer.result.get("protocolVersion")):
                self._session = self._session | {_VERSION: str(version)}
            if request and request.method == "tools/list" and isinstance(tools := answer.result.get("tools"), list):
                self._input_schemas |= {
                    str(tool.get("name")): tool.get("inputSchema") for tool in map(as_object, tools)
                }

    def _listen(self) -> None:
        """Open the stream on which the server sends what belongs to no request."""
        if self._listening:
            self._listening.cancel()
        self._listening = asyncio.create_task(self._follow(EventStreamParser(), {}))

    async def _follow(self, events: EventStreamParser, unanswered: dict[RpcId | None, RpcMessage]) -> None:
        """Read with GET until the requests are answered or, given none, for as long as the server offers a stream."""
        is_for_requests, failures = bool(unanswered), 0
        while failures < RESUME_TRIES:
            seen = events.last_id
            with suppress(httpx.HTTPError):
                async with self._open("GET", self._session | ({"Last-Event-ID": seen} if seen else {})) as response:
                    # 409: the server has yet to notice that the previous stream broke.
                    if not (_is_event_stream(response) or response.is_server_error or response.status_code == 409):
                        return
                    await self._read(response.raise_for_status(), events, unanswered)
            if is_for_requests and not unanswered:
                return
            failures = failures + 1 if is_for_requests and events.last_id == seen else 0
            await asyncio.sleep(max(events.retry_seconds, SHORTEST_PAUSE_SECONDS))

    async def _renew(self, ended: dict[str, str]) -> None:
        async with self._renewing:
            if self._session is not ended or not self._handshake:
                return
            try:
                opened = (await self._http.post(self._url, content=self._handshake.raw)).raise_for_status()
                session = {name: text for name, text in ended.items() if name != _SESSION} | _session_of(opened)
                await self._http.post(self._url, content=_INITIALIZED, headers=session)
            except httpx.HTTPError as error:
                log.warning("No new session could be opened with the MCP server: %s.", type(error).__name__)
                return
            self._session = session
            self._listen()


def _is_event_stream(response: httpx.Response) -> bool:
    return "text/event-stream" in response.headers.get("Content-Type", "")


def _session_of(response: httpx.Response) -> dict[str, str]:
    return {_SESSION: response.headers[_SESSION]} if _SESSION in response.headers else {}
