"""The HTTP under both protocols' packages: guarded, bounded, and never redirected or repeated."""

import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx2

from factbus.access.addresses import AddressGuard, Target, UnresolvedError, parse_url
from factbus.errors import InvalidError
from factbus.features.peers.calls import Progress
from factbus.features.peers.specs import Address

MAX_ANSWER_BYTES = 4 * 2**20
CONNECT_SECONDS = 10

_NEVER_CONNECTED = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError
# Statuses that come before any work is done. A 5xx may be a gateway's, given while the peer carries on.
_REFUSALS = dict.fromkeys((400, 404, 405, 406, 413, 415, 422, 429), "refused") | dict.fromkeys(
    (401, 403), "unauthorized"
)


@dataclass(frozen=True, slots=True)
class Network:
    guard: AddressGuard
    tls: ssl.SSLContext
    proxy: str | None

    def client(self, address: Address, progress: Progress) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            transport=_Line(self, address, progress),
            headers={"User-Agent": "factbus", "Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            trust_env=False,
        )


class _Line(httpx2.AsyncBaseTransport):
    """The packages wrap, swallow or reword what a transport raises, so each fault is also noted in `Progress`."""

    def __init__(self, network: Network, address: Address, progress: Progress) -> None:
        self._network = network
        self._address = address
        self._progress = progress
        proxy = None
        if network.proxy:
            proxy = httpx2.Proxy(network.proxy, ssl_context=network.tls if network.proxy.startswith("https:") else None)
        # A connection that is used again may have been closed meanwhile, which would look like a lost reply.
        fresh = httpx2.Limits(max_keepalive_connections=0)
        self._http = httpx2.AsyncHTTPTransport(verify=network.tls, trust_env=False, limits=fresh, proxy=proxy)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        carries_work = self._progress.armed and request.method == "POST"
        if carries_work:
            self._progress.armed = False
        target, hosts = await self._permitted(request)
        for host in hosts:
            self._progress.departed |= carries_work
            try:
                response = await self._http.handle_async_request(self._pinned(request, target, host))
            except _NEVER_CONNECTED:
                self._progress.departed &= not carries_work
            except httpx2.TransportError:
                raise self._fault("reply_lost") from None
            else:
                return await self._vetted(response, carries_work=carries_work)
        raise self._fault("unreachable")

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _permitted(self, request: httpx2.Request) -> tuple[Target, list[str]]:
        """Where the request may be dialled. Its URL may be an agent card's, and so the peer's own choice."""
        try:
            target = parse_url(str(request.url))
            hosts = await self._network.guard.resolve(target)
        except UnresolvedError:
            if not (self._network.proxy and target.tls):  # the proxy may be the only one that can resolve it
                raise self._fault("unreachable") from None
        except InvalidError:
            raise self._fault("address_refused") from None
        if self._address.headers and target.origin != parse_url(self._address.url).origin:
            raise self._fault("card_names_another_origin")
        return target, [target.host] if self._network.proxy else hosts

    def _pinned(self, request: httpx2.Request, target: Target, host: str) -> httpx2.Request:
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

    async def _vetted(self, response: httpx2.Response, *, carries_work: bool) -> httpx2.Response:
        refusal = _REFUSALS.get(response.status_code)
        if carries_work:
            self._progress.refusal = refusal
        elif refusal == "unauthorized":
            self._progress.faults.append(refusal)
        elif response.status_code == 404 and not self._progress.departed:
            self._progress.faults.append("wrong_url")
        is_packed = response.headers.get("Content-Encoding", "identity") != "identity"  # and so of any size
        if is_packed or response.is_redirect:
            await response.aclose()
            raise self._fault("redirected" if response.is_redirect else "bad_answer")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream, self._progress)
        return response

    def _fault(self, code: str) -> httpx2.TransportError:
        return _noted(self._progress, code)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, progress: Progress) -> None:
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


def _noted(progress: Progress, code: str) -> httpx2.TransportError:
    progress.faults.append(code)
    return httpx2.TransportError(code)
