"""Wires approvals: their policies, their deadlines and their erasure."""

from factbus.features.approvals import pages
from factbus.features.approvals.erasure import erase_from_approvals
from factbus.features.approvals.outcomes import ESCALATE, EXPIRE, escalate, expire
from factbus.features.approvals.rules import check_spec
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.policy_validators["approval"] = check_spec
    services.timers.handlers |= {EXPIRE: expire, ESCALATE: escalate}
    services.erasers.append(erase_from_approvals)


FEATURE = Feature(pages=[pages.pages], start=start)
