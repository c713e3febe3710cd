"""The HTTP client for both protocols. It checks addresses, bounds answers, and never redirects or retries."""

import ssl
from collections.abc import AsyncIterator

import httpx2

from factbus.access.addresses import OutboundUrl, UnresolvedError, parse_url
from factbus.access.egress import Egress
from factbus.errors import InvalidError
from factbus.features.peers.calls import CallProgress
from factbus.features.peers.specs import PeerAddress

MAX_ANSWER_BYTES = 4 * 2**20
CONNECT_SECONDS = 10

_NEVER_CONNECTED = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError
# Statuses that come before any work is done. A 5xx may be a gateway's, given while the peer carries on.
_REFUSALS = dict.fromkeys((400, 404, 405, 406, 413, 415, 422, 429), "refused") | dict.fromkeys(
    (401, 403), "unauthorized"
)


def guarded_client(
    egress: Egress, tls: ssl.SSLContext, address: PeerAddress, progress: CallProgress
) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        transport=_GuardedTransport(egress, tls, address, progress),
        headers={"User-Agent": "factbus", "Accept-Encoding": "identity"},
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        trust_env=False,
    )


class _GuardedTransport(httpx2.AsyncBaseTransport):
    """The packages wrap, swallow or reword what a transport raises, so each fault is also noted in `Progress`."""

    def __init__(self, egress: Egress, tls: ssl.SSLContext, address: PeerAddress, progress: CallProgress) -> None:
        self._egress = egress
        self._address = address
        self._progress = progress
        proxy = None
        if egress.proxy:
            proxy = httpx2.Proxy(egress.proxy, ssl_context=tls if egress.proxy.startswith("https:") else None)
        # A connection that is used again may have been closed meanwhile, which would look like a lost reply.
        fresh = httpx2.Limits(max_keepalive_connections=0)
        self._direct = httpx2.AsyncHTTPTransport(verify=tls, trust_env=False, limits=fresh)
        self._proxied = httpx2.AsyncHTTPTransport(verify=tls, trust_env=False, limits=fresh, proxy=proxy)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        carries_work = self._progress.is_work_next and request.method == "POST"
        if carries_work:
            self._progress.is_work_next = False
        target, hosts = await self._permitted(request)
        http = self._proxied if self._egress.is_proxied(target) else self._direct
        for host in hosts:
            self._progress.may_have_sent |= carries_work
            try:
                response = await http.handle_async_request(self._pinned(request, target, host))
            except _NEVER_CONNECTED:
                self._progress.may_have_sent &= not carries_work
            except httpx2.TransportError:
                raise _noted(self._progress, "reply_lost") from None
            else:
                return await self._checked(response, carries_work=carries_work)
        raise _noted(self._progress, "unreachable")

    async def aclose(self) -> None:
        await self._direct.aclose()
        await self._proxied.aclose()

    async def _permitted(self, request: httpx2.Request) -> tuple[OutboundUrl, list[str]]:
        """Where the request may be dialled. Its URL may be an agent card's, and so the peer's own choice."""
        try:
            target = parse_url(str(request.url))
            hosts = await self._egress.hosts_to_dial(target)
        except UnresolvedError:
            raise _noted(self._progress, "unreachable") from None
        except InvalidError:
            raise _noted(self._progress, "address_refused") from None
        if self._address.headers and target.origin != parse_url(self._address.url).origin:
            raise _noted(self._progress, "card_names_another_origin")
        return target, hosts

    def _pinned(self, request: httpx2.Request, target: OutboundUrl, host: str) -> httpx2.Request:
        """Dial the address that the guard saw. The name still decides the Host header and the certificate."""
        headers = request.headers.copy()
        headers.update(self._address.headers)
        return httpx2.Request(
            request.method,
            request.url.copy_with(host=host),
            headers=headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": target.host},
        )

    async def _checked(self, response: httpx2.Response, *, carries_work: bool) -> httpx2.Response:
        refusal = _REFUSALS.get(response.status_code)
        if carries_work:
            self._progress.refusal = refusal
        elif refusal == "unauthorized":
            self._progress.faults.append(refusal)
        elif response.status_code == 404 and not self._progress.may_have_sent:
            self._progress.faults.append("wrong_url")
        is_compressed = response.headers.get("Content-Encoding", "identity") != "identity"  # and so of any size
        if is_compressed or response.is_redirect:
            await response.aclose()
            raise _noted(self._progress, "redirected" if response.is_redirect else "bad_answer")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _BoundedBody(response.stream, self._progress)
        return response


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, progress: CallProgress) -> None:
        self._body = body
        self._progress = progress

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        try:
            async for chunk in self._body:
                if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                    break
                yield chunk
        except httpx2.TransportError:
            raise _noted(self._progress, "reply_lost") from None
        if size > MAX_ANSWER_BYTES:
            raise _noted(self._progress, "answer_too_large")

    async def aclose(self) -> None:
        await self._body.aclose()


def _noted(progress: CallProgress, code: str) -> httpx2.TransportError:
    progress.faults.append(code)
    return httpx2.TransportError(code)
