"""What has not arrived can be listed, counted and given up, however much of it there is."""

import pytest

from factbus.features.webhooks import queue, status
from tests.features.webhooks.conftest import EVENTING
from tests.support.facts import an_event


@pytest.fixture(autouse=True)
def most_of_a_backlog_stays_in_the_log(monkeypatch):
    monkeypatch.setattr(queue, "WINDOW", 4)
    monkeypatch.setattr(queue, "PAGE", 2)


async def every_page(caller, **query):
    found, more = [], {}
    while True:
        page = await caller.ok("GET", f"{EVENTING}/deliveries", limit=7, **query, **more)
        found += page["items"]
        if not page["has_more"]:
            return found
        more = {"cursor": page["cursor"]}


async def test_a_whole_backlog_is_listed_under_the_ids_that_it_arrives_with(server, owner, subscribe, receiver):
    hook = await subscribe(enabled=False, event_types=["cost.sampled", "audit.recorded"], match_sources=["api"])
    other = await subscribe(enabled=False, event_types=["finding.*"])
    first, *_ = await owner.publish(*(an_event(type) for type in ["cost.sampled", "finding.reported"] * 10))
    await hook.do("replay", from_seq=first["seq"], to_seq=first["seq"] + 3)
    await hook.change(event_types=["finding.reported"])
    await owner.publish(an_event(), an_event("finding.reported", id="latest"))
    for each in hook, other:
        await each.delivery(status="queued")

    queued = await every_page(owner, status="queued", subscription=hook.id)
    assert len(queued) == (await hook.status())["lag"] == 30 + 6 + 1
    assert len(await every_page(owner)) == 37 + 11
    assert len(await every_page(owner, event_type="cost.sampled")) == 10 + 2
    assert await every_page(owner, event_type="finding.*") == []
    latest = f"{EVENTING}/deliveries/{queued[0]['id']}"
    assert await owner.ok("GET", latest) == queued[0] | {"event_id": "latest", "history": []}
    assert (await owner.post(f"{latest}/redeliver")).status_code == 409
    assert (await (await server.tenant("acme")).get(latest)).status_code == 404

    await hook.change(enabled=True)
    await hook.reaches(delivered=37, lag=0)
    arrived = {request.headers["X-Olivares-Delivery"]: request.json()["ID"] for request in receiver.requests}
    assert arrived == {delivery["id"]: delivery["event_id"] for delivery in queued}


@pytest.mark.one_database
async def test_a_lag_too_long_to_count_says_so(cli, owner, subscribe, monkeypatch):
    hook = await subscribe(enabled=False)
    await owner.publish(*(an_event() for _ in range(20)))
    await hook.reaches(lag=20, lag_is_partial=False)
    monkeypatch.setattr(status, "COUNTED_AHEAD", 5)
    assert (await hook.status())["lag_is_partial"]
    assert "at least" in (await cli("subscriptions", "show", "hook")).out


async def test_a_discarded_dead_letter_is_gone_for_good_and_on_the_record(server, owner, subscribe, receiver):
    receiver.answers(400, 400, 200)
    hook = await subscribe()
    await owner.publish(an_event(id="hopeless"), an_event(id="worth-it"))
    await hook.reaches(dead=2)
    path = f"{EVENTING}/deliveries/{(await hook.delivery(event_id='hopeless'))['id']}"
    assert (await (await server.caller("editor")).delete(path)).status_code == 403
    assert [(await owner.delete(path)).status_code for _ in range(2)] == [204, 404]
    assert (await owner.events("admin.recorded"))[-1]["Payload"]["action"] == "delivery.discarded"

    await server.restart()
    assert await hook.do("redeliver") == {"queued": 1}
    await hook.reaches(dead=0, delivered=1, lag=0)
    assert [event["ID"] for event in receiver.events[2:]] == ["worth-it"]


@pytest.mark.one_database
async def test_mending_an_ordered_subscription_does_not_wait_out_the_retry(owner, subscribe, receiver, start_receiver):
    receiver.answers(503)
    hook = await subscribe(ordered=True, retry_delays=["8h"])
    await owner.publish(an_event(id="first"), an_event(id="second"))
    await hook.delivery(last_status="http_503")
    mended = await start_receiver()
    await hook.change(endpoint=mended.url)
    await hook.reaches(delivered=2)
    assert [event["ID"] for event in mended.events] == ["first", "second"]


@pytest.mark.one_database
async def test_a_replay_from_the_next_position_has_nothing_to_do(owner, subscribe):
    hook = await subscribe()
    next_seq = (await owner.ok("GET", "/v1/events"))["next_seq"]
    assert (await hook.do("replay", from_seq=next_seq))["status"] == "done"
