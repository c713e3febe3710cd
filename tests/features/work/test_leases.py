"""One holder at a time, and a holder that has lost its lease can change nothing."""

import asyncio
from hashlib import sha256

import pytest

from tests.support.work import EVIDENCE, Worker, agent, announced, facts, refusal, refused, types

STALE = 409, "stale_fence"


async def test_one_of_fifty_simultaneous_acquirers_wins(server, start_server, database, admin, ada):
    other = await start_server() if database else server
    callers = ada.caller, other.using(ada.caller.token)
    id = await admin.ready()
    rivals = (Worker(callers[number % 2], f"s{number}").lease(id) for number in range(50))
    outcomes = await asyncio.gather(*rivals, return_exceptions=True)
    [winner] = [outcome for outcome in outcomes if isinstance(outcome, dict)]
    assert {outcome.error["code"] for outcome in outcomes if outcome is not winner} == {"lease_held"}
    [fact] = await facts(server, "lease.*")
    assert (fact["holder_sid"], fact["fence"], fact["holder_agent_ref"]) == (winner["holder_sid"], 1, "ada")


async def test_simultaneous_claims_each_get_their_own_item(admin, ada):
    ids = {await admin.ready() for _ in range(6)}
    claims = await asyncio.gather(*(ada.claim() for _ in range(10)))
    assert sorted(claim["work_item_id"] for claim in claims if claim) == sorted(ids)


async def test_claim_takes_the_most_urgent_item_that_the_caller_may(admin, ada):
    await admin.draft(priority=9)
    await admin.ready(priority=9, owner="agent:bob")
    older, newer, urgent = await admin.ready(), await admin.ready(), await admin.ready(priority=5, owner="agent:ada")
    assert await ada.claim(workspace_id="018f0000-0000-7000-8000-000000000001") is None
    assert [(await ada.claim())["work_item_id"] for _ in range(3)] == [urgent, older, newer]
    assert await ada.claim() is None

    waiting = asyncio.create_task(ada.list("/work-items/claimable", wait=30))
    late = await admin.ready()
    assert [item["id"] for item in await waiting] == [late]


async def test_paused_holder_that_wakes_after_a_takeover_changes_nothing(server, admin, ada):
    id = await admin.ready(acceptance=["It balances"], owner="agent:ada")
    fence = (await ada.lease(id))["fence"]
    why = {"force": True, "reason": "It has hung"}
    assert await refused(ada.lease(id, "takeover")) == (403, "forbidden")
    assert await refused(admin.lease(id, "takeover")) == (409, "lease_held")
    assert (await refusal(admin.lease(id, "takeover", force=True))).error["field"] == "reason"
    assert (await refusal(admin.lease(id, "takeover", **why))).error["field"] == "decision_id"
    decision = await admin.decide(id)
    assert (await admin.lease(id, "takeover", decision_id=decision, **why))["fence"] == fence + 1
    before = await admin.item(id), await facts(server)

    attempts = {
        "item.submit": {},
        "item.block": {"reason": "I am stuck"},
        "item.fail": {"reason": "I give up"},
        "item.assign": {"owner": "agent:bob"},
        "acceptance.evaluate": {"key": "c1", "state": "passed", **EVIDENCE},
    }
    for command, fields in attempts.items():
        assert await refused(ada.do(id, command, fence=fence, **fields)) == STALE
        assert await refused(ada.do(id, command, **fields)) == (409, "lease_held")
    for command in ("renew", "release"):
        assert await refused(ada.lease(id, command, fence=fence)) == STALE
        assert await refused(ada.lease(id, command, fence=fence + 1, holder_sid=admin.sid)) == (403, "not_holder")
    assert await refused(ada.post("/handoffs", work_item_id=id, target="agent:bob", fence=fence)) == STALE
    assert (await ada.post("/holders/end", holder_sid=admin.sid))["work_item_ids"] == []
    assert (await admin.item(id), await facts(server)) == before

    first, forced = await facts(server, "lease.acquired")
    assert forced.keys() - first.keys() == {"forced", "severity", "decision_id", "takeover_reason_hash"}
    assert (forced["decision_id"], forced["takeover_reason_hash"]) == (decision, sha256(b"It has hung").hexdigest())


async def test_fence_rises_at_each_acquisition_and_each_end(server, admin, ada, bob):
    id = await admin.ready()
    first = await ada.lease(id, ttl_seconds=60)
    renewed = await ada.lease(id, "renew", fence=1, ttl_seconds=600)
    assert (renewed["fence"], renewed["version"]) == (1, first["version"])
    assert renewed["expires_at"] > first["expires_at"]
    assert await refused(ada.lease(id, "renew", fence=1, holder_sid="another")) == STALE
    await ada.lease(id, "release", fence=1)
    await bob.lease(id)
    await admin.lease(id, "revoke", reason="It is looping")
    await admin.lease(id, "takeover")
    await admin.do(id, "item.assign", owner="agent:bob")
    assert await refused(ada.lease(id)) == (403, "not_owner")

    story = await facts(server, "lease.*")
    assert [(it["command"], it["fence"], it["status"], it.get("end_reason_code")) for it in story] == [
        ("lease.acquire", 1, "active", None),
        ("lease.renew", 1, "active", None),
        ("lease.release", 2, "ready", "holder_released"),
        ("lease.acquire", 3, "active", None),
        ("lease.revoke", 4, "blocked", "admin_revoked"),
        ("lease.takeover", 5, "active", None),
        ("item.assign", 6, "ready", "holder_released"),
    ]
    assert story[4]["end_reason_hash"] == sha256(b"It is looping").hexdigest()
    assert len({it["lease_id"] for it in story}) == 1
    assert not any("forced" in it for it in story)


async def test_third_expiry_in_a_row_blocks_the_item(server, clock, admin, ada):
    id = await admin.ready()
    for expiries, status in enumerate(["ready", "ready", "blocked"], 1):
        await ada.lease(id, ttl_seconds=60)
        if expiries == 2:
            await server.stop()
        clock.advance(seconds=61)
        if expiries == 2:
            await server.restart()
        ended = await announced(server, "lease.ended", expiries)
        assert (len(ended), ended[-1]["status"], ended[-1]["end_reason_code"]) == (expiries, status, "lease_expired")
    await admin.do(id, "item.unblock")
    await ada.lease(id, ttl_seconds=60)
    clock.advance(seconds=61)
    assert (await admin.item(id))["status"] == "ready"


async def test_lease_is_over_the_instant_it_lapses(server, clock, admin, ada, bob, slow_timers):
    id = await admin.ready()
    await ada.lease(id, ttl_seconds=60)
    clock.advance(seconds=60)
    assert await refused(ada.lease(id, "renew", fence=1)) == STALE
    assert await refused(ada.do(id, "item.submit", fence=1)) == STALE
    assert (await bob.lease(id))["fence"] == 3
    assert types(await facts(server, "lease.*")) == ["lease.acquired", "lease.ended", "lease.acquired"]


async def test_leases_end_with_their_session_or_token(server, admin, ada):
    ids = [await admin.ready() for _ in range(3)]
    await ada.lease(ids[0], holder_sid="crashed")
    await ada.lease(ids[1])
    await (await agent(server, "ada")).lease(ids[2])
    assert await ada.post("/holders/end", holder_sid="crashed") == {"work_item_ids": [ids[0]]}
    await server.owner.ok("DELETE", f"/v1/tokens/{ada.caller.token_id}")
    assert [(await admin.item(id))["status"] for id in ids] == ["ready", "ready", "active"]
    assert await admin.post("/holders/end", holder_sid=ada.sid) == {"work_item_ids": [ids[2]]}
    ended = await facts(server, command="lease.owner_died", end_reason_code="owner_session_died")
    assert [fact["work_item_id"] for fact in ended] == ids


@pytest.mark.one_database
async def test_ttl_is_five_minutes_unless_given_and_at_most_an_hour(admin, ada):
    id = await admin.ready()
    for ttl in (0, 3601):
        assert (await refusal(ada.lease(id, ttl_seconds=ttl))).error["field"] == "ttl_seconds"
    await ada.lease(id)
    assert (await ada.get(f"/work-items/{id}/lease"))["item"]["lease"]["ttl_seconds"] == 300
