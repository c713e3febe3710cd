import asyncio
import random
import resource

import httpx

from tests.support.chain import whole_chain
from tests.support.facts import an_event, eventually
from tests.support.servers import Caller, ServerProcess


async def publish_until_gone(caller, acknowledged):
    try:
        while True:
            answer = await caller.post("/v1/events", json=[an_event() for _ in range(10)])
            acknowledged += [result["id"] for result in answer.raise_for_status().json()["results"]]
    except httpx.TransportError:
        pass


async def sealed_ids(caller):
    lines = []
    while page := (await caller.get(f"/v1/ledger/records?from_seq={len(lines) + 1}&limit=1000")).content.splitlines():
        lines += page
    return [record["event_id"] for record in whole_chain(lines) if record["event_type"] == "cost.sampled"]


async def test_what_was_acknowledged_before_a_kill_is_sealed_once_and_delivered(database, tmp_path, receiver):
    chance, acknowledged = random.Random(2), []
    options = ["--allow-endpoint", "127.0.0.1/32", *(["--database", database] if database else [])]
    with ServerProcess(tmp_path / "data", *options) as server:
        async with Caller(server.url, server.owner_token) as owner:
            wanted = {"name": "all", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
            await owner.ok("POST", "/v1/m/eventing/subscriptions", wanted)
            for _ in range(3):
                load = asyncio.gather(*(publish_until_gone(owner, acknowledged) for _ in range(3)))
                enough = len(acknowledged) + chance.randrange(30, 400)
                await eventually(lambda enough=enough: len(acknowledged) >= enough)
                server.kill()
                await load
                await asyncio.to_thread(server.start)

            sealed = await sealed_ids(owner)
            assert len(sealed) == len(set(sealed))
            assert set(acknowledged) <= set(sealed)
            await eventually(lambda: {event["ID"] for event in receiver.events} == set(sealed), seconds=60)


async def test_sigterm_finishes_the_requests_under_way_and_exits_cleanly(tmp_path):
    acknowledged = []
    with ServerProcess(tmp_path / "data") as server:
        async with Caller(server.url, server.owner_token) as owner:
            waiting = asyncio.create_task(owner.get("/v1/events?type=edge.observed&wait=60"))
            load = asyncio.gather(*(publish_until_gone(owner, acknowledged) for _ in range(4)))
            await eventually(lambda: len(acknowledged) > 200)
            assert await asyncio.to_thread(server.terminate) == 0
            await load
            assert (await waiting).status_code == 200
            server.start()
            assert sorted(await sealed_ids(owner)) == sorted(acknowledged)


async def test_a_full_disk_refuses_writes_and_the_server_recovers_with_it(tmp_path):
    with ServerProcess(tmp_path / "data") as server:
        async with Caller(server.url, server.owner_token) as owner:
            before = [result["id"] for result in await owner.publish(an_event())]
            limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
            wal_size = (server.data / "factbus.db-wal").stat().st_size
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (wal_size, limits[1]))

            refused = await owner.post("/v1/events", json=an_event(id="later"))
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert (await owner.get("/readyz")).status_code == 503
            assert await sealed_ids(owner) == before

            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
            assert (await owner.get("/readyz")).status_code == 200
            await owner.publish(an_event(id="later"))
            assert await sealed_ids(owner) == [*before, "later"]
