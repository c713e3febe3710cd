"""What a release stored is indexed once it is opened."""

from tests.support.subjects import settle

EDGES = "/v1/m/accessgraph/edges"


async def test_old_records_are_found_by_search_filters_and_periods(upgraded):
    owner = upgraded.owner
    await settle(upgraded)
    events = await owner.events()
    effect = next(event for event in events if event["Type"] == "effect.confirmed")
    made, run, actor = effect["Payload"]["external_reference"], *map(effect["Context"].get, ("execution_id", "actor"))

    hits = (await owner.ok("GET", "/v1/search", q=made["id"], kind="effect"))["items"]
    assert f"{made['system']}:{made['id']}" in [hit["id"] for hit in hits]
    assert effect in await owner.events(actor=actor["id"], execution=run, since=effect["Time"])
    assert run in [each["id"] for each in (await owner.ok("GET", "/v1/executions", actor=actor["id"]))["items"]]

    whole, in_period = [
        (await owner.ok("GET", EDGES, limit=1000, **query))["items"] for query in ({}, {"since": "2000-01-01"})
    ]
    assert in_period
    assert in_period == [edge for edge in whole if "[erased]" not in str(edge)]
