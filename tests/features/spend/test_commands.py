"""`factbus spend` and `factbus budgets`."""

import csv

import pytest

from tests.support.console import Visitor
from tests.support.facts import an_event

pytestmark = pytest.mark.one_database


async def test_spend_shows_what_is_unpriced_and_who_is_silent(server, owner, cli):
    await server.caller("producer", name="laptop")
    await owner.publish(an_event(Labels={"team": "=cmd()"}), an_event(CostMicroUSD=0, Unpriced=True))

    table = (await cli("spend", "--by", "label:team,day")).out
    assert all(part in table for part in ("$0.0081", "(none)", "2026-08-23", "leaves out 1 call", "laptop", "never"))
    rows = csv.DictReader((await cli("spend", "--by", "label:team", "--csv")).out.splitlines())
    assert [(row["label:team"], row["cost_micro_usd"]) for row in rows] == [("'=cmd()", "8100"), ("", "0")]
    assert (await cli("spend", "--since", "2026-09", "--json")).json["totals"]["calls"] == 0


async def test_a_budget_is_set_in_dollars_changed_and_deleted(owner, cli):
    await owner.publish(an_event(AgentRef="bot"))
    options = "--limit", "0.005", "--period", "total", "--scope", "agent=bot"
    budget = (await cli("budgets", "create", "bot", *options, "--json")).json
    assert (budget["limit_micro_usd"], budget["crossed"]) == (5000, True)
    assert "$0.0081 of $12.50" in (await cli("budgets", "update", budget["id"], "--limit", "$12.50")).out
    assert "agent=bot" in (await cli("budgets")).out
    await cli("budgets", "delete", budget["id"])
    assert (await cli("budgets", "list", "--json")).json == []
    assert (await cli("budgets", "create", "bad", "--limit", "nan")).code == 2


async def test_refused_telemetry_shows_beside_the_spend_total(owner, cli):
    await owner.publish(an_event())
    assert "missing" not in (await cli("spend")).out
    await owner.post("/v1/traces", content=b"\xff", headers={"Content-Type": "application/x-protobuf"})
    [refused] = (await owner.ok("GET", "/v1/m/finops/spend"))["uncounted"]
    assert (refused["reason"], refused["count"]) == ("refused_unreadable", 1)
    assert "Spend may be missing" in (await cli("spend")).out
    assert "refused_unreadable" in (await cli("connect", "status")).out
    assert (await owner.ok("GET", "/v1/m/finops/spend", since="2999-01-01"))["uncounted"] == []
    async with Visitor(str(owner.base_url)) as console:
        await console.post("/console/sign-in", data={"token": owner.token})
        assert "Spend may be missing. An export was not OTLP" in await console.read("/console/spend")
        assert "some may be missing" in await console.read("/")
