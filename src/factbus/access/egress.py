"""How the server calls out for a tenant: which hosts it dials, through which proxy, trusting which certificates."""

import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import certifi

from factbus.access.addresses import AddressGuard, OutboundUrl, UnresolvedError


@dataclass(frozen=True)
class Egress:
    guard: AddressGuard
    ca_file: Path | None = None
    proxy: str | None = None

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Trusts the system's roots, and those in `ca_file` as well."""
        context = ssl.create_default_context(cafile=ssl.get_default_verify_paths().cafile or certifi.where())
        if self.ca_file:
            context.load_verify_locations(self.ca_file)
        return context

    async def hosts_to_dial(self, target: OutboundUrl) -> list[str]:
        """The target's permitted addresses, to be tried in turn, or its host for the proxy to dial.

        Raises `AddressRefusedError` or `UnresolvedError` rather than return none.
        """
        try:
            addresses = await self.guard.resolve(target)
        except UnresolvedError:
            if self.proxy and target.tls:  # the proxy may be the only one that can resolve it
                return [target.host]
            raise
        return [target.host] if self.proxy else addresses
