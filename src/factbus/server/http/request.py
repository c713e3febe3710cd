"""What a route is handed: the request, with its server and its caller."""

from typing import Any

import litestar

from factbus.access.principal import Principal
from factbus.server.services import Services


class Request(litestar.Request[Any, Any, Any]):
    @property
    def services(self) -> Services:
        services: Services = self.scope["state"]["services"]
        return services

    @property
    def principal(self) -> Principal:
        principal: Principal = self.scope["state"]["principal"]
        return principal

    def raw_header(self, name: bytes, default: bytes = b"") -> bytes:
        """One header, by its name in lower case, without the cost of decoding them all."""
        return dict(self.scope["headers"]).get(name, default)
