"""Has the guardrails read each tenant's log."""

from factbus.guardrails.inspector import Inspector, inspect_again
from factbus.ledger.scrubbing import Scrubber
from factbus.ledger.tenants import tenant_names
from factbus.server.hub import Hub


async def install(hub: Hub) -> None:
    hub.duties.add("guardrails", Inspector(hub.ledger).follow, tenant_names)
    hub[Scrubber].on_repair.append(inspect_again)
