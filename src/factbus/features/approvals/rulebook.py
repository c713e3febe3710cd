"""Handing an agent its rules, and whatever stops it."""

from dataclasses import dataclass
from hashlib import sha256

import msgspec
import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.access.stops import agent_name, stop_of, stops_of
from factbus.access.tables import policies
from factbus.api.queries import Page
from factbus.api.stops import AgentStop
from factbus.features.approvals.api import decisions as api
from factbus.features.approvals.api.approvals import ASK
from factbus.features.approvals.api.decisions import ApprovalRule, GateRule, PlainMatch, Rulebook
from factbus.features.approvals.api.rules import PolicySpec, read_spec, strictest, strictness
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import serves
from factbus.server.gates import prepare_for_gate
from factbus.server.services import Services
from factbus.store.transaction import Transaction


@dataclass(frozen=True)
class RulesInForce:
    """A tenant's enabled approval policies."""

    specs: dict[str, PolicySpec]
    rules: list[GateRule]
    version: str

    @classmethod
    def read(cls, tx: Transaction, tenant: Tenant) -> "RulesInForce":
        query = sa.select(policies).filter_by(tenant_id=tenant.id, kind="approval", enabled=True)
        rows = tx.rows(query.order_by(policies.c.id))
        specs = {row.id: read_spec(row.spec) for row in rows}
        rules = [GateRule.of(row.id, row.name, specs[row.id]) for row in rows]
        rules.sort(key=lambda rule: strictness(strictest(specs[rule.id])), reverse=True)
        return cls(specs, rules, sha256(msgspec.json.encode(rules, order="sorted")).hexdigest()[:32])


@dataclass(frozen=True)
class _AtRevision:
    revision: int
    rules: RulesInForce
    stops_by_token: dict[str, list[AgentStop]]


class RulesByTenant(dict[int, _AtRevision]):
    """Each tenant's rules and its tokens' stops, until the tenant is next revised."""


@serves(api.GET_RULEBOOK)
async def get_rulebook(services: Services, principal: Principal, query: api.RulebookQuery) -> Rulebook:
    """The rules that the caller must obey, and whether it is stopped. Gates ask before every call."""
    if "ingest:write" not in principal.permissions:
        _require_reader(principal)
    enforces_budgets = await prepare_for_gate(services, principal)
    store, tenant, cached = services.store, principal.tenant, services[RulesByTenant]
    revision, known = await store.revision(tenant.id), cached.get(tenant.id)
    if known is None or known.revision != revision:
        known = cached[tenant.id] = _AtRevision(
            revision, await store.read(lambda tx: RulesInForce.read(tx, tenant)), {}
        )
    found, stops = known.rules, known.stops_by_token.get(principal.id)
    if enforces_budgets:  # spend changes without a revision
        stops = await store.read(lambda tx: stops_of(tx, principal))
    elif stops is None:
        stops = known.stops_by_token[principal.id] = await store.read(lambda tx: stops_of(tx, principal))
    return Rulebook(
        version=found.version,
        agent=agent_name(principal),
        stop=next((stop for stop in stops if not stop.when), None),
        scoped_stops=[stop for stop in stops if stop.when],
        enforces_budgets=enforces_budgets,
        rules=None if query.known == found.version else found.rules,
    )


@serves(api.LIST_RULES)
async def list_approval_rules(services: Services, principal: Principal) -> Page[ApprovalRule]:
    """When to ask for approval, for a caller that does not read the rulebook.

    It is told to ask about whatever might be held or denied, and a stopped one about everything. The request is then
    refused if the call is denied.
    """
    _require_reader(principal)
    await prepare_for_gate(services, principal)
    return await services.store.read(lambda tx: _what_to_ask_about(tx, principal))


def _what_to_ask_about(tx: Transaction, principal: Principal) -> Page[ApprovalRule]:
    agent = agent_name(principal)
    rules = [
        ApprovalRule(id, PlainMatch(spec.match.action, spec.match.subject_kind, spec.match.input))
        for id, spec in RulesInForce.read(tx, principal.tenant).specs.items()
        if spec.match.covers_agent(agent)
    ]
    if stop := stop_of(tx, principal):
        rules.append(ApprovalRule(stop.code, PlainMatch()))
    return Page(rules, None, False)  # always one page, so that no cache holds only some of them


def _require_reader(principal: Principal) -> None:
    if not principal.may("governance:policy:read"):
        principal.require(ASK)
