import asyncio
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest

from factbus.server.running import run_server
from factbus.server.settings import Settings
from factbus.store.leased_tasks import LEASE_SECONDS, LeasedTasks, TaskLostError
from factbus.store.opening import open_store
from factbus.store.tasks import running
from tests.support.chain import chain_of
from tests.support.facts import an_event, eventually

pytestmark = pytest.mark.one_database("postgres")


@pytest.fixture
async def other(server, start_server):
    return await start_server()


async def test_servers_that_start_together_migrate_once_and_agree_on_one_owner(postgres, start_server):
    empty = postgres.create_database()
    servers = await asyncio.gather(*(start_server(database=empty) for _ in range(3)))
    assert sum(server.services.is_new for server in servers) == 1
    for server in servers:
        assert len((await server.owner.ok("GET", "/v1/tokens"))["items"]) == 1


async def test_two_servers_write_one_chain_and_agree_on_duplicates(server, other):
    events = [an_event() for _ in range(60)]
    sent = await asyncio.gather(*(it.owner.publish(event) for event in events for it in (server, other)))
    assert sum(result["status"] == "accepted" for [result] in sent) == 60
    assert sum(record["event_type"] == "cost.sampled" for record in await chain_of(other)) == 60


async def test_a_revoked_token_and_a_new_policy_apply_on_the_other_servers_next_request(server, other):
    viewer = await server.caller("viewer")
    elsewhere = other.using(viewer.token)
    await server.owner.publish(an_event())
    assert len(await elsewhere.events("cost.sampled")) == 1
    cedar = 'forbid (principal, action, resource) when { resource.type == "cost.sampled" };'
    await server.owner.ok("POST", "/v1/m/governance/policies", {"name": "hide", "spec": {"cedar": cedar}})
    assert await elsewhere.events("cost.sampled") == []
    await server.owner.ok("DELETE", f"/v1/tokens/{viewer.token_id}")
    assert (await elsewhere.get("/v1/events")).status_code == 401


async def test_a_follower_is_woken_by_notification_not_by_polling(server, other):
    heard = []
    other.services.store.signals.listen("greeting", heard.append)

    async def greeted():
        await server.services.store.write(lambda tx: tx.signal("greeting", "hello"))
        return heard

    assert (await eventually(greeted))[0] == "hello"
    waiting = asyncio.create_task(other.owner.ok("GET", "/v1/events", type="cost.sampled", wait=50))
    await server.owner.publish(an_event(id="news"))
    assert [event["ID"] for event in (await waiting)["items"]] == ["news"]


async def test_a_server_outlives_the_loss_of_its_connections(server, postgres):
    await server.owner.publish(an_event())
    postgres.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()")

    async def accepted():
        answer = await server.owner.post("/v1/events", json=an_event(id="after"))
        assert answer.status_code in {200, 503}
        return answer.status_code == 200

    await eventually(accepted)


async def test_a_server_that_stops_leaves_the_address_of_another_in_a_shared_folder(database, tmp_path):
    settings = Settings(data=tmp_path, database=database, listen="127.0.0.1:0", grpc_listen="off")
    async with AsyncExitStack() as first:
        await first.enter_async_context(run_server(settings))
        async with run_server(settings) as second:
            await first.aclose()
            assert (tmp_path / "server.url").read_text().strip() == second.url
    assert not (tmp_path / "server.url").exists()


class Worker:
    """A server that has nothing to do but hold tasks."""

    def __init__(self, store):
        self.store, self.tasks, self.held = store, LeasedTasks(store), {}
        self.tasks.add("job", self.work, lambda tx: map(str, range(40)))

    async def work(self, task):
        self.held[task.key] = task
        try:
            await asyncio.Event().wait()
        finally:
            del self.held[task.key]


@pytest.mark.parametrize("seconds", [LEASE_SECONDS + 1, -3600], ids=["time passes", "the clock is set back"])
async def test_tasks_are_spread_move_when_a_server_stalls_and_fence_it_out(database, tmp_path, clock, seconds):
    async with (
        open_store(tmp_path, database=database, clock=clock) as one,
        open_store(tmp_path, database=database, clock=clock) as two,
    ):
        lasting, stalling = Worker(one), Worker(two)
        async with running(lasting.tasks.run):
            async with running(stalling.tasks.run):
                await eventually(lambda: 0 < len(stalling.held) < 40 == len(lasting.held.keys() ^ stalling.held.keys()))
            stale = next(iter(stalling.held.values()))
            await two.write(stale.check)

            clock.shift += timedelta(seconds=seconds)
            await eventually(lambda: len(lasting.held) == 40)
            assert lasting.held[stale.key].fence > stale.fence
            with pytest.raises(TaskLostError):
                await two.write(stale.check)
        await asyncio.gather(lasting.tasks.resign(), stalling.tasks.resign())
