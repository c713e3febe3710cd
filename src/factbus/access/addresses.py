"""The outbound address guard: which URLs and addresses the server may call on a tenant's behalf."""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from urllib.parse import quote, urlsplit

import idna

from factbus.errors import InvalidError

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
Resolver = Callable[[str], Awaitable[list[str]]]

MAX_URL_LENGTH = 2048
LOOKUP_SECONDS = 5

_HOST_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# What `is_global` lets through in at least one Python that we run on.
_SPECIAL: tuple[Network, ...] = (
    IPv4Network("168.63.129.16/32"),  # Azure's host agent
    IPv4Network("192.0.0.0/24"),  # protocol assignments
    IPv4Network("192.88.99.0/24"),  # 6to4 relays
    IPv4Network("224.0.0.0/4"),  # multicast
    IPv6Network("2001::/23"),  # protocol assignments, Teredo among them
    IPv6Network("2002::/16"),  # 6to4, which can wrap any IPv4 address
    IPv6Network("3fff::/20"),  # documentation
)
# Threads of their own, so that a name server that hangs cannot use up those that database reads need.
_lookups = ThreadPoolExecutor(32, thread_name_prefix="dns")


class AddressRefusedError(InvalidError):
    code = "address_refused"
    hint = "Use a public HTTPS address, or start the server with --allow-endpoint CIDR."


class UnresolvedError(InvalidError):
    code = "unresolved"
    hint = "Check the spelling of the host name."


@dataclass(frozen=True)
class OutboundUrl:
    """A URL taken apart. Call `url`, never the text it came from: another parser might find another host there."""

    tls: bool
    host: str
    port: int
    path: str

    @property
    def origin(self) -> str:
        scheme, usual_port = ("https", 443) if self.tls else ("http", 80)
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{scheme}://{host}" if self.port == usual_port else f"{scheme}://{host}:{self.port}"

    @property
    def url(self) -> str:
        return self.origin + self.path

    @property
    def is_address(self) -> bool:
        return _literal(self.host) is not None


def parse_url(url: str, *, field: str = "endpoint") -> OutboundUrl:
    def invalid(problem: str, hint: str = "Write it like https://hooks.example.com/factbus.") -> InvalidError:
        return InvalidError(f"{field} {problem}.", field=field, hint=hint)

    url = url.strip()
    if len(url) > MAX_URL_LENGTH:
        raise invalid(f"is longer than {MAX_URL_LENGTH} characters")
    if not url.isprintable() or " " in url or "\\" in url:
        raise invalid("holds a space, a backslash or a control character", "Percent-encode it.")
    try:
        parts = urlsplit(url)
        port = parts.port
        host = (parts.hostname or "") if parts.netloc.isascii() else ascii_host(parts.netloc.partition(":")[0])
    except ValueError:
        raise invalid("has a malformed host or port") from None
    if parts.scheme not in ("http", "https"):
        raise invalid("is not an http or https URL")
    if "@" in parts.netloc:
        raise invalid("holds a user name or password", "Give credentials in their own field, not in the URL.")
    address = _literal(host)
    if port == 0 or "%" in host or (address is None and not _HOST_NAME.fullmatch(host)):
        raise invalid("has a malformed host or port")
    tls = parts.scheme == "https"
    path = quote(parts.path + (f"?{parts.query}" if parts.query else ""), safe="%/?:@!$&'()*+,;=[]")
    return OutboundUrl(tls, host if address is None else str(address), port or (443 if tls else 80), path)


def ascii_host(name: str) -> str:
    """The name as DNS knows it, or ValueError. By IDNA 2008: Python's own codec turns faß.de into another's fass.de."""
    return name.lower() if name.isascii() else idna.encode(name, uts46=True).decode()


def is_public(address: Address) -> bool:
    """Whether this is an ordinary host on the internet, however its address is wrapped."""
    address = _unmapped(address)
    if address in _NAT64:
        address = IPv4Address(address.packed[-4:])
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not any(address in network for network in _SPECIAL)


async def resolve_by_system(host: str) -> list[str]:
    found = await asyncio.wrap_future(_lookups.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM))
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class AddressGuard:
    """Permits public addresses over TLS, and the operator's networks with or without it.

    A name can answer differently each time it is asked, so a caller must dial an address that `resolve` returned.
    """

    def __init__(self, allowed: Iterable[Network] = (), resolver: Resolver = resolve_by_system) -> None:
        self.allowed = tuple(allowed)
        self.resolver = resolver

    def permits(self, address: str, *, tls: bool) -> bool:
        parsed = _unmapped(ip_address(address))
        return any(parsed in network for network in self.allowed) or (tls and is_public(parsed))

    async def resolve(self, target: OutboundUrl, *, field: str = "endpoint") -> list[str]:
        """The target's addresses that may be dialled: at least one, or an error."""
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                found = [target.host] if target.is_address else await self.resolver(target.host)
        except OSError:
            found = []
        if not found:
            raise UnresolvedError(f"{target.host} does not resolve to an address.", field=field)
        if permitted := [address for address in found if self.permits(address, tls=target.tls)]:
            return permitted
        if self.permits(found[0], tls=True):
            raise AddressRefusedError(f"{target.host} is public, so it must be called over HTTPS.", field=field)
        raise AddressRefusedError(f"{target.host} is not a public address, nor an allowed one.", field=field)

    async def check(self, url: str, *, field: str = "endpoint") -> OutboundUrl:
        """Judge a URL that is about to be saved. An HTTPS name that does not resolve yet is left to each call."""
        target = parse_url(url, field=field)
        try:
            await self.resolve(target, field=field)
        except UnresolvedError:
            if not target.tls:
                raise AddressRefusedError("Plain HTTP is only for addresses that are allowed.", field=field) from None
        return target


def _literal(host: str) -> Address | None:
    """The address that a host spells out, in any form that a resolver would take (`127.2`, `0x7f000002`)."""
    try:
        return IPv6Address(host) if ":" in host else IPv4Address(socket.inet_aton(host))
    except (ValueError, OSError):
        return None


def _unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
