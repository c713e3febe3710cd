"""The access map between two times."""

import random

import pytest

from factbus.features.access_map import sightings
from tests.support.facts import an_event
from tests.support.subjects import an_effect, settle

EDGES, DRIFT = "/v1/m/accessgraph/edges", "/v1/m/accessgraph/drift"
TIMES = [f"2026-08-23T10:00:0{second}Z" for second in range(10)]


@pytest.mark.parametrize("few", [0, 2000])
async def test_a_period_counts_exactly_its_own_sightings_and_again_after_a_rebuild(server, owner, monkeypatch, few):
    monkeypatch.setattr(sightings, "FEW_SIGHTINGS", few)
    pick = random.Random(2).choice
    seen = [(pick("abc"), pick("xyz"), pick(TIMES)) for _ in range(40)]
    await owner.publish(
        *(
            an_event("edge.observed", OriginRef=origin, ResourceRef=resource, ObservedAt=at, source=pick(["api", "pg"]))
            for origin, resource, at in seen
        )
    )
    for turn in range(12):
        if turn == 6:
            await owner.ok("POST", "/v1/views/access/rebuild")
        since, until = sorted([pick(TIMES), pick(TIMES)])
        query = pick([{"since": since}, {"until": until}, {"since": since, "until": until}])
        query |= pick([{}, {"resource": "x"}, {"group_by": "agent"}])
        expected = {}
        for origin, resource, at in sorted(seen):
            if query.get("since", "") <= at < query.get("until", "9") and query.get("resource", resource) == resource:
                expected.setdefault((origin, resource), []).append(at)
        edges = (await owner.ok("GET", EDGES, **query))["items"]
        assert [(it["origin"], it["resource"], it["count"], it["first_seen"], it["last_seen"]) for it in edges] == [
            (*names, len(at), at[0], at[-1]) for names, at in expected.items()
        ]


async def test_a_period_narrows_what_was_observed_and_leaves_grants_in_force(server, owner, cli):
    await owner.publish(
        an_event("edge.observed", Source="policy", ObservedAt=TIMES[0]),
        an_event("edge.observed", ResourceRef="hr.salaries", ObservedAt=TIMES[1]),
        an_event("edge.observed", ObservedAt=TIMES[5]),
        an_effect("CN-1", time=TIMES[6]),
    )
    await settle(server)
    report = await owner.ok("GET", DRIFT, since=TIMES[2], until=TIMES[6])
    assert not any(report["counts"].values())
    shown = await cli("access", "--since", TIMES[2], "--resource", "CN-1", "--json")
    assert [edge["origin"] for edge in shown.json] == ["billing"]
