"""`with client.work.claim() as job:` keeps its lease alive, gives it back, and says when it is lost."""

import asyncio
import threading
from hashlib import sha256

import pytest

from factbus import AsyncClient, Client, LeaseLostError, NothingToClaimError, PreconditionFailedError
from tests.support.work import announced, facts

pytestmark = pytest.mark.one_database


@pytest.fixture
async def client(server, ada):
    async with AsyncClient(server.url, ada.caller.token) as client:
        yield client


async def test_blocking_job_is_renewed_in_the_background_and_submitted(server, admin, ada):
    id, renewed = await admin.ready(acceptance=["It balances"]), threading.Event()

    def work():
        with Client(server.url, ada.caller.token) as client, client.work.claim(ttl_seconds=3) as job:
            assert renewed.wait(20)
            job.check()
            job.evaluate("c1", evidence="All 412 match", evidence_ref="report.txt")
            job.submit()
        return job

    working = asyncio.create_task(asyncio.to_thread(work))
    await announced(server, "lease.acquired", 2)
    renewed.set()
    job = await working
    assert (job.id, job.item.status, job.lost) == (id, "review", False)
    assert job.item.acceptance[0].evidence_hash == sha256(b"All 412 match").hexdigest()


async def test_leaving_the_block_gives_the_item_back(server, admin, client):
    with pytest.raises(NothingToClaimError):
        await client.work.claim().__aenter__()
    readying = asyncio.create_task(client.work.create("Reconcile the ledger", ready=True))
    async with client.work.claim(wait=30) as job:
        assert job.id == (await readying).id
    with pytest.raises(ZeroDivisionError):
        async with client.work.claim(job.id):
            raise ZeroDivisionError
    assert [fact["command"] for fact in await facts(server, "lease.ended")] == ["lease.release"] * 2
    assert [item.id async for item in client.work.list("ready")] == [job.id]


async def test_holder_is_told_when_its_lease_is_revoked(admin, client):
    id, told = await admin.ready(), asyncio.Event()

    async def work():
        async with client.work.claim(ttl_seconds=2, on_lost=told.set) as job:
            await admin.lease(id, "revoke", reason="It is looping")
            await asyncio.wait_for(told.wait(), 20)
            assert job.lost
            with pytest.raises(LeaseLostError):
                job.check()
            with pytest.raises(LeaseLostError):
                await job.submit()

    with pytest.raises(LeaseLostError, match=id):
        await work()


async def test_holder_that_cannot_reach_the_server_stops_believing_that_it_holds(server, admin, client):
    await admin.ready()
    told = asyncio.Event()

    async def work():
        async with client.work.claim(ttl_seconds=1, on_lost=told.set):
            await server.stop()
            await asyncio.wait_for(told.wait(), 20)

    with pytest.raises(LeaseLostError, match="renewed in time"):
        await work()
    await server.restart()


async def test_job_asks_a_person_and_then_hands_off(server, admin, client, bob, editor):
    id = await admin.ready()
    async with AsyncClient(server.url, bob.caller.token) as bobs, AsyncClient(server.url, editor.caller.token) as erins:

        async def answer():
            [question] = await erins.messages.inbox(wait=30)
            await erins.work.requests.respond(question.decision_request_id, "resolve", choice="Hand it on")
            for respond in (bobs.work.handoffs.reject, bobs.work.handoffs.accept):
                [carrier] = await bobs.messages.inbox(wait=30)
                await respond(carrier.handoff_id)

        answering = asyncio.create_task(answer())
        async with client.work.claim() as job:
            assert (await job.ask("user:erin", "What now?", key="next")).choice == "Hand it on"
            assert [(await job.hand_off("bob")).state for _ in range(2)] == ["rejected", "accepted"]
        await answering
        assert not job.lost
        assert [item.id async for item in bobs.work.list(owner="agent:bob")] == [id]


async def test_conditions_reach_the_server(client):
    first, again = [await client.work.create("Only once", idempotency_key="once") for _ in range(2)]
    assert first == again
    await client.work.transition(first.id, "item.ready", if_match=first.version)
    with pytest.raises(PreconditionFailedError):
        await client.work.transition(first.id, "item.block", reason="Too late", if_match=first.version)
