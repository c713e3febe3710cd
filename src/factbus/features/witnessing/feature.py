"""Gathering cosignatures on the server."""

import structlog

from factbus.features.witnessing import service
from factbus.features.witnessing.gathering import Gatherer
from factbus.ledger.tenants import tenant_names
from factbus.server.feature import Feature
from factbus.server.services import Services

log = structlog.get_logger()


async def start(services: Services) -> None:
    if not (witnesses := services.settings.witnesses):
        return
    services.tasks.add("witnesses", lambda task: Gatherer(services, task).run())
    named = {tenant for witness in witnesses for tenant in witness.tenants}
    for missing in sorted(named.difference(await services.store.read(tenant_names))):
        log.warning("witness_tenant_missing", tenant=missing)


FEATURE = Feature(services=[service], start=start)
