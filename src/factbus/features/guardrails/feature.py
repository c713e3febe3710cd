"""Has the guardrails read each tenant's log."""

from factbus.features.guardrails.inspector import Inspector, inspect_again
from factbus.ledger.scrubbing import Scrubber
from factbus.ledger.tenants import tenant_names
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.tasks.add("guardrails", Inspector(services.ledger).follow, tenant_names)
    services[Scrubber].on_repair.append(inspect_again)


FEATURE = Feature(start=start)
