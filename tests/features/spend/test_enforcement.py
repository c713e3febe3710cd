"""An enforced budget stops the agents in its scope, until its period turns or its limit is raised."""

import pytest

from tests.support.approvals import APPROVALS, DEPLOY, refusal
from tests.support.facts import an_event
from tests.support.work import ITEMS

BUDGETS = "/v1/m/finops/budgets"
OVER = 403, "budget_exceeded"
DAILY = {"name": "daily", "limit_micro_usd": 100, "period": "day", "enforce": True}


def cost(clock, amount=101, **fields):
    return an_event(CostMicroUSD=amount, OccurredAt=clock.now().isoformat(), **{"AgentRef": "ada", **fields})


async def stops(caller):
    """The conditions of each stop. An empty one stops every call."""
    book = await caller.ok("GET", "/v1/m/governance/rulebook")
    return [stop.get("when", {}) for stop in filter(None, [book["stop"], *book["scoped_stops"]])]


async def test_the_call_after_the_crossing_is_stopped_until_the_limit_is_raised_or_the_day_ends(server, owner, clock):
    ada = await server.caller("editor", agent="ada")
    path = f"{BUDGETS}/{(await owner.ok('POST', BUDGETS, DAILY))['id']}"
    await ada.publish(cost(clock, 100))
    assert await stops(ada) == []

    await ada.publish(cost(clock, 1))
    assert await stops(ada) == [{}]
    assert refusal(await ada.post(APPROVALS, json=DEPLOY)) == OVER
    assert refusal(await ada.post(f"{ITEMS}/claim")) == OVER
    assert refusal(await ada.delete(path)) == refusal(await ada.put(path, json=DAILY | {"enforce": False})) == OVER
    assert (await owner.ok("GET", "/v1/m/governance/agents"))["items"][0]["state"] == "over_budget"

    await owner.ok("PUT", path, DAILY | {"limit_micro_usd": 200})
    assert await stops(ada) == []
    await ada.publish(cost(clock))
    assert await stops(ada) == [{}]
    clock.advance(days=1)
    assert await stops(ada) == []


@pytest.mark.one_database
@pytest.mark.parametrize(
    ("scope", "of_ada", "of_bob"),
    [
        ({"agent": "ada"}, [{}], [{"agent": "ada"}]),
        ({"actor": "dana"}, [{}], []),
        ({"label:team": "search"}, [{}], []),
        ({"label:job": "nightly"}, [{}], []),
        ({"model": "m1"}, [{"model": "m1"}], [{"model": "m1"}]),
        ({"session": "s1", "label:team": "search"}, [{"session": "s1"}], []),
        ({"provider": "other"}, [], []),
    ],
)
async def test_only_its_scope_is_stopped(server, owner, clock, scope, of_ada, of_bob):
    ada = await server.caller("agent", agent="ada", user="dana", labels={"team": "search"})
    bob = await server.caller("agent", agent="bob")
    await owner.ok("POST", BUDGETS, DAILY | {"scope": scope})
    await ada.publish(cost(clock, ModelRef="m1", SessionRef="s1", Labels={"job": "nightly"}))
    assert (await stops(ada), await stops(bob)) == (of_ada, of_bob)


@pytest.mark.one_database
async def test_a_budget_stops_nothing_until_it_is_enforced_and_a_reversal_lifts_it(server, owner, clock, cli):
    ada, sample = await server.caller("agent", agent="ada"), cost(clock, 2_000_000, id="big")
    await owner.publish(sample)
    budget = (await cli("budgets", "create", "all", "--limit", "1", "--json")).json
    assert await stops(ada) == []
    assert "are stopped" in (await cli("budgets", "update", budget["id"], "--enforce")).out
    assert await stops(ada) == [{}]

    undone = {name: -value if isinstance(value, int) else value for name, value in sample["Payload"].items()}
    await owner.publish(an_event(**undone, Reverses="big"))
    assert await stops(ada) == []
    assert len((await owner.ok("GET", "/v1/m/security/findings", kind="budget"))["items"]) == 1
