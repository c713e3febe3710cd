"""After `kill -9` there is no change without its event, and no event without its change."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from types import SimpleNamespace

import httpx

from tests.support.servers import Caller, ServerProcess
from tests.support.work import Worker, assert_told_by, facts


async def keep_working(worker, confirmed, enough):
    def confirm(item):
        confirmed[item["id"]] = item["event_seq"]
        if len(confirmed) >= 16:
            enough.set()

    with suppress(httpx.TransportError):
        while True:
            id = await worker.draft()
            confirm(await worker.do(id, "item.ready"))
            confirm((await worker.lease(id))["item"])
            await worker.send("agent:ada", work_item_id=id)
            confirm(await worker.do(id, "item.submit", fence=1))
            confirm(await worker.do(id, "item.complete"))


async def test_killed_server_keeps_each_change_together_with_its_event(database, tmp_path):
    confirmed, enough = {}, asyncio.Event()
    with ServerProcess(tmp_path / "data", *(["--database", database] if database else [])) as process:
        async with Caller(process.url, process.owner_token) as caller, asyncio.TaskGroup() as workers:
            for number in range(8):
                workers.create_task(keep_working(Worker(caller, f"s{number}"), confirmed, enough))
            await enough.wait()
            process.kill()
        process.start()
        async with Caller(process.url, process.owner_token) as caller:
            items = {item["id"]: item for item in await Worker(caller).list("/work-items", limit=1000)}
            messages = await Worker(caller).list("/messages", limit=1000)
            log = await facts(SimpleNamespace(owner=caller))

    stories = defaultdict(list)
    for fact in log:
        stories[fact["work_item_id"]].append(fact)
    assert stories.keys() == items.keys()
    for id, item in items.items():
        assert_told_by(item, stories[id])
    assert {message["id"] for message in messages} == {fact["message_id"] for fact in log if "message_id" in fact}
    assert all(items[id]["event_seq"] >= event_seq for id, event_seq in confirmed.items())
    assert {item["status"] for item in items.values()} != {"completed"}
