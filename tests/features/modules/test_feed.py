import asyncio

import pytest

from factbus.bus.nats import NatsBus
from tests.support.facts import an_event, eventually

pytestmark = pytest.mark.one_database

MODULE = """
heard = []
broken = []

def hear(event):
    if broken:
        raise KeyError(event.payload)
    heard.append(event)

def install(bus):
    bus._retry_delays = (0,)
    bus.subscribe(hear, name="listener")
"""


@pytest.fixture
def installed_module(tmp_path, monkeypatch):
    metadata = tmp_path / "listener-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: listener\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[factbus.modules]\nlistener = installed_listener:install\n")
    (tmp_path / "installed_listener.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("installed_listener")
    module.heard.clear()
    module.broken.clear()
    return module


async def test_an_installed_module_hears_live_events_once_across_a_clean_restart(installed_module, start_server):
    server = await start_server()
    await server.caller("viewer")  # a durable `admin.recorded`, which must stay off the bus
    await server.owner.publish(an_event(id="before"))
    await server.restart()
    assert [event.id for event in installed_module.heard] == ["before"]
    await server.owner.publish(an_event("edge.observed", id="after"))
    await server.stop()
    assert [event.id for event in installed_module.heard] == ["before", "after"]


async def test_intake_goes_on_while_nats_is_down_and_the_bus_catches_up(start_server, nats_server):
    server, heard = await start_server(nats=nats_server.url), set()

    async def readiness():
        return (await server.owner.ok("GET", "/readyz"))["status"]

    async def is_degraded():
        return await readiness() == "degraded"

    async def hears_something():
        await server.owner.publish(an_event())
        return heard

    async with NatsBus(nats_server.url) as elsewhere:
        elsewhere.subscribe(lambda event: heard.add(event.id), name="elsewhere")
        await eventually(hears_something)
        await asyncio.to_thread(nats_server.stop)
        await eventually(is_degraded)
        await server.owner.publish(an_event(id="during"))
        await asyncio.to_thread(nats_server.start)
        await eventually(lambda: "during" in heard)
    assert await readiness() == "ok"


@pytest.mark.one_database("sqlite", "postgres")
async def test_an_event_that_a_module_gave_up_on_is_reported_and_fed_again(installed_module, server, owner, cli):
    async def dead_letters():
        return (await owner.ok("GET", "/v1/bus/dead-letters"))["items"]

    async def has_dead_letters(count):
        return len(await dead_letters()) == count

    installed_module.broken.append(True)
    await owner.publish(an_event(id="refused"))
    await eventually(lambda: has_dead_letters(2))  # the event, and the finding about it, which raises no other
    [finding] = await owner.events("finding.reported")
    assert (finding["Payload"]["Kind"], finding["Payload"]["SubjectRef"]) == ("module_gave_up", "listener")

    before = (await cli("bus", "dead-letters", "--json")).json[0]
    assert (before["event_id"], before["error"]) == ("refused", "KeyError")
    assert (await cli("bus", "redeliver", "--event", "refused", "--json")).json["queued"] == 1
    await server.services.bus.flush()
    assert (await dead_letters())[0]["failed_at"] != before["failed_at"]

    await server.restart()
    installed_module.broken.clear()
    assert (await cli("bus", "redeliver", "unknown")).code == 1
    assert (await cli("bus", "redeliver", "listener")).code == 0
    await eventually(lambda: has_dead_letters(0))
    assert [event.id for event in installed_module.heard] == ["refused", finding["ID"]]


@pytest.mark.parametrize("while_running", [True, False])
async def test_a_wiped_stream_is_fed_again_as_far_back_as_it_keeps(start_server, nats_server, clock, while_running):
    server, heard = await start_server(nats=nats_server.url), []
    await server.owner.publish(an_event(id="too-old"))
    clock.advance(days=2)
    await server.owner.publish(an_event(id="unread"))
    await server.stop()
    if while_running:
        await server.start()
    await asyncio.to_thread(nats_server.wipe)
    if not while_running:
        await server.start()
    async with NatsBus(nats_server.url) as elsewhere:
        elsewhere.subscribe(lambda event: heard.append(event.id), name="elsewhere")
        await eventually(lambda: heard)
    assert heard == ["unread"]
