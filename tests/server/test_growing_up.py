import asyncio

import pytest

from tests.support.cli import run_cli
from tests.support.facts import an_event, eventually

pytestmark = pytest.mark.one_database


async def test_a_sqlite_installation_carries_on_in_postgres(server, postgres, receiver, clock):
    wanted = {"name": "waiting", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
    await server.owner.ok("POST", "/v1/m/eventing/subscriptions", wanted)
    viewer = await server.caller("viewer")
    receiver.answers(503, 200)
    await server.owner.publish(an_event(id="retried"))

    async def is_waiting():
        return (await server.owner.ok("GET", "/v1/m/eventing/deliveries", status="queued"))["items"]

    await receiver.received(1)
    await eventually(is_waiting)
    checkpoint = (await server.owner.get("/v1/ledger/checkpoint")).text
    events = await viewer.events()
    await server.stop()

    url = postgres.create_database()
    copied = await asyncio.to_thread(run_cli, "copy-database", url, "--data", server.data, "--json")
    assert copied.json["rows"]["records"] == len(events)
    await server.restart(database=url)
    assert (await server.owner.get("/v1/ledger/checkpoint")).text == checkpoint
    assert await server.using(viewer.token).events() == events
    assert (await server.owner.publish(an_event(id="retried")))[0]["status"] == "duplicate"
    clock.advance(minutes=1)
    await receiver.received(2)

    again = await asyncio.to_thread(run_cli, "copy-database", url, "--data", server.data)
    assert (again.code, "already holds" in again.err) == (1, True)


async def test_a_running_server_is_not_copied(server, postgres):
    refused = await asyncio.to_thread(run_cli, "copy-database", postgres.create_database(), "--data", server.data)
    assert (refused.code, "Stop that server" in refused.err) == (1, True)
