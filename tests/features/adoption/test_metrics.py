"""Metrics count each sample once."""

import random
from datetime import UTC, datetime, timedelta

from tests.support.facts import an_event

METRICS = "/v1/m/adoption/metrics"


def sample(name, value, day, subject="ann", **fields):
    person = {"SubjectKind": "developer", "SubjectRef": subject, "OccurredAt": f"2026-01-0{day}T00:00:00Z"}
    return an_event("metric.sampled", Name=name, Value=value, Additive=name == "lines", **person | fields)


async def values(caller, **query):
    items = (await caller.ok("GET", METRICS, **query))["items"]
    return [(each["name"], each["subject"], *each["dimensions"].values(), each["value"]) for each in items]


async def test_deltas_add_in_any_order_snapshots_keep_the_latest_and_a_resend_counts_once(server, owner):
    await owner.publish(sample("lines", 5, 3), sample("seats", 9, 3), sample("seats", 4, 1, "bob"))
    await owner.ok("GET", METRICS)
    await owner.publish(
        sample("lines", 2, 1),
        sample("lines", 5, 3, Labels={"team": "other"}, source="another-connector"),
        sample("lines", 1, 3, Dimensions={"type": "removed"}),
        sample("lines", 10, 1, "bob"),
        sample("seats", 7, 2),
        sample("seats", 3, 1, "billing", SubjectKind="team"),
    )
    assert await values(owner) == [
        ("lines", "ann", 7),
        ("lines", "ann", "removed", 1),
        ("lines", "bob", 10),
        ("seats", "ann", 9),
        ("seats", "bob", 4),
        ("seats", "billing", 3),
    ]
    assert await values(owner, subject="ann", until="2026-01-03") == [("lines", "ann", 2), ("seats", "ann", 7)]
    assert await values(owner, name="seats", limit=1, cursor=1) == [("seats", "bob", 4)]
    odd = 'Zoë "100%" a\\b/c_'
    await owner.publish(sample("odd", 1, 1, odd, SubjectKind="team"))
    assert await values(owner, subject=odd) == [("odd", odd, 1)]
    assert await values(owner, name="seat") == await values(owner, name="\x00" * 9000) == []

    viewer = await server.caller("viewer")
    assert await values(viewer) == [
        ("lines", None, 17),
        ("lines", None, "removed", 1),
        ("odd", odd, 1),
        ("seats", None, 13),
        ("seats", "billing", 3),
    ]
    assert (await viewer.get(METRICS, params={"subject": "ann"})).status_code == 403


async def test_totals_by_day_give_what_the_single_samples_do_in_any_range(owner):
    rng, start, truth = random.Random(7), datetime(2026, 1, 1, tzinfo=UTC), {}

    def moment():
        return (start + timedelta(hours=6 * rng.randrange(20))).isoformat()

    for _ in range(6):
        batch = [(rng.choice(["lines", "seats"]), moment(), rng.randrange(-(2**40), 2**40)) for _ in range(6)]
        await owner.publish(*(sample(name, value, 1, OccurredAt=time) for name, time, value in batch))
        truth |= {(name, time): value for name, time, value in batch}
        for _ in range(4):
            since, until = sorted((moment(), moment()))
            within = {"lines": [], "seats": []}
            for (name, time), value in sorted(truth.items()):
                within[name] += [value] if since <= time < until else []
            expected = [(name, sum(it) if name == "lines" else it[-1], len(it)) for name, it in within.items() if it]
            items = (await owner.ok("GET", METRICS, since=since, until=until))["items"]
            assert [(each["name"], each["value"], each["samples"]) for each in items] == expected
