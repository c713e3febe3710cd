"""An item changes hands only if the target agrees to it as it was when offered."""

import asyncio

import pytest

from tests.support.work import announced, facts, refused, types

ILLEGAL = 409, "illegal_transition"


@pytest.fixture
async def item(admin, ada):
    id = await admin.ready(owner="agent:ada")
    await ada.lease(id, ttl_seconds=3600)
    return id


def offer(owner, item, **fields):
    return owner.post("/handoffs", work_item_id=item, target="agent:bob", **fields)


async def test_accepting_changes_the_owner_and_fences_out_the_old_holder(server, clock, item, ada, bob):
    assert await refused(offer(bob, item)) == (403, "not_owner")
    id = (await offer(ada, item, note="Half is done", expires_in_seconds=60))["id"]
    assert await refused(offer(ada, item)) == (409, "handoff_open")
    assert await refused(ada.post(f"/handoffs/{id}/accept")) == (403, "not_recipient")
    [carrier] = await bob.list("/inbox")
    assert (carrier["kind"], carrier["handoff_id"], carrier["content"]) == ("handoff_offer", id, "Half is done")

    await ada.lease(item, "renew", fence=1)
    waiting = asyncio.create_task(ada.get(f"/handoffs/{id}", wait=30))
    await bob.post(f"/handoffs/{id}/accept")
    assert (await waiting)["state"] == "accepted"
    assert await refused(ada.do(item, "item.submit", fence=1)) == (409, "stale_fence")
    assert await refused(ada.lease(item)) == (403, "not_owner")
    clock.advance(seconds=61)
    assert await bob.list("/inbox") == []

    story = (await facts(server))[3:]
    assert types(story) == [
        "handoff.carrier.available",
        "handoff.offered",
        "lease.acquired",
        "owner.changed",
        "lease.ended",
        "message.acknowledged",
        "handoff.accepted",
    ]
    assert [(it["owner_epoch"], it["lease_fence"]) for it in (story[1], story[-1])] == [(1, 1), (2, 2)]
    assert (await bob.claim())["fence"] == 3


@pytest.mark.one_database
@pytest.mark.parametrize("move", ["release", "assign", "cancel"])
async def test_offer_is_stale_once_the_item_has_moved(server, item, admin, ada, bob, move):
    if move != "release":
        await ada.lease(item, "release", fence=1)
    id = (await offer(ada, item))["id"]
    match move:
        case "release":
            await ada.lease(item, "release", fence=1)
        case "assign":
            await admin.do(item, "item.assign", owner="agent:ada")
        case "cancel":
            await admin.do(item, "item.cancel", reason="Not needed")
    before = await facts(server)
    assert await refused(bob.post(f"/handoffs/{id}/accept")) == (409, "stale_offer")
    assert await facts(server) == before
    if move != "cancel":
        await bob.post(f"/handoffs/{(await offer(ada, item))['id']}/accept")
        assert [it["state"] for it in await ada.list("/handoffs")] == ["accepted", "withdrawn"]


async def test_offer_that_ends_any_other_way_leaves_the_owner(server, clock, item, ada, bob, editor):
    rejected = await offer(ada, item)
    await bob.post(f"/handoffs/{rejected['id']}/reject", reason="I am busy")
    withdrawn = await offer(ada, item)
    assert await refused(bob.post(f"/handoffs/{withdrawn['id']}/withdraw")) == (403, "not_owner")
    await ada.call("POST", f"/handoffs/{withdrawn['id']}/withdraw")
    retracted = await offer(ada, item)
    await ada.post(f"/messages/{retracted['message_id']}/retract")
    expired = await offer(ada, item, expires_in_seconds=60)
    clock.advance(seconds=61)
    await announced(server, "handoff.expired")

    for handoff in (rejected, withdrawn, retracted, expired):
        assert await refused(bob.post(f"/handoffs/{handoff['id']}/accept")) == ILLEGAL
    endings = [it["state"] for it in await facts(server, "handoff.*") if "transition" in it]
    assert endings == ["rejected", "withdrawn", "withdrawn", "expired"]
    assert (await facts(server, "message.expired"))[0]["handoff_id"] == expired["id"]
    assert await bob.list("/inbox") == []
    assert (await ada.lease(item, "renew", fence=1))["item"]["owner_epoch"] == 1
    reasons = [(await reader.get(f"/handoffs/{rejected['id']}"))["reason"] for reader in (ada, editor)]
    assert reasons == ["I am busy", None]


async def test_ending_an_item_takes_its_offer_and_requests_out_of_their_inboxes(server, item, ada, bob, editor):
    await offer(ada, item)
    await ada.post("/decision-requests", work_item_id=item, key="tone", question="Which tone?", decider="user:erin")
    await ada.do(item, "item.fail", reason="It cannot be done", fence=1)
    assert await bob.list("/inbox") == await editor.list("/inbox") == []
    assert [it["state"] for it in await facts(server, "handoff.withdrawn")] == ["withdrawn"]
    assert [it["state"] for it in await facts(server, "decision.request.responded")] == ["canceled"]


@pytest.mark.one_database
async def test_offer_is_over_the_instant_its_deadline_passes(server, clock, item, ada, bob, slow_timers):
    id = (await offer(ada, item, expires_in_seconds=60))["id"]
    clock.advance(seconds=60)
    assert await refused(bob.post(f"/handoffs/{id}/accept")) == ILLEGAL
    await offer(ada, item)
    assert len(await facts(server, "handoff.expired")) == 1
