"""Tokens and tenants on the server."""

from factbus.access.tokens import Revoker
from factbus.features.tokens import pages
from factbus.features.tokens.service import Tokens
from factbus.features.tokens.tenants import Tenants
from factbus.server.feature import Feature
from factbus.server.services import Services
from factbus.store.files import OWNER_TOKEN_FILE


async def start(services: Services) -> None:
    services._parts[Revoker] = services.provide(Tokens(services.ledger, services.on_revoke))
    tenants = services.provide(Tenants(services.ledger))
    services.is_new = await tenants.create_first(services.settings.folder / OWNER_TOKEN_FILE)
    await services.ledger.load_sizes()


FEATURE = Feature(pages=[pages.pages], start=start)
