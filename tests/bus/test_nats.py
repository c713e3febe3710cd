"""Named subscribers, deduplication and limits on a real broker."""

import asyncio
import sys

import msgspec
import nats
import pytest
from structlog.testing import capture_logs

from factbus.bus.jetstream import consumers
from factbus.bus.nats import NatsBus
from factbus.errors import InvalidError, MissingExtraError, TooLargeError
from tests.bus.listening import cost, costs, eventually, ids, listen, signal

DOOMED_CONSUMER = """
import asyncio, os, signal, sys
from factbus.bus.nats import NatsBus

async def main():
    async with NatsBus(sys.argv[1], ack_wait_seconds=0.3) as bus:
        bus.subscribe(lambda event: os.kill(os.getpid(), signal.SIGKILL), name="billing")
        await asyncio.sleep(60)

asyncio.run(main())
"""


async def test_a_name_resumes_where_it_left_off(nats_server):
    async with NatsBus(nats_server.url) as bus:
        first = listen(bus, name="billing")
        await bus.publish_all(costs(3))
    async with NatsBus(nats_server.url) as bus:
        await bus.publish_all(costs(3, 6))
    async with NatsBus(nats_server.url) as bus:
        second = listen(bus, name="billing")
        await second.has(3)
    assert (first.ids, second.ids) == (ids(3), ids(3, 6))


async def test_a_name_keeps_its_place_when_its_types_change(nats_server):
    heard = []
    for turn, types in enumerate([{"cost.sampled"}, None, {"workflow.signal"}, {"cost.sampled", "edge.observed"}]):
        async with NatsBus(nats_server.url) as bus:
            listener = listen(bus, name="billing", types=types)
            await bus.publish_all([cost(f"cost {turn}"), signal(f"signal {turn}")])
        heard.append([each for each in listener.ids if each.endswith(str(turn))])
        assert "cost 0" not in listener.ids or turn == 0
    assert heard == [["cost 0"], ["cost 1", "signal 1"], ["signal 2"], ["cost 3"]]


async def test_hosts_share_a_name_and_each_hears_everything_without_one(nats_server):
    async with NatsBus(nats_server.url) as here, NatsBus(nats_server.url) as there:
        sharing = [listen(bus, name="billing", stuck=True) for bus in (here, there)]
        unnamed = [listen(bus) for bus in (here, there)]
        await there.flush()
        await here.publish_all(costs(300))
        for listener in sharing:
            await listener.has(1)
        for listener in sharing:
            listener.gate.set()
        await eventually(lambda: sum(len(each.ids) for each in sharing + unnamed) >= 900)
    assert sorted(sharing[0].ids + sharing[1].ids, key=int) == unnamed[0].ids == unnamed[1].ids == ids(300)


async def test_a_handler_slower_than_its_lease_runs_once(nats_server):
    async with (
        NatsBus(nats_server.url, ack_wait_seconds=0.6) as here,
        NatsBus(nats_server.url, ack_wait_seconds=0.6) as there,
    ):
        slow = listen(here, name="billing", stuck=True)
        await here.publish_all(costs(2))
        await slow.has(1)
        idle = listen(there, name="billing")
        await asyncio.sleep(1.8)  # the broker's clock cannot be moved
        slow.gate.set()
        await slow.has(2)
    assert (slow.ids, idle.ids) == (ids(2), [])


async def test_the_event_of_a_killed_consumer_goes_to_another(nats_server):
    async with NatsBus(nats_server.url, ack_wait_seconds=0.3) as bus:
        await bus.publish(cost(0))
        doomed = await asyncio.create_subprocess_exec(sys.executable, "-c", DOOMED_CONSUMER, nats_server.url)
        assert await doomed.wait() == -9
        heir = listen(bus, name="billing")
        await heir.has(1)
    assert heir.ids == ["0"]


async def test_closing_hands_unfinished_events_back_without_waiting_out_their_lease(nats_server):
    async with NatsBus(nats_server.url, ack_wait_seconds=3600, drain_seconds=0.2) as bus:
        stuck = listen(bus, name="billing", stuck=True)
        await bus.publish_all(costs(3))
        await stuck.has(1)
    async with NatsBus(nats_server.url, ack_wait_seconds=3600) as bus:
        heir = listen(bus, name="billing")
        await heir.has(3)
    assert sorted(heir.ids) == ids(3)


async def test_a_backlog_stays_on_the_broker(nats_server):
    async with NatsBus(nats_server.url, queue_size=5) as bus, await nats.connect(nats_server.url) as operator:
        stuck = listen(bus, name="billing", stuck=True)
        await bus.publish_all(costs(100))
        await stuck.has(1)
        consumer = await operator.jetstream().consumer_info("FACTBUS", "billing")
        assert consumer.num_pending >= 95
        stuck.gate.set()
    assert stuck.ids == ids(100)


async def test_a_repeat_is_dropped_only_within_its_tenant(nats_server):
    async with NatsBus(nats_server.url) as bus, NatsBus(nats_server.url) as other:
        listener = listen(bus)
        await bus.publish(cost(0))
        await other.publish(cost(0))
        await bus.publish(cost(0, tenant="globex"))
    assert listener.events == [cost(0), cost(0, tenant="globex")]


async def test_idling_is_no_error_and_the_next_event_arrives(nats_server, monkeypatch):
    monkeypatch.setattr(consumers, "PULL_SECONDS", 0.02)
    with capture_logs() as logs:
        async with NatsBus(nats_server.url, ack_wait_seconds=3600) as bus:
            listeners = [listen(bus), listen(bus, name="billing")]
            for number in range(10):
                await asyncio.sleep(0.06 + number / 500)
                await bus.publish(cost(number))
                for listener in listeners:
                    await listener.has(number + 1)
    assert [listener.ids for listener in listeners] == [ids(10)] * 2
    assert logs == []


async def test_one_event_does_not_wait_for_its_batch_to_fill(nats_server, monkeypatch):
    monkeypatch.setattr(consumers, "PULL_SECONDS", 3600)
    async with NatsBus(nats_server.url) as bus:
        listener = listen(bus)
        await bus.publish(cost(0))
        await listener.has(1)
    assert listener.ids == ["0"]


async def test_an_event_that_only_its_headers_make_too_large_blocks_no_other(nats_server):
    def sized(id, size):
        return signal(id, text="x" * (size - len(msgspec.json.encode(signal(id, text="")))))

    nats_server.config = "max_payload: 4096"
    nats_server.restart()
    with capture_logs() as logs:
        async with NatsBus(nats_server.url) as bus:
            listener = listen(bus)
            with pytest.raises(TooLargeError, match=r"'big' is too large.*max_payload"):
                await bus.publish_all([cost(0), sized("big", 4096 - 58), sized("fits", 4096 - 59)])
            await bus.publish(cost(1))
            await bus.flush()
    assert listener.ids == ["0", "fits", "1"]
    assert logs == []


async def test_an_operators_own_stream_keeps_its_settings(nats_server):
    async with await nats.connect(nats_server.url) as operator:
        await operator.jetstream().add_stream(name="FACTBUS", subjects=["factbus.v1.>"], max_msg_size=1000)
    async with NatsBus(nats_server.url) as bus:
        with pytest.raises(TooLargeError, match="max_msg_size"):
            await bus.publish(signal("big", text="x" * 1000))


async def test_a_payload_that_is_not_json_is_refused(nats_server):
    async with NatsBus(nats_server.url) as bus:
        with pytest.raises(InvalidError, match="JSON"):
            await bus.publish(signal(0, what=object()))


async def test_other_clients_see_each_tenant_on_its_own_subject(nats_server):
    async with NatsBus(nats_server.url) as bus, await nats.connect(nats_server.url) as outsider:
        acme = await outsider.subscribe("factbus.v1.acme.>")
        await outsider.flush()
        await bus.publish_all([cost(0, tenant="acme.eu"), cost(1)])
        message = await acme.next_msg(20)
    assert message.subject == "factbus.v1.acme.cost.sampled"
    assert msgspec.json.decode(message.data)["ID"] == "1"


async def test_messages_that_are_not_what_their_subject_says_are_skipped(nats_server):
    async with NatsBus(nats_server.url) as bus, await nats.connect(nats_server.url) as outsider:
        listeners = [listen(bus), listen(bus, name="billing")]
        await bus.flush()
        for body in [b"", b"\xff", b'{"Type": "\xff"}', msgspec.json.encode(cost(0, tenant="globex"))]:
            await outsider.jetstream().publish("factbus.v1.acme.cost.sampled", body)
        await bus.publish(cost(1))
    assert [listener.ids for listener in listeners] == [["1"]] * 2


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "nats", None)
    with pytest.raises(MissingExtraError, match=r"pip install .*\[nats\]"):
        NatsBus("nats://127.0.0.1:1")
