"""Which events a subscription gets, and getting them again."""

import pytest

from factbus.features.webhooks.queue import LogFeed
from factbus.features.webhooks.subscription_store import read_progress
from tests.features.webhooks.conftest import EVENTING
from tests.support.facts import an_event


def ids(receiver):
    return sorted(event["ID"] for event in receiver.events)


async def test_narrowing_recalls_nothing_and_widening_reaches_back_to_nothing(server, subscribe, receiver):
    hook = await subscribe(enabled=False, batch_size=500)
    backlog = [an_event() for _ in range(2500)]
    await server.owner.publish(*backlog, an_event("finding.reported", id="too-early"))
    await hook.change(event_types=["finding.reported"])
    await server.owner.publish(an_event(id="too-late"), an_event("finding.reported", id="wanted"))
    await hook.reaches(lag=2501)
    await server.restart()
    await hook.change(enabled=True, match_sources=["nowhere"])
    await hook.reaches(delivered=2501, lag=0)
    assert ids(receiver) == sorted([*(event["ID"] for event in backlog), "wanted"])


async def test_an_idle_subscription_notices_a_wider_filter_at_once(owner, subscribe, receiver):
    hook = await subscribe(event_types=["work.*"])
    await owner.publish(an_event(id="before"))
    await hook.change(event_types=["work.*", "cost.sampled"], match_sources=["billing"])
    await owner.publish(an_event(id="elsewhere"), an_event(id="after", source="billing"))
    await hook.reaches(delivered=1, lag=0)
    assert ids(receiver) == ["after"]


@pytest.mark.one_database
async def test_subscriptions_that_match_nothing_neither_read_nor_write(server, subscribe, monkeypatch):
    idle = [await subscribe(event_types=["work.*"]), await subscribe(match_sources=["elsewhere"])]
    busy = await subscribe()
    await server.owner.publish(an_event())
    await busy.reaches(delivered=1)

    before = {hook.id: await server.services.store.read(lambda tx, id=hook.id: read_progress(tx, id)) for hook in idle}
    capture, pages = LogFeed.capture, []

    def counting(feed, filter, first, last):
        pages.append((filter.event_types, filter.sources))
        return capture(feed, filter, first, last)

    monkeypatch.setattr(LogFeed, "capture", counting)
    for _ in range(10):
        await server.owner.publish(an_event())
    await busy.reaches(delivered=11)
    assert set(pages) == {(("cost.sampled",), ())}
    for hook in idle:
        assert await server.services.store.read(lambda tx, id=hook.id: read_progress(tx, id)) == before[hook.id]
        assert (await hook.status())["lag"] == 0


@pytest.mark.one_database
async def test_a_wildcard_means_what_the_role_may_read_and_says_what_it_leaves_out(owner, subscribe, receiver):
    hook = await subscribe(event_types=["*"])
    assert hook.answer["left_out"] == ["edge.observed", "guardrail.observed", "metric.sampled"]
    await owner.publish(an_event("edge.observed"), an_event())
    await hook.reaches(delivered=1, denied=0, lag=0)
    assert [event["Type"] for event in receiver.events] == ["cost.sampled"]
    assert (await hook.change(role="auditor"))["left_out"] == []


async def test_a_replay_keeps_event_ids_under_new_delivery_ids_and_reaches_back(server, subscribe, receiver):
    [old] = await server.owner.publish(an_event(id="old"))
    hook = await subscribe()
    [new] = await server.owner.publish(an_event(id="new"))
    await hook.reaches(delivered=1)
    await server.restart()

    answer = await server.owner.post(f"{hook.path}/replay", json={"from_seq": old["seq"]})
    assert (answer.status_code, answer.json()["from_seq"]) == (202, old["seq"])
    await hook.do("replay", from_seq=new["seq"], to_seq=new["seq"])
    status = await hook.reaches(delivered=4, lag=0)

    assert ids(receiver) == ["new", "new", "new", "old"]
    assert len({request.headers["X-Olivares-Delivery"] for request in receiver.requests}) == 4
    assert len({request.body for request in receiver.requests}) == 2
    assert [replay["status"] for replay in status["replays"]] == ["done", "done"]
    assert [found["origin"] for found in await hook.deliveries()] == ["replay", "live", "replay", "replay"]
    of_old = await hook.deliveries(event_seq=old["seq"])
    assert [found["event_id"] for found in of_old] == ["old"]


async def test_a_long_replay_under_the_current_filter_survives_a_restart(server, subscribe, receiver):
    events = [an_event(source="kept" if number >= 3000 else "dull") for number in range(4200)]
    await server.owner.publish(*events)
    hook = await subscribe(enabled=False, batch_size=200, match_sources=["kept"])
    await hook.do("replay", from_seq=0)
    await hook.delivery(status="queued")
    assert (await hook.reaches(lag=1200))["replays"][0]["status"] == "running"
    await server.restart()
    await hook.change(enabled=True)
    await hook.reaches(delivered=1200, lag=0)
    assert ids(receiver) == sorted(event["ID"] for event in events[3000:])


@pytest.mark.one_database
async def test_a_replay_of_nothing_is_refused_by_field(owner, subscribe):
    hook = await subscribe()
    for body, field in [({"from_seq": 99}, "from_seq"), ({"from_seq": 2, "to_seq": 1}, "to_seq"), ({}, "from_seq")]:
        answer = await owner.post(f"{hook.path}/replay", json=body)
        assert (answer.status_code, answer.json()["error"]["field"]) == (400, field)
    assert (await owner.get(f"{EVENTING}/deliveries?cursor=nonsense")).status_code == 400
