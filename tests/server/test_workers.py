"""`serve --workers`, with real processes."""

import asyncio
import os
import signal
import sys

import pytest

from factbus.events.signatures import verify_webhook
from factbus.server.workers import pool
from factbus.server.workers.cores import usable_cores
from factbus.server.workers.processes import spawn_worker
from factbus.store.sharing import working_for
from tests.features.webhooks.conftest import EVENTING, Hook
from tests.support import otlp
from tests.support.facts import an_event, eventually
from tests.support.receiver import answer
from tests.support.servers import Caller, ServerProcess, is_running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


async def subscribe(owner, receiver, **fields):
    wanted = {"name": "hook", "endpoint": receiver.url, "event_types": ["cost.sampled"], **fields}
    return Hook(owner, await owner.ok("POST", f"{EVENTING}/subscriptions", wanted))


async def test_workers_obey_changes_at_once_lose_nothing_when_killed_and_stop_cleanly(database, tmp_path, receiver):
    options = ["--workers", 2, "--allow-endpoint", "127.0.0.1/32", *(["--database", database] if database else [])]
    with ServerProcess(tmp_path / "data", *options) as server:
        async with Caller(server.url, server.owner_token) as owner:
            [worker] = await eventually(server.workers)
            hook = await subscribe(owner, receiver, ordered=True)

            # The worker holds three records, and is frozen while the first one's answer and two changes reach it.
            may_answer = asyncio.Event()

            async def answer_later(reader, writer):
                await may_answer.wait()
                await answer(200)(reader, writer)

            receiver.answers(answer_later)
            first, erased, third = an_event(), an_event(Actor="dana@example.com"), an_event()
            await owner.publish(first, erased, third)
            await receiver.received(1)
            os.kill(worker, signal.SIGSTOP)
            may_answer.set()
            await owner.ok("POST", "/v1/privacy/erasures", {"subject": "dana@example.com", "vacuum": False})
            secret = (await hook.do("rotate-secret"))["secret"]
            os.kill(worker, signal.SIGCONT)
            await hook.reaches(delivered=2, redacted=1)
            assert [event["ID"] for event in receiver.events] == [first["ID"], third["ID"]]
            verify_webhook(receiver.requests[1].body, receiver.requests[1].headers, secret)

            # It is killed with an export in hand, and a batch to deliver.
            os.kill(worker, signal.SIGSTOP)
            await owner.publish(*(an_event() for _ in range(60)))
            sending = asyncio.create_task(otlp.send(owner, otlp.traces(otlp.chat(10, 5))))
            assert not (await asyncio.wait([sending], timeout=0.3))[0]
            os.kill(worker, signal.SIGKILL)
            await sending
            await hook.reaches(delivered=63, lag=0)
            [replacement] = await eventually(server.workers)
            assert replacement != worker

            await hook.do("replay", from_seq=1)
            await hook.reaches(delivered=126, lag=0)
            metrics = (await owner.get("/metrics")).text
            assert 'factbus_webhook_requests_total{outcome="http_2xx",tenant="default"} 126.0' in metrics
            assert "factbus_workers 1.0" in metrics
            assert "factbus_workers_lost_total 1.0" in metrics

            # As a service manager stops it: every process is signalled, with a request under way.
            may_answer.clear()
            await owner.publish(an_event())
            await receiver.received(127)
            os.kill(replacement, signal.SIGTERM)
            asyncio.get_running_loop().call_later(0.2, may_answer.set)
            assert await asyncio.to_thread(server.terminate) == 0
            assert not is_running(replacement)

        server.options[1] = "3"
        async with Caller(server.start().url, server.owner_token) as hook.caller:
            assert (await hook.status())["delivered"] == len(receiver.requests) == 127
        await eventually(lambda: len(server.workers()) == 2)
        server.kill()
        await eventually(lambda: not server.workers())
        assert '"level": "error"' not in server.log.read_text()


@pytest.mark.one_database
async def test_a_worker_admits_as_the_main_process_does_is_shared_fairly_and_is_replaced_if_it_hangs(
    server, owner, monkeypatch, tmp_path
):
    workers, process = server.services.workers, spawn_worker()
    await owner.ok("POST", "/v1/schemas", {"type": "custom.note", "version": "1.0.0", "schema": {"type": "object"}})
    price = {"provider": "anthropic", "model": "in-house", "input_usd": 1, "output_usd": 2}
    await owner.ok("PUT", "/v1/m/finops/prices", {"prices": [price]})

    async def outcomes():
        odd = [
            an_event(InputTokens="many"),
            {"Type": "custom.note", "Payload": {"text": "hello"}},
            {"Type": "custom.unknown", "Payload": {}},
            an_event() | {"PayloadVersion": "9.0.0"},
            an_event("finding.reported", Title="Mail dana@example.com"),
        ]
        results = (await owner.ok("POST", "/v1/events", [*odd, *(an_event() for _ in range(50))]))["results"]
        await otlp.send(owner, otlp.traces(otlp.chat(1000, 1000, model="in-house")))
        cost = (await owner.events("cost.sampled"))[-1]["Payload"]["CostMicroUSD"]
        finding = (await owner.events("finding.reported"))[-1]["Payload"]
        return [(result["status"], result.get("error")) for result in results], cost, finding

    in_main_process = await outcomes()
    assert [status for status, _ in in_main_process[0][:3]] == ["rejected", "accepted", "rejected"]
    assert in_main_process[1] == 3000
    monkeypatch.setattr(pool, "PING_EVERY_SECONDS", 0.05)
    async with workers.running(server.services, [process]):
        await eventually(lambda: workers.has_spare, seconds=60)
        with monkeypatch.context() as patch:
            patch.setattr(pool, "CallFailedError", pool.WorkerLostError)  # so that a failure is not made up for here
            assert await outcomes() == in_main_process

        os.mkfifo(pipe := tmp_path / "pipe")  # reading it blocks a thread
        with working_for("greedy"):
            blocked = [asyncio.create_task(workers.compute(os.open, pipe, os.O_RDONLY)) for _ in range(4)]
        await asyncio.sleep(0)
        assert await workers.compute(os.getpid) == process.pid
        held_open = os.open(pipe, os.O_RDWR)
        await asyncio.gather(*blocked)
        os.close(held_open)

        monkeypatch.setattr(pool, "HUNG_AFTER_SECONDS", 0.2)
        os.kill(process.pid, signal.SIGSTOP)
        assert await workers.compute(os.getpid) == os.getpid()
        await eventually(lambda: not is_running(process.pid))


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_usable_cores_follow_affinity_and_quota(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores
