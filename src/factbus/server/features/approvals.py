"""Wires approvals: their policies, their deadlines and their erasure."""

from factbus.approvals.erasure import erase_from_approvals
from factbus.approvals.outcomes import ESCALATE, EXPIRE, escalate, expire
from factbus.approvals.rules import check_spec
from factbus.commands.timers import Timers
from factbus.server.hub import Hub


async def install(hub: Hub) -> None:
    hub.policies.validators["approval"] = check_spec
    hub[Timers].handlers |= {EXPIRE: expire, ESCALATE: escalate}
    hub.erasers.append(erase_from_approvals)
