"""How the server calls out for a tenant: which hosts it dials, through which proxy, trusting which certificates."""

import os
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_address, ip_network
from pathlib import Path

import certifi

from factbus.access.addresses import AddressGuard, Network, OutboundUrl, UnresolvedError, ascii_host

_DOMAIN = re.compile(r"([a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")


@dataclass(frozen=True)
class ProxyBypass:
    """The hosts that are called directly. A domain includes its subdomains, and a network matches no name."""

    domains: tuple[str, ...] = ()
    networks: tuple[Network, ...] = ()

    @classmethod
    def parse(cls, entries: Iterable[str]) -> "ProxyBypass":
        """Raises ValueError for an entry that is no domain, address or network."""
        domains, networks = [], []
        for entry in entries:
            with suppress(ValueError):
                networks.append(ip_network(entry.strip("[]"), strict=False))
                continue
            if not _DOMAIN.fullmatch(domain := ascii_host(entry.removeprefix("*.").strip("."))):
                raise ValueError(f"{entry} is not a domain, an address or a network")
            domains.append(domain)
        return cls(tuple(domains), tuple(networks))

    def covers(self, target: OutboundUrl) -> bool:
        if target.is_address:
            return any(ip_address(target.host) in network for network in self.networks)
        return any(f".{target.host.rstrip('.')}".endswith(f".{domain}") for domain in self.domains)


@dataclass(frozen=True)
class Egress:
    guard: AddressGuard
    ca_file: Path | None = None
    proxy: str | None = None
    bypass: ProxyBypass = field(default_factory=ProxyBypass)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Trusts the system's roots or `SSL_CERT_FILE`, and those in `SSL_CERT_DIR` and `ca_file` as well."""
        roots = ssl.get_default_verify_paths().cafile or certifi.where()
        context = ssl.create_default_context(cafile=roots, capath=os.environ.get("SSL_CERT_DIR") or None)
        if self.ca_file:
            context.load_verify_locations(self.ca_file)
        return context

    def is_proxied(self, target: OutboundUrl) -> bool:
        return bool(self.proxy) and not self.bypass.covers(target)

    async def hosts_to_dial(self, target: OutboundUrl) -> list[str]:
        """The target's permitted addresses, to be tried in turn, or its host for the proxy to dial.

        Raises `AddressRefusedError` or `UnresolvedError` rather than return none.
        """
        try:
            addresses = await self.guard.resolve(target)
        except UnresolvedError:
            if self.is_proxied(target) and target.tls:  # the proxy may be the only one that can resolve it
                return [target.host]
            raise
        return [target.host] if self.is_proxied(target) else addresses
