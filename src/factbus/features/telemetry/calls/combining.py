"""The one sample that counts a call, from all its reports.

Within one token's reports:
- The most believable report gives the token counts.
- A stated cost beats a price from a list, and the highest stated cost beats the others.

Between tokens, where one may be trying to hide what another reported:
- The highest token counts and the highest cost win. As an exception, a list price is only an estimate, and gives way
  to a stated cost of at least half as much for the same token counts, unless it is another person's or agent's.
- The leading token says when the call was made, to which model and for whom. The others only fill in what it left out.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from factbus.connectors.providers import UNKNOWN
from factbus.events.payloads import CostSample
from factbus.features.prices.rules import PriceList
from factbus.features.telemetry.calls.matching import TokenClaim, credibility
from factbus.features.telemetry.calls.reports import CallReport
from factbus.features.telemetry.calls.tables import ReportingToken

# These can name a person, so reports are stored without them, and they are read back from the log.
ATTRIBUTION = ("actor", "session_ref", "labels", "workspace_ref", "api_key_ref")
LEAST_SHARE_OF_LIST_PRICE = 0.5

_COST_FIELDS = ("cost_micro_usd", "unpriced", "price_source", "list_cost_micro_usd")


def leading_first(call: list[TokenClaim], tokens: Mapping[str, ReportingToken]) -> list[TokenClaim]:
    """The token that reported first leads, but an `agent` token follows those of other roles."""
    if len(call) == 1:
        return call
    return sorted(call, key=lambda it: (tokens[it.best.token].role == "agent", min(r.arrival for r in it.reports)))


def combined_usage(call: list[TokenClaim], prices: PriceList, tokens: Mapping[str, ReportingToken]) -> CostSample:
    """The call's token counts and cost. The leading claim comes first."""
    claims = [_priced(claim, prices) for claim in call]
    if len(claims) == 1:
        return claims[0].sample
    costliest = max(claims, key=lambda it: (it.sample.cost_micro_usd, sum(it.usage), not it.sample.unpriced))
    stated = max((it for it in claims if it.states_cost), key=lambda it: it.sample.cost_micro_usd, default=None)
    sample, lead = costliest.sample, claims[0].sample
    if stated and not sample.unpriced:
        detailed = max((it for it in claims if it.usage == costliest.usage), key=credibility)
        cost = stated.sample.cost_micro_usd if _is_discount(stated, costliest, tokens) else sample.cost_micro_usd
        # Marked as stated either way, or repricing could take it below what a token stated.
        sample = _at_stated_cost(detailed, cost)
    elif any(claims[0].usage):
        # Repricing goes by the kinds of token, so another token must not be able to call them all cached.
        sample = replace(lead, **{name: getattr(sample, name) for name in _COST_FIELDS})
    return replace(
        sample,
        input_tokens=max(it.sample.input_tokens for it in claims),
        output_tokens=max(it.sample.output_tokens for it in claims),
        unpriced=(not sample.cost_micro_usd and any(it.sample.unpriced and any(it.usage) for it in claims))
        or sample.unpriced,
        occurred_at=lead.occurred_at,
        provider_ref=sample.provider_ref if lead.provider_ref == UNKNOWN else lead.provider_ref,
        model_ref=sample.model_ref if lead.model_ref == UNKNOWN else lead.model_ref,
    )


def attributed(
    sample: CostSample, call: list[TokenClaim], known: Sequence[CostSample], tokens: Mapping[str, ReportingToken]
) -> CostSample:
    """The sample with who made the call. Each field and each label comes from the first of `known` that has it."""
    fields: dict[str, Any] = {
        name: next(filter(None, (getattr(it, name) for it in known)), None) for name in (*ATTRIBUTION, "call_ref")
    }
    fields["labels"] = {name: text for it in reversed(known) for name, text in (it.labels or {}).items()} or None
    named = [it.sample.agent_ref for it in call[0].reports if it.names_agent]
    for report in (it for claim in call[1:] for it in claim.reports if it.names_agent):
        if tokens[report.token].agent in (None, report.sample.agent_ref):
            named.append(report.sample.agent_ref)
    agent = next(filter(None, (*named, *(it.agent_ref for it in known))), None)
    return replace(sample, agent_ref=agent, **fields)


def _priced(claim: TokenClaim, prices: PriceList) -> CallReport:
    """The claim's best report, at the cost that its token stated or else at today's prices."""
    if stated := [report.sample.cost_micro_usd for report in claim.measuring if report.states_cost]:
        return replace(claim.best, sample=_at_stated_cost(claim.best, max(stated)))
    return replace(claim.best, sample=prices.apply(claim.best.sample))


def _at_stated_cost(report: CallReport, cost: int) -> CostSample:
    if report.states_cost:
        return replace(report.sample, cost_micro_usd=cost)
    return replace(report.sample, cost_micro_usd=cost, unpriced=None, price_source="stated", list_cost_micro_usd=None)


def _is_discount(stated: CallReport, costliest: CallReport, tokens: Mapping[str, ReportingToken]) -> bool:
    one, other = tokens[stated.token], tokens[costliest.token]
    return (
        other.user in (None, one.user)
        and other.agent in (None, one.agent)
        and not costliest.states_cost
        and costliest.sample.price_source != "tenant"
        and stated.usage == costliest.usage
        and stated.sample.cost_micro_usd >= LEAST_SHARE_OF_LIST_PRICE * costliest.sample.cost_micro_usd
    )
