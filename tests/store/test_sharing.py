import asyncio
import threading
import time

import pytest
import sqlalchemy as sa

from factbus.store.engines import READERS
from factbus.store.failures import StoreUnavailableError
from factbus.store.giving_way import giving_way, small_write
from factbus.store.opening import open_store
from factbus.store.sharing import FairQueue, working_for
from factbus.store.tables import duties

ENDLESS = sa.text("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n")
ASLEEP = sa.text("SELECT pg_sleep(600)")


@pytest.fixture
async def store(database, tmp_path):
    async with open_store(tmp_path / "data", database=database) as store:
        yield store


def test_tenants_take_turns_by_the_time_that_they_have_used():
    queue, costs, served = FairQueue(1), {"slow": 3, "quick": 1}, []
    for tenant in ["slow"] * 3 + ["quick"] * 6:
        queue.put(tenant, tenant)
    while tenant := queue.take_if(bool):
        served.append(tenant[0])
        queue.finish(tenant, costs[tenant])
    assert "".join(served) == "sqqqsqqqs"


def test_a_tenant_saves_nothing_up_while_it_is_idle():
    queue, served = FairQueue(1), []
    for _ in range(50):
        queue.put("busy", "busy")
        queue.finish(queue.take(), 1)
    for tenant in ["busy", "new"] * 3:
        queue.put(tenant, tenant)
    while tenant := queue.take_if(bool):
        served.append(tenant[0])
        queue.finish(tenant, 1)
    assert "".join(served) == "nbnbnb"


async def test_one_tenants_slow_reads_leave_a_connection_for_the_others(store):
    released = threading.Event()
    with working_for("noisy"):
        slow = [asyncio.create_task(store.read(lambda tx: released.wait())) for _ in range(3 * READERS)]
    await asyncio.sleep(0)
    try:
        with working_for("quiet"):
            assert await asyncio.wait_for(store.read(lambda tx: "answered"), 10) == "answered"
    finally:
        released.set()
    assert all(await asyncio.gather(*slow))


async def test_a_write_does_not_wait_for_another_tenants_backlog(store):
    released, order = threading.Event(), []

    def slow(tx):
        released.wait()
        order.append("noisy")
        threading.Event().wait(0.005)

    with working_for("noisy"):
        backlog = [asyncio.create_task(store.write(slow)) for _ in range(60)]
    await asyncio.sleep(0)
    with working_for("quiet"):
        single = asyncio.create_task(store.write(lambda tx: order.append("quiet")))
    await asyncio.sleep(0)
    released.set()
    await asyncio.gather(single, *backlog)
    assert order.index("quiet") < 30


@pytest.mark.parametrize("side", ["read", "write"])
async def test_slow_sql_is_stopped_at_its_deadline(store, side):
    ended = threading.Event()

    def slow(tx):
        if side == "write":
            tx.insert_rows(duties, [("undone", None, 0)])
        try:
            tx.scalar(ASLEEP if tx.is_postgres else ENDLESS)
        finally:
            ended.set()

    await getattr(store, side)(lambda tx: None)  # so that the short deadline is not spent on connecting
    with pytest.raises(StoreUnavailableError):
        await getattr(store, side)(slow, seconds=0.5)
    assert await asyncio.to_thread(ended.wait, 10)
    assert await store.write(lambda tx: tx.rows(sa.select(duties))) == []
    assert not store.writer.is_failing


async def test_an_edit_moves_only_its_own_tenants_revision(store):
    async def revisions():
        return [await store.revision(tenant_id) for tenant_id in (1, 2, None)]

    before = await revisions()
    await store.write(lambda tx: store.revise(tx, 1))
    assert [now != then for now, then in zip(await revisions(), before, strict=True)] == [True, False, True]


@pytest.mark.one_database
@pytest.mark.parametrize(
    ("side", "writer", "pauses"), [("read", "quiet", True), ("read", "noisy", False), ("write", "quiet", False)]
)
async def test_a_long_read_gives_way_to_another_tenants_write_and_still_ends(store, monkeypatch, side, writer, pauses):
    slept, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: slept.append(sleep(seconds)))

    def work(tx):
        sleep(0.01)
        return sum(giving_way(range(1000)))

    with small_write(writer), working_for("noisy"):
        assert await getattr(store, side)(work) == 499_500
    assert bool(slept) == pauses


@pytest.mark.one_database
async def test_many_short_reads_give_way_as_one_long_one_does(store, monkeypatch):
    slept, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: slept.append(sleep(seconds)))
    with working_for("busy"):
        for _ in range(50):
            await store.read(lambda tx: sleep(0.005))
        with small_write("quiet"):
            await store.read(lambda tx: None)
    assert slept
