import asyncio
import threading

import pytest

from factbus.events.payloads import AdminRecorded
from factbus.ledger import append, id_index, log
from tests.support.chain import chain_of
from tests.support.facts import an_event


async def test_many_clients_extend_one_chain_without_a_gap(server):
    acme = await server.tenant("acme")

    async def client():
        return [result for _ in range(4) for result in await acme.publish(*(an_event() for _ in range(25)))]

    results = [result for sent in await asyncio.gather(*(client() for _ in range(32))) for result in sent]
    sealed = {record["event_id"]: record["sequence"] for record in await chain_of(server, "acme")}
    assert len(results) == 3200
    assert all(sealed[result["id"]] == result["seq"] for result in results)


async def test_one_id_sent_fifty_times_at_once_is_one_event(owner):
    results = [it for [it] in await asyncio.gather(*(owner.publish(an_event(id="once")) for _ in range(50)))]
    assert sorted(result["status"] for result in results) == ["accepted"] + ["duplicate"] * 49
    assert len({result["seq"] for result in results}) == 1
    refused = await owner.post("/v1/events", json=an_event(id="once", InputTokens=1))
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "event_id_reused")


async def test_a_change_that_rolls_back_leaves_no_gap_and_no_trace(server):
    ledger = server.services.ledger
    tenant = await ledger.tenant("default")

    def record(number):
        def work(change):
            payload = AdminRecorded(action="test.counted", subject_kind="test", subject_id=str(number))
            change.record("admin.recorded", payload, source="factbus.test")
            if number % 2:
                raise LookupError

        return ledger.change(tenant, work)

    await asyncio.gather(*map(record, range(40)), return_exceptions=True)
    kept = [it["payload"]["subject_id"] for it in await chain_of(server) if it["source"]["service"] == "factbus.test"]
    assert sorted(map(int, kept)) == list(range(0, 40, 2))


async def test_ids_whose_index_hashes_collide_stay_apart(server, monkeypatch):
    monkeypatch.setattr(append, "hash_ids", lambda tenant, ids: dict.fromkeys(ids, 7))
    acme = await server.tenant("acme")
    statuses = [
        (await caller.publish(an_event(id=id)))[0]["status"]
        for caller, id in ((server.owner, "a"), (server.owner, "b"), (acme, "a"), (server.owner, "a"))
    ]
    assert statuses == ["accepted", "accepted", "accepted", "duplicate"]


async def test_an_id_is_still_known_once_its_index_entry_has_settled(owner, monkeypatch):
    monkeypatch.setattr(id_index, "RECORDS_PER_SETTLING", 8)
    events = [an_event() for _ in range(300)]
    first = [result for at in range(0, 300, 20) for result in await owner.publish(*events[at : at + 20])]
    assert await owner.publish(*events) == [result | {"status": "duplicate"} for result in first]


@pytest.mark.one_database("postgres")
async def test_postgres_finds_an_id_without_reading_past_the_others(server):
    await server.owner.publish(*(an_event() for _ in range(1000)))
    tenant = await server.services.ledger.tenant("default")
    wanted = {"tenant": tenant.id, "hashes": list(range(500))}

    def plan(tx):
        return "\n".join(tx.connection.exec_driver_sql(f"EXPLAIN {id_index._FIND_ON_POSTGRES}", wanted).scalars())

    steps = await server.services.store.write(plan)
    assert "event_ids_pkey" in steps
    assert "Filter" not in steps


async def test_a_request_that_breaks_its_commit_fails_alone(server):
    def explode(tx, tenant, drafts):
        if any(draft.id == "poison" for draft in drafts):
            raise LookupError
        return []

    server.services.ledger.steps.append(explode)
    ids = [*"abcdefgh", "poison", *"ijklmnop"]
    answers = await asyncio.gather(*(server.owner.post("/v1/events", json=an_event(id=id)) for id in ids))
    assert [answer.status_code for answer in answers] == [500 if id == "poison" else 200 for id in ids]


async def test_a_follower_crosses_from_disk_to_memory_without_a_seam(server, monkeypatch):
    monkeypatch.setattr(log, "MAX_RECENT_BYTES", 40_000)
    for _ in range(10):
        *_, last = await server.owner.publish(*(an_event() for _ in range(10)))
    ledger, seen = server.services.ledger, []
    async for records, _ in ledger.follow(await ledger.tenant("default"), 1, limit=7):
        seen += [record.seq for record in records]
        if seen[-1] == last["seq"]:
            await server.owner.publish(an_event())
        elif seen[-1] > last["seq"]:
            break
    assert seen == list(range(1, len(seen) + 1))


class Counted:
    name, types = "counted", ("cost.sampled",)

    def __init__(self):
        self.ids = []

    def apply(self, tx, tenant, records):
        tx.after_commit(lambda: self.ids.extend(record.header.event_id for record in records))

    def reset(self, tx, tenant):
        self.ids.clear()


async def test_a_view_sees_each_record_once_however_many_queries_race_and_can_be_rebuilt(server):
    views, view, tenant = server.services.views, Counted(), await server.services.ledger.tenant("default")
    views.add(view)
    ids = [it["id"] for it in await server.owner.publish(*(an_event() for _ in range(20)), an_event("edge.observed"))]
    assert all(await asyncio.gather(*(views.catch_up(tenant, "counted") for _ in range(8))))
    assert view.ids == ids[:-1]
    await server.owner.ok("POST", "/v1/views/counted/rebuild")
    assert await views.catch_up(tenant, "counted")
    assert view.ids == ids[:-1]


@pytest.mark.one_database("postgres")
async def test_the_log_grows_while_a_view_is_folding(server):
    folding, may_finish = threading.Event(), threading.Event()

    class Slow(Counted):
        def apply(self, tx, tenant, records):
            folding.set()
            may_finish.wait()
            super().apply(tx, tenant, records)

    views, view, tenant = server.services.views, Slow(), await server.services.ledger.tenant("default")
    await server.owner.publish(an_event(id="before"))
    views.add(view)
    catching_up = asyncio.create_task(views.catch_up(tenant, "counted"))
    try:
        await asyncio.to_thread(folding.wait, 30)
        await server.owner.publish(an_event(id="during"))
        assert view.ids == []
    finally:
        may_finish.set()
    assert await catching_up
    assert await views.catch_up(tenant, "counted")
    assert view.ids == ["before", "during"]


@pytest.mark.one_database
async def test_a_view_that_cannot_catch_up_in_time_says_so(server):
    server.services.views.add(Counted())
    assert not await server.services.views.catch_up(
        await server.services.ledger.tenant("default"), "counted", seconds=0
    )
