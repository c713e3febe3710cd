"""Single sign-on on the server."""

import structlog

from factbus.access.group_roles import GroupRoles
from factbus.access.tokens import Revoker
from factbus.features.sso import logins, pages
from factbus.features.sso.people import People, erase_from_people
from factbus.features.sso.rechecks import Rechecker
from factbus.ledger.tenants import tenant_names
from factbus.server.feature import Feature
from factbus.server.services import Services

log = structlog.get_logger()


async def start(services: Services) -> None:
    """The provider is not called here, so that a server starts while it is down."""
    settings = services.settings
    if not settings.oidc_issuer:
        return
    from factbus.features.sso.provider import Provider  # here, so that other servers do not load Authlib

    provider = Provider(settings, settings.egress(services.guard), services.clock)
    people = People(services.ledger, services[Revoker], GroupRoles(settings.oidc_role), provider.issuer)
    services.provide(logins.SingleSignOn(provider, people))
    services.tasks.add("sso", Rechecker(services, provider, people).run)
    log.info("sso_enabled", issuer=provider.issuer, redirect_uri=services.public_url + pages.CALLBACK)
    for missing in sorted(set(people.roles.tenants).difference(await services.store.read(tenant_names))):
        log.warning("sso_tenant_missing", tenant=missing)


FEATURE = Feature(services=[logins], pages=[pages.pages], erasers=[erase_from_people], start=start)
