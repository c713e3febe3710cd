"""Agents on the server."""

from functools import partial

from factbus.features.agents import listing, pages, suspensions
from factbus.features.agents.bypasses import notice_bypasses
from factbus.features.agents.gate_checks import GateChecks
from factbus.features.agents.reported_calls import keep_forgetting_marks
from factbus.ledger.tenants import tenant_names
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    checks = services.provide(GateChecks(services.store))
    services.exits.push_async_callback(checks.save)
    await services.run_in_background(checks.keep_saving)
    services.ledger.steps.append(notice_bypasses)
    services.tasks.add("call-marks", partial(keep_forgetting_marks, services.ledger), tenant_names)


FEATURE = Feature(
    services=[listing, suspensions], pages=[pages.pages], erasers=[suspensions.erase_from_suspensions], start=start
)
