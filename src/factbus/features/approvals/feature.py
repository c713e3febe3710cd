"""Approvals on the server."""

from factbus.features.approvals import pages, rulebook, service
from factbus.features.approvals.api.checks import check_spec
from factbus.features.approvals.rows import ESCALATE, EXPIRE, erase_from_approvals, escalate, expire
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.policy_validators["approval"] = check_spec
    services.provide(rulebook.RulesByTenant())


FEATURE = Feature(
    services=[service, rulebook],
    pages=[pages.pages],
    timers={EXPIRE: expire, ESCALATE: escalate},
    erasers=[erase_from_approvals],
    start=start,
)
