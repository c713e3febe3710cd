"""Metrics count each sample once."""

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
