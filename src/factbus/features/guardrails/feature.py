"""Has the guardrails read each tenant's log."""

from functools import partial

from factbus.features.guardrails.inspector import inspect_again, inspect_log
from factbus.ledger.scrubbing import Scrubber
from factbus.ledger.tenants import tenant_names
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.tasks.add("guardrails", partial(inspect_log, services.ledger), tenant_names)
    services[Scrubber].on_repair.append(inspect_again)


FEATURE = Feature(start=start)
