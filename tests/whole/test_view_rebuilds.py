"""A rebuild loses nothing that a view counted from payloads that have since been removed."""

import pytest
import sqlalchemy as sa

from factbus.features.access_map.tables import access_edges
from factbus.features.spend.tables import spend_totals
from tests.support.facts import an_event, eventually

SPEND, EDGES = "/v1/m/finops/spend", "/v1/m/accessgraph/edges"
ANA = "ana@example.com"
GRANT = {"Source": "policy", "Labels": {"grant_set": "db", "grant_revision": "1"}}


def activity(person, day):
    at = f"2026-08-{day}T10:00:00Z"
    return [
        an_event(Actor=person, SessionRef=f"{person[0]}{day}", OccurredAt=at),
        an_event("edge.observed", Labels={"for": person}, ObservedAt=at),
        an_event("edge.observed", OriginKind="identity", OriginRef=person, ObservedAt=at),
        an_event("metric.sampled", SubjectKind="developer", SubjectRef=person, Additive=True, OccurredAt=at),
    ]


async def answers(owner):
    spend = [await owner.ok("GET", SPEND, group_by=by) for by in ("day,model", "session", "actor")]
    spend.append(await owner.ok("GET", SPEND, group_by="day", timezone="Asia/Kolkata", since="2026-08-01T09:30:00Z"))
    lists = [await owner.ok("GET", EDGES, basis=basis) for basis in ("observed", "permitted")]
    lists.append(await owner.ok("GET", "/v1/m/adoption/metrics"))
    return [report["groups"] for report in spend] + [page["items"] for page in lists]


async def rebuild(owner):
    for view in ("spend", "access", "metrics") * 2:
        await owner.ok("POST", f"/v1/views/{view}/rebuild")


async def test_totals_survive_an_erasure_and_a_rebuild_and_go_on_growing(owner):
    await owner.publish(*activity(ANA, "01"), *activity(ANA, "02"), *activity("bo", "02"), *activity("bo", "03"))
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": ANA})
    before = await answers(owner)
    assert ([group["calls"] for group in before[0]], ANA in str(before)) == ([1, 2, 1], False)
    await rebuild(owner)
    assert await answers(owner) == before
    await rebuild(owner)
    await owner.publish(*activity("bo", "01"))
    assert (await owner.ok("GET", SPEND))["totals"]["calls"] == 5
    assert sum(edge["count"] for edge in (await owner.ok("GET", EDGES))["items"]) == 10


@pytest.mark.settings(retain="30d")
async def test_totals_and_grants_survive_expiry_and_a_rebuild(owner, clock):
    await owner.publish(*activity(ANA, "01"), *activity(ANA, "02"), an_event("edge.observed", **GRANT))
    clock.advance(days=31)

    def swept():
        clock.advance(minutes=1)  # a sweep that was under way when the clock jumped sleeps until the next hour
        return owner.events("ledger.redacted")

    await eventually(swept)
    await owner.publish(*activity("bo", "02"))
    before = await answers(owner)
    assert (sum(group["calls"] for group in before[0]), len(before[5]), ANA in str(before)) == (3, 1, False)
    await rebuild(owner)
    assert await answers(owner) == before


async def test_a_rebuild_restores_lost_rows_after_an_erasure_too(server, owner):
    await owner.publish(*activity(ANA, "01"), *activity("bo", "02"))
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": ANA})
    before = await answers(owner)
    for lose in (sa.delete(spend_totals), sa.delete(access_edges).filter_by(origin="bo")):
        await server.services.store.write(lambda tx, lose=lose: tx.execute(lose).close())
    await rebuild(owner)
    assert await answers(owner) == before
