"""The list of agents: those that tokens name, and those that recent runs, spend and suspensions name."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from factbus.access.agents import bare_name, token_agent
from factbus.access.principal import Principal
from factbus.access.stops import stops_of
from factbus.access.tables import tokens
from factbus.api.queries import PageRequest
from factbus.errors import ForbiddenError, UnavailableError
from factbus.features.agents import api
from factbus.features.agents.api import EVERY_AGENT, Agent, AgentPage, AgentRun
from factbus.features.agents.gate_checks import GateChecks
from factbus.features.agents.suspensions import in_force
from factbus.features.agents.tables import gate_checks
from factbus.features.executions.tables import executions
from factbus.features.spend.api import GET_SPEND, SpendGroup, SpendQuery
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.queries import records_in_reach
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.transaction import Row, Transaction

RUNS_SEARCHED = 1000
RUNS_SHOWN = 3


@dataclass
class _Sightings:
    """`tokens` are the agent's own, and `senders` are the ids of those that reported its runs."""

    tokens: list[Row] = field(default_factory=list)
    senders: set[str] = field(default_factory=set)
    runs: list[Row] = field(default_factory=list)


@serves(api.LIST)
async def list_agents(services: Services, principal: Principal, page: PageRequest) -> AgentPage:
    """The agents by name, each with what stops it, whether it is gated, its spend and its latest runs."""
    with suppress(UnavailableError):
        await services.authenticator.save_last_seen()
        await services[GateChecks].save()
    is_current = await services.views.catch_up(principal.tenant, "executions", "spend")
    spend = await _spend_by_agent(services, principal)

    def read(tx: Transaction) -> AgentPage:
        suspended, seen = in_force(tx, principal.tenant), _sightings(tx, principal)
        by_name = stops_of(tx, principal)
        own_checks = sa.select(gate_checks).join(tokens, tokens.c.id == gate_checks.c.token_id)
        checks = {row.token_id: row.checked_at for row in tx.rows(own_checks.filter_by(tenant_id=principal.tenant.id))}

        def describe(name: str) -> Agent:
            own, groups = seen[name], None if spend is None else spend.get(name, [])
            live = [token for token in own.tokens if _is_live(token, tx.now)]
            checked_at = _latest(*(checks.get(id) for id in {token.id for token in live} | own.senders))
            suspension = suspended.get(name) or suspended.get(EVERY_AGENT)
            callers = (services.authenticator.token_in(tx, token.id) for token in live)
            stops = {stop.code for caller in callers for stop in stops_of(tx, caller) if not stop.when}
            stops |= {stop.code for stop in by_name if stop.when == {"agent": name}}
            return Agent(
                name=name,
                suspended=bool(suspension),
                suspension=suspension,
                state="suspended"
                if suspension or "agent_suspended" in stops
                else "over_budget"
                if stops
                else "running",
                gated=bool(checked_at),
                last_gated_at=checked_at,
                last_seen_at=_latest(*(it.last_seen_at for it in own.tokens), *(it.last_step_at for it in own.runs)),
                tokens=len(live),
                spend_micro_usd=None if groups is None else sum(group.cost_micro_usd for group in groups),
                unpriced_calls=None if groups is None else sum(group.unpriced_calls for group in groups),
                recent_runs=[AgentRun(run.id, run.started_at) for run in own.runs[:RUNS_SHOWN]],
            )

        active = {name for name, own in seen.items() if own.runs or any(_is_live(it, tx.now) for it in own.tokens)}
        names = sorted(
            name for name in {*active, *suspended, *(spend or ())} - {EVERY_AGENT} if name > (page.cursor or "")
        )
        shown, has_more = names[: page.limit], len(names) > page.limit
        cursor = shown[-1] if has_more else None
        is_stale, damaged = not is_current or tx.is_archive_away, damaged_ranges(tx, principal.tenant)
        return AgentPage(list(map(describe, shown)), cursor, has_more, is_stale, damaged, suspended.get(EVERY_AGENT))

    return await services.store.read(read)


async def _spend_by_agent(services: Services, principal: Principal) -> dict[str, list[SpendGroup]] | None:
    query = SpendQuery.of_last_days(api.SPEND_DAYS, services.clock.now().date(), "agent")
    try:
        report = await services.call(GET_SPEND, principal, query)
    except ForbiddenError:
        return None
    groups = defaultdict(list)
    for group in report.groups:
        if name := group.key["agent"]:
            groups[bare_name(name)].append(group)
    return groups


def _sightings(tx: Transaction, principal: Principal) -> defaultdict[str, _Sightings]:
    """A run is its actor's, and that of the agent whose token reported it."""
    tenant, seen, agent_of = principal.tenant, defaultdict[str, _Sightings](_Sightings), {}
    for token in tx.rows(sa.select(tokens).filter_by(tenant_id=tenant.id, is_sign_in=None)):
        if name := token_agent(token):
            agent_of[token.id] = name
            seen[name].tokens.append(token)
    latest = sa.select(executions).filter_by(tenant_id=tenant.id).order_by(executions.c.first_seq.desc())
    runs = tx.rows(latest.limit(RUNS_SEARCHED))
    first_steps, _ = records_in_reach(tx, tenant, [run.first_seq for run in runs])
    for run in runs:
        if (step := first_steps.get(run.first_seq)) and principal.may_read(step.type, step.source):
            actor, sender = step.header.actor, step.header.submitted_by or ""
            named = bare_name(actor.id) if actor and actor.type == "ai_agent" else None
            for name in filter(None, {named, agent_of.get(sender)}):
                seen[name].runs.append(run)
                seen[name].senders.add(sender)
    return seen


def _is_live(token: Row, now: datetime) -> bool:
    return not token.revoked_at and not (token.expires_at and token.expires_at <= now)


def _latest(*times: datetime | None) -> datetime | None:
    return max(filter(None, times), default=None)
