"""Tokens and tenants on the server."""

from factbus.access.tokens import Revoker
from factbus.features.tokens import pages, service, tenants
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.provide(Revoker(services.store, services.on_revoke))
    services.is_new = await tenants.create_first_tenant(services)
    await services.ledger.load_sizes()


FEATURE = Feature(services=[service, tenants], pages=[pages.pages], start=start)
