"""What the server adds to a cost sample on every edge: the token's user and labels, and the tenant's price."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.events.masking import scrub
from factbus.events.record import Draft
from factbus.features.prices.rules import PriceList
from factbus.features.prices.service import PriceCache
from factbus.features.telemetry.calls.corrections import COST, decode_sample, undoes_spend, with_payload
from factbus.server.services import Services

# These tokens are given to programs, and report for their user alone. A person's token may report for others.
_REPORTING_ROLES = ("producer", "agent")


async def prepare_charging(services: Services, principal: Principal) -> Callable[[Draft], Draft]:
    return partial(_charged, principal, await services[PriceCache].get(principal.tenant))


def _charged(principal: Principal, prices: PriceList, draft: Draft) -> Draft:
    if draft.type != COST:
        return draft
    sample = sent = decode_sample(draft.payload)
    if sample.reverses:
        return draft
    if principal.labels:
        sample = replace(sample, labels={**(sample.labels or {}), **principal.labels})
    if principal.user and (principal.role in _REPORTING_ROLES or (draft.context.execution_id and not sample.actor)):
        sample = replace(sample, actor=scrub(principal.user))
    if not undoes_spend(sample):
        sample = prices.apply(sample)
    return draft if sample is sent else with_payload(draft, sample)
