"""A budget raises one finding in each period that goes over it."""

import random

import pytest

from factbus.features.spend import budget_totals
from tests.support.facts import an_event

BUDGETS = "/v1/m/finops/budgets"


async def raised(caller):
    return [each["title"] for each in (await caller.ok("GET", "/v1/m/security/findings", kind="budget"))["items"]]


def spent(cost, day="2026-08-23", team="billing"):
    return an_event(CostMicroUSD=cost, OccurredAt=f"{day}T10:00:00Z", Labels={"team": team})


async def test_a_crossing_is_reported_once_through_more_spend_a_restart_and_a_rebuild(server, owner):
    await owner.ok("POST", BUDGETS, {"name": "billing", "limit_micro_usd": 10**6, "scope": {"label:team": "billing"}})
    await owner.publish(spent(10**6), spent(10**9, team="sales"), spent(1, day="2026-09-01"))
    assert await raised(owner) == []

    await owner.publish(spent(1, day="2026-08-31"))
    august = "Spend went over the budget billing ($1.00) in the month of 2026-08-01"
    assert await raised(owner) == [august]

    await server.restart()
    tenant = await server.services.ledger.tenant("default")
    await server.services.views.rebuild(tenant, "spend")
    await server.owner.publish(spent(5), spent(10**6, day="2026-09-30"))
    assert await raised(server.owner) == [august.replace("08", "09"), august]


@pytest.mark.one_database
async def test_a_call_that_is_reported_twice_and_then_corrected_crosses_nothing(owner):
    await owner.ok("POST", BUDGETS, {"name": "tight", "limit_micro_usd": 10_000, "period": "total"})
    await owner.publish(
        an_event(),
        an_event(id="twin"),
        an_event(CostMicroUSD=-8100, InputTokens=-1200, OutputTokens=-300, Reverses="twin"),
    )
    assert await raised(owner) == []


async def test_a_budget_that_is_over_when_set_says_so_and_a_new_limit_can_be_crossed_anew(owner, clock):
    await owner.publish(spent(500, day=clock.now().date().isoformat()))
    wanted = {"name": "daily", "limit_micro_usd": 100, "period": "week"}
    budget = await owner.ok("POST", BUDGETS, wanted)
    path = f"{BUDGETS}/{budget['id']}"
    assert (budget["spent_micro_usd"], budget["crossed"], len(await raised(owner))) == (500, True, 1)

    await owner.ok("PUT", path, wanted | {"name": "weekly"})
    assert len(await raised(owner)) == 1
    await owner.ok("PUT", path, wanted | {"limit_micro_usd": 200})
    assert len(await raised(owner)) == 2

    clock.advance(days=7)
    assert [each["crossed"] for each in (await owner.ok("GET", BUDGETS))["items"]] == [False]
    await owner.ok("DELETE", path)
    assert (await owner.get(path)).status_code == 404


@pytest.mark.one_database
async def test_a_budget_needs_an_editor_and_a_scope_that_exists(server, owner):
    wanted = {"name": "b", "limit_micro_usd": 1}
    assert (await (await server.caller("viewer")).post(BUDGETS, json=wanted)).status_code == 403
    assert (await owner.post(BUDGETS, json=wanted | {"scope": {"team": "x"}})).json()["error"]["field"] == "scope"


async def test_running_totals_agree_with_spend_and_a_period_is_added_up_only_once(server, owner, monkeypatch):
    scopes = [{}, {"agent": "a1"}, {"session": "s2"}, {"actor": "pat"}, {"agent": "a0", "label:team": "t1"}]
    rng, added_up = random.Random(3), []

    async def spend_and_compare():
        names = [{"AgentRef": f"a{rng.randrange(2)}", "SessionRef": f"s{rng.randrange(3)}"} for _ in range(30)]
        more = {"Actor": "pat", "Labels": {"team": "t1"}}
        await owner.publish(*(an_event(CostMicroUSD=rng.randrange(99), **it, **rng.choice([more, {}])) for it in names))
        for budget in (await owner.ok("GET", BUDGETS))["items"]:
            scope = [f"{name}={value}" for name, value in budget["scope"].items()]
            totals = (await owner.ok("GET", "/v1/m/finops/spend", scope=scope))["totals"]
            assert budget["spent_micro_usd"] == totals["cost_micro_usd"] > 0, scope

    await spend_and_compare()
    for scope in scopes:
        made = await owner.ok("POST", BUDGETS, {"name": "b", "limit_micro_usd": 1, "period": "total", "scope": scope})
    with monkeypatch.context() as patch:
        patch.setattr(budget_totals, "shares", lambda *arguments, **named: added_up.append(1) or ())
        await spend_and_compare()
    assert not added_up

    wider = {"name": "b", "limit_micro_usd": 1, "period": "total", "scope": {"agent": "a0"}}
    await owner.ok("PUT", f"{BUDGETS}/{made['id']}", wider)
    await spend_and_compare()
    await server.services.views.rebuild(await server.services.ledger.tenant("default"), "spend")
    await spend_and_compare()
