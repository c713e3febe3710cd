"""Days, weeks and months begin where the caller's clocks say."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.facts import an_event

SPEND, BUDGETS = "/v1/m/finops/spend", "/v1/m/finops/budgets"
# Each with a day near which its clocks change, or a month ends.
ZONES = {
    "UTC": "2026-03-01",
    "America/Denver": "2026-11-01",
    "Asia/Kolkata": "2026-06-01",
    "Asia/Kathmandu": "2026-01-01",
    "Pacific/Chatham": "2026-09-27",
    "Australia/Lord_Howe": "2026-04-05",  # by half an hour
    "America/Santiago": "2026-09-06",  # midnight is skipped
    "America/Havana": "2026-11-01",  # midnight comes twice
    "Pacific/Apia": "2011-12-30",  # the whole day is skipped
}


def name_of(unit, time, zone):
    day = time.astimezone(ZoneInfo(zone)).date()
    return {"day": str(day), "week": str(day - timedelta(day.weekday())), "month": str(day)[:7], "session": "s"}[unit]


async def test_periods_equal_reading_each_event_on_the_local_clock(owner):
    random_, costs = random.Random(3), {}
    for day in set(ZONES.values()):
        middle = datetime.fromisoformat(day).replace(tzinfo=UTC)
        for quarter in range(-140, 140):
            costs[middle + timedelta(minutes=15 * quarter, microseconds=-random_.randrange(2))] = 2 + len(costs)
    await owner.publish(
        *(an_event(OccurredAt=t.isoformat(), CostMicroUSD=it, SessionRef="s") for t, it in costs.items())
    )
    for zone in ZONES:
        for units in (["day"], ["week"], ["month"], ["week", "month"], ["day", "session"]):
            since, until = sorted(random_.sample(list(costs), 2)) if len(units) > 1 else (None, None)
            expected = Counter()
            for time, cost in costs.items():
                if not since or since <= time < until:
                    expected[tuple(name_of(unit, time, zone) for unit in units)] += cost
            within = {"since": since.isoformat(), "until": until.isoformat()} if since else {}
            report = await owner.ok("GET", SPEND, group_by=",".join(units), timezone=zone, **within)
            found = [(tuple(group["key"].values()), group["cost_micro_usd"]) for group in report["groups"]]
            assert found == sorted(expected.items()), (zone, units)


@pytest.mark.one_database
async def test_a_day_in_a_range_is_local_too(owner, cli, shared):
    await owner.publish(*json.loads(next(shared.glob("cases/21*/events.json")).read_text()))
    denver = "spend", "--by", "day", "--timezone", "America/Denver"
    shown = (await cli(*denver, "--since", "2026-08-03", "--until", "2026-08-04")).out
    assert ("Day (America/Denver)" in shown, "2026-08-03" in shown) == (True, True)
    assert (await cli(*denver, "--since", "2026-08-04", "--json")).json["groups"] == []
    assert (await owner.ok("GET", SPEND, until="2026-08-04", timezone="america/denver"))["totals"]["calls"] == 1
    assert (await owner.ok("GET", SPEND, until="2026-08-04"))["totals"]["calls"] == 0


@pytest.mark.one_database
async def test_only_a_real_zone_is_taken_and_no_date_breaks_one(owner):
    for name in ("Mars/Olympus", "../etc/passwd", "America", "", "+05:30"):
        budget = await owner.post(BUDGETS, json={"name": "b", "limit_micro_usd": 1, "timezone": name})
        for answer in (budget, await owner.get(SPEND, params={"timezone": name})):
            assert (answer.status_code, answer.json()["error"]["field"]) == (400, "timezone")
    for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        await owner.ok("POST", BUDGETS, {"name": "b", "limit_micro_usd": 1, "timezone": zone, "period": "week"})
    for time in ("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"):
        await owner.publish(an_event(OccurredAt=time) | {"Time": "2026-01-01T00:00:00Z"})
    for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        report = await owner.ok("GET", SPEND, group_by="week,month", timezone=zone)
        assert (report["totals"]["calls"], report["stale"]) == (2, False)


async def test_a_budget_is_crossed_within_its_own_day(owner, cli):
    created = await cli(
        "budgets", "create", "b", "--limit", "0.01", "--period", "day", "--timezone", "Asia/Kathmandu", "--json"
    )
    assert (await cli("budgets", "update", created.json["id"], "--limit", "0.011", "--json")).json[
        "timezone"
    ] == "Asia/Kathmandu"
    assert created.json["period_start"].endswith("T18:15:00Z")
    await owner.publish(an_event(OccurredAt="2026-08-03T18:14:59Z"), an_event(OccurredAt="2026-08-03T18:15:00Z"))
    assert (await owner.ok("GET", "/v1/m/security/findings"))["items"] == []
    await owner.publish(an_event(OccurredAt="2026-08-04T09:00:00Z"))
    [finding] = (await owner.ok("GET", "/v1/m/security/findings"))["items"]
    assert finding["title"].endswith("in the day of 2026-08-04")
