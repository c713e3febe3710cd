"""Spend adds up, however it is sliced."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.facts import an_event

SPEND = "/v1/m/finops/spend"
START = datetime(2026, 2, 27, tzinfo=UTC)
FIELDS = {
    "model": "ModelRef",
    "provider": "ProviderRef",
    "agent": "AgentRef",
    "actor": "Actor",
    "session": "SessionRef",
}


def value_of(sample, name):
    if name == "day":
        return sample["OccurredAt"][:10]
    return sample["Labels"].get(name[6:]) if name.startswith("label:") else sample[FIELDS[name]]


async def test_any_grouping_between_any_instants_equals_adding_up_the_events(owner):
    random_ = random.Random(5)
    times = [START + timedelta(microseconds=random_.randrange(4 * 86_400_000_000)) for _ in range(300)]
    times += [START + timedelta(hours=hours) for hours in range(0, 96, 6)]
    samples = [
        {field: random_.choice(["a", "b", "é\x00"]) for field in FIELDS.values()}
        | {
            "Actor": random_.choice(["ann", None]),
            "Labels": random_.choice([{}, {"team": "x"}, {"team": "y", "z": "1"}]),
        }
        | {"OccurredAt": time.isoformat(), "CostMicroUSD": random_.randrange(2**40)}
        for time in times
    ]
    for start in range(0, len(samples), 100):
        results = await owner.publish(*(an_event(**sample) for sample in samples[start : start + 100]))
        await owner.ok("GET", SPEND)
    first_seq = results[-1]["seq"] - len(samples) + 1

    for _ in range(40):
        names = random_.sample([*FIELDS, "day", "label:team"], random_.randint(1, 3))
        since, until = sorted(random_.choices(random_.choice([times, times[300:]]), k=2))
        known = random_.choice([len(samples), random_.randrange(len(samples))])
        expected = Counter()
        for time, sample in zip(times[:known], samples, strict=False):
            if since <= time < until:
                expected[tuple(value_of(sample, name) for name in names)] += sample["CostMicroUSD"]

        query = {"group_by": ",".join(names), "since": since.isoformat(), "until": until.isoformat()}
        closed = {"as_of_seq": first_seq + known - 1} if known < len(samples) else {}
        report = await owner.ok("GET", SPEND, **query, **closed)
        assert {tuple(group["key"].values()): group["cost_micro_usd"] for group in report["groups"]} == expected
        assert report["totals"]["cost_micro_usd"] == expected.total()


async def test_corrections_unpriced_calls_and_bills_are_each_counted_for_what_they_are(owner):
    undo = {"InputTokens": -1200, "OutputTokens": -300, "CostMicroUSD": -8100, "Reverses": "first"}
    await owner.publish(
        an_event(id="first", AgentRef="guessed"),
        an_event(AgentRef="guessed", **undo),
        an_event(AgentRef="known", CacheReadTokens=700, CacheCreation5mTokens=20, CacheCreation1hTokens=3),
        an_event(AgentRef="known", CostMicroUSD=0, Unpriced=True),
        an_event(AgentRef="known", CostMicroUSD=0, Unpriced=True, InputTokens=0, OutputTokens=0),
        an_event(Provenance="billed", CostMicroUSD=9000),
    )
    report = await owner.ok("GET", SPEND, group_by="agent")
    assert report["totals"] == {
        "calls": 2,
        "input_tokens": 2400,
        "output_tokens": 600,
        "cache_read_tokens": 700,
        "cache_write_tokens": 23,
        "cost_micro_usd": 8100,
        "unpriced_calls": 1,
        "calls_without_usage": 1,
    }
    assert report["groups"] == [report["totals"] | {"key": {"agent": "known"}}]
    assert (await owner.ok("GET", SPEND, provenance="billed"))["totals"]["cost_micro_usd"] == 9000


@pytest.mark.one_database
async def test_a_closed_month_is_reproduced_after_late_arrivals_and_a_rebuild(server, owner):
    await owner.publish(an_event())
    closed = await owner.ok("GET", SPEND)
    await owner.publish(an_event())
    assert (await owner.ok("GET", SPEND, as_of_seq=closed["as_of_seq"]))["totals"] == closed["totals"]

    tenant = await server.services.ledger.tenant("default")
    await server.services.views.rebuild(tenant, "spend")
    assert (await owner.ok("GET", SPEND))["totals"]["calls"] == 2


@pytest.mark.one_database
async def test_a_token_that_has_gone_quiet_is_listed_first(server):
    busy, viewer = await server.caller("producer", name="busy"), await server.caller("viewer")
    await server.caller("producer", name="quiet")
    await busy.publish(an_event())
    seen = {token["name"]: token["last_seen_at"] for token in (await viewer.ok("GET", SPEND))["tokens"]}
    assert (next(iter(seen)), seen["quiet"], bool(seen["busy"]), "viewer" in seen) == ("quiet", None, True, False)


async def test_absurd_numbers_and_dates_cannot_stop_the_view(owner):
    await owner.ok("POST", "/v1/m/finops/budgets", {"name": "all", "limit_micro_usd": 1})
    most = 2**53 - 1
    await owner.publish(*(an_event(CostMicroUSD=most, AgentRef=str(n)) for n in range(1100)))
    assert (await owner.ok("GET", SPEND))["totals"]["cost_micro_usd"] == 1100 * most
    for _ in range(2):
        await owner.publish(*(an_event(CostMicroUSD=most) for _ in range(600)))
        await owner.ok("GET", SPEND)
    for time in ("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"):
        await owner.post("/v1/events", json=an_event(OccurredAt=time) | {"Time": "2026-01-01T00:00:00Z"})
    report = await owner.ok("GET", SPEND, group_by="day")
    assert (report["totals"]["calls"] >= 2300, report["stale"]) == (True, False)


@pytest.mark.one_database
async def test_a_bad_question_is_refused_by_the_name_of_its_parameter(owner):
    for field, value in [
        ("group_by", "colour"),
        ("group_by", "label:"),
        ("provenance", "both"),
        ("since", "2026-01-01T10:00:00"),
        ("as_of_seq", "999"),
        ("as_of_seq", "-1"),
    ]:
        answer = await owner.get(SPEND, params={field: value})
        assert (answer.status_code, answer.json()["error"]["field"]) == (400, field)
