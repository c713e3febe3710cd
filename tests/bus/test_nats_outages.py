"""The broker goes away, freezes or forgets, and the bus recovers without a restart."""

import asyncio
import shutil
from contextlib import suppress

import nats
import pytest
from structlog.testing import capture_logs

from factbus.bus.nats import NatsBus
from factbus.errors import UnavailableError
from tests.bus.listening import cost, costs, eventually, ids, listen


@pytest.fixture
async def bus(nats_server):
    async with NatsBus(nats_server.url, timeout_seconds=20, ack_wait_seconds=0.5) as bus:
        yield bus


@pytest.fixture
async def listeners(bus):
    """An unnamed and a named subscriber that have handled events 0 to 4."""
    both = [listen(bus), listen(bus, name="billing")]
    await bus.publish_all(costs(5))
    await all_hear(both, 5)
    return both


async def all_hear(listeners, count):
    await eventually(lambda: all(set(listener.ids) == set(ids(count)) for listener in listeners))


class Proxy:
    """Passes bytes to the broker until it is told to cut."""

    def __init__(self, port):
        self.port = port
        self.writers = []

    async def serve(self, reader, writer):
        broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers += [writer, broker_writer]
        with suppress(asyncio.CancelledError):
            await asyncio.gather(self.copy(reader, broker_writer), self.copy(broker_reader, writer))

    async def copy(self, reader, writer):
        with suppress(OSError):
            while (data := await reader.read(4096)) and not writer.is_closing():
                writer.write(data)
        writer.close()

    def cut(self):
        while self.writers:
            self.writers.pop().transport.abort()


async def test_after_a_restart_delivery_goes_on(nats_server, bus, listeners):
    nats_server.restart()
    await bus.publish_all(costs(5, 15))
    await all_hear(listeners, 15)
    assert listeners[0].ids == ids(15)


async def test_an_empty_store_gets_its_stream_and_consumers_back(nats_server, bus, listeners):
    nats_server.wipe()
    async with NatsBus(nats_server.url) as quicker:
        await quicker.publish_all(costs(5, 15))
    await all_hear(listeners, 15)
    assert listeners[0].ids == ids(15)


async def test_a_deleted_stream_is_noticed_with_nobody_publishing(nats_server, bus, listeners):
    async with await nats.connect(nats_server.url) as operator:
        jetstream = operator.jetstream()
        await jetstream.delete_stream("FACTBUS")
        async with asyncio.timeout(20):
            while [stream.state.consumer_count for stream in await jetstream.streams_info()] != [2]:
                await asyncio.sleep(0.02)
    await bus.publish_all(costs(5, 8))
    await all_hear(listeners, 8)


async def test_publishing_straight_after_the_stream_is_deleted_works(nats_server, bus, listeners):
    async with await nats.connect(nats_server.url) as operator:
        await operator.jetstream().delete_stream("FACTBUS")
    await bus.publish_all(costs(5, 8))
    await all_hear(listeners, 8)


async def test_deleted_consumers_are_made_again(nats_server, bus, listeners):
    async with await nats.connect(nats_server.url) as operator:
        for consumer in await operator.jetstream().consumers_info("FACTBUS"):
            await operator.jetstream().delete_consumer("FACTBUS", consumer.name)
    await bus.publish_all(costs(5, 8))
    await all_hear(listeners, 8)
    assert listeners[0].ids == ids(8)


async def test_a_store_restored_from_an_older_copy_hides_no_new_event(nats_server, bus, listeners, tmp_path):
    nats_server.stop()
    shutil.copytree(nats_server.store, tmp_path / "copy")
    nats_server.start()
    await bus.publish_all(costs(5, 10))
    await all_hear(listeners, 10)
    nats_server.stop()
    shutil.rmtree(nats_server.store)
    shutil.copytree(tmp_path / "copy", nats_server.store)
    nats_server.start()
    await bus.publish_all(costs(10, 13))
    await all_hear(listeners, 13)


async def test_a_truncated_block_stops_no_later_event(nats_server, bus, listeners):
    nats_server.stop()
    (block,) = nats_server.store.rglob("*.blk")
    block.write_bytes(block.read_bytes()[: block.stat().st_size // 2])
    nats_server.start()
    await bus.publish_all(costs(5, 10))
    await all_hear(listeners, 10)


async def test_it_starts_without_the_broker_says_so_once_and_recovers(nats_server):
    nats_server.stop()
    with capture_logs() as logs:
        async with NatsBus(nats_server.url, timeout_seconds=0.5) as bus:
            listener = listen(bus)
            assert not bus.healthy
            for refused in (bus.publish(cost("refused")), bus.flush()):
                with pytest.raises(UnavailableError, match=nats_server.url):
                    await refused
            nats_server.start()
            await eventually(lambda: bus.healthy)
            await bus.publish(cost(0))
            await bus.flush()
    assert listener.ids == ["0"]
    assert [line["event"] for line in logs] == ["bus_nats_down", "bus_nats_up"]


async def test_it_outlasts_the_clients_own_budget_of_sixty_attempts(nats_server, bus, listeners, monkeypatch):
    monkeypatch.setattr("factbus.bus.jetstream.reconnecting.LONGEST_PAUSE_SECONDS", 0.001)
    attempts = []

    def hang_up(reader, writer):
        attempts.append(writer.close())

    nats_server.stop()
    async with await asyncio.start_server(hang_up, "127.0.0.1", nats_server.port):
        await eventually(lambda: len(attempts) > 100)
    assert not bus.healthy
    nats_server.start()
    await bus.publish(cost(5))
    await all_hear(listeners, 6)


async def test_a_frozen_broker_turns_health_red_until_it_thaws(nats_server, bus, listeners):
    nats_server.pause()
    publishing = asyncio.create_task(bus.publish_all(costs(5, 10)))
    await eventually(lambda: not bus.healthy)
    nats_server.resume()
    await publishing
    await all_hear(listeners, 10)
    assert listeners[0].ids == ids(10)


async def test_closing_does_not_hang_on_a_frozen_broker(nats_server):
    async with asyncio.timeout(20), NatsBus(nats_server.url, drain_seconds=0.1) as bus:
        listen(bus, name="billing")
        await bus.publish(cost(0))
        nats_server.pause()
    assert not bus.healthy


async def test_twenty_cuts_under_load_lose_nothing(nats_server):
    proxy = Proxy(nats_server.port)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as server:
        url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with NatsBus(url, timeout_seconds=20, ack_wait_seconds=0.5) as bus:
            listeners = [listen(bus), listen(bus, name="billing")]
            for cut in range(20):
                publishing = asyncio.create_task(bus.publish_all(costs(cut * 100, cut * 100 + 100)))
                await asyncio.sleep(cut / 1000)
                proxy.cut()
                await publishing
                await bus.flush()
            await all_hear(listeners, 2000)
    assert listeners[0].ids == ids(2000)
