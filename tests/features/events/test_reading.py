import asyncio
import json

import pytest

from tests.support.facts import an_event


async def test_published_events_come_back_in_order_as_webhook_bodies(owner):
    results = await owner.publish(an_event(id="first"), an_event("edge.observed", id="second"))
    events = await owner.events(from_seq=results[0]["seq"])
    assert [(event["ID"], event["Seq"]) for event in events] == [(it["id"], it["seq"]) for it in results]
    assert list(events[0]) == ["ID", "Type", "Tenant", "Source", "Time", "Seq", "Payload"]


async def test_pages_join_up_in_both_directions(owner):
    ids = [result["id"] for result in await owner.publish(*(an_event() for _ in range(7)))]
    for order, expected in (("asc", ids), ("desc", ids[::-1])):
        seen, position = [], {}
        while True:
            page = await owner.ok("GET", "/v1/events", type="cost.sampled", limit=3, order=order, **position)
            seen += [event["ID"] for event in page["items"]]
            position = {"from_seq": page["next_seq"]}
            if not page["has_more"]:
                break
        assert seen == expected


async def test_filters_narrow_by_type_source_and_time(owner):
    await owner.publish(
        an_event(id="early", OccurredAt="2026-01-01T00:00:00Z"),
        an_event(id="late", source="gateway", OccurredAt="2026-02-01T00:00:00Z"),
        an_event("edge.observed", id="edge"),
    )

    async def ids(*type, **query):
        return [event["ID"] for event in await owner.events(*type, **query)]

    assert await ids("edge.*") == ["edge"]
    assert await ids("cost.sampled,edge.observed", source="api") == ["early", "edge"]
    assert await ids("cost.sampled", since="2026-02-01") == ["late"]
    assert await ids("cost.sampled", until="2026-02-01T01:00:00+01:00") == ["early"]


async def test_what_a_role_may_not_read_is_left_out_and_passed_over(server):
    viewer = await server.caller("viewer")
    *_, last = await server.owner.publish(an_event(id="cost"), *(an_event("edge.observed") for _ in range(250)))
    page = await viewer.ok("GET", "/v1/events", source="api", limit=2)
    assert [event["ID"] for event in page["items"]] == ["cost"]
    assert (page["next_seq"], page["has_more"]) == (last["seq"] + 1, False)
    assert (await (await server.caller("producer")).get("/v1/events")).status_code == 403


async def test_a_tenant_sees_only_its_own_log(server):
    acme = await server.tenant("acme")
    await server.owner.publish(an_event(id="same", InputTokens=1))
    [result] = await acme.publish(an_event(id="same", InputTokens=2))
    assert result["status"] == "accepted"
    assert [event["Payload"]["InputTokens"] for event in await acme.events("cost.sampled")] == [2]


async def test_a_long_poll_answers_when_a_matching_event_arrives(owner):
    waiting = asyncio.create_task(owner.ok("GET", "/v1/events", type="finding.reported", wait=50))
    await owner.publish(an_event())
    await owner.publish(an_event("finding.reported", id="news"))
    assert [event["ID"] for event in (await waiting)["items"]] == ["news"]


async def test_a_stream_resumes_after_its_last_id_and_ends_when_its_token_is_revoked(server):
    viewer = await server.caller("viewer")
    seen, _ = await server.owner.publish(an_event(id="seen"), an_event(id="missed"))
    headers = {"Last-Event-ID": str(seen["seq"])}
    async with viewer.stream("GET", "/v1/events/stream?type=cost.sampled", headers=headers) as stream:
        ids = (json.loads(line[6:])["ID"] async for line in stream.aiter_lines() if line.startswith("data: "))
        assert await anext(ids) == "missed"
        await server.owner.publish(an_event(id="live"))
        assert await anext(ids) == "live"
        await server.owner.ok("DELETE", f"/v1/tokens/{viewer.token_id}")
        await server.owner.publish(an_event(id="after"))
        assert [id async for id in ids] == []


@pytest.mark.one_database
@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("limit=0", "limit"),
        ("limit=1001", "limit"),
        ("from_seq=x", "from_seq"),
        ("from_seq=99999999999999999999", "from_seq"),
        ("since=2026-08-23T10:00:00", "since"),
        ("type=cost.sampeld", "type"),
        ("wait=nan", "wait"),
    ],
)
async def test_a_bad_query_names_its_parameter(owner, query, field):
    answer = await owner.get(f"/v1/events?{query}")
    assert (answer.status_code, answer.json()["error"]["field"]) == (400, field)


@pytest.mark.one_database
async def test_too_many_types_are_refused_rather_than_dropped(server):
    answer = await server.owner.get("/v1/events", params={"type": ",".join(["work.*"] * 200 + ["cost.sampled"])})
    assert (answer.status_code, answer.json()["error"]["field"]) == (400, "type")
