"""The JetStream baseline: nats-py publishes and consumes, and an aiohttp worker signs and posts.

Which set-up is fastest depends on the machine, so `best_setups` tries each.
"""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from subprocess import PIPE
from typing import NamedTuple

import aiohttp
import msgspec
import nats
import uvloop
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig, StorageType

from benchmarks.harness import BATCH, child, receiver, scaled, scratch
from benchmarks.loads import cost_event
from benchmarks.signing import signed_headers
from tests.support.nats import NatsServer

POSTS_IN_FLIGHT = 64


class Setup(NamedTuple):
    """Processes of each kind, and the method of nats-py by which a publisher keeps 500 messages in flight."""

    publishers: int = 1
    method: str = "publish"
    workers: int = 1


def best_setups() -> tuple[Setup, Setup]:
    """For publishing alone, and for end to end, each by one short trial."""
    count = scaled(12_000)
    setups = [Setup(publishers, method) for publishers in (1, 2) for method in ("publish", "publish_async")]
    publishing = max(setups, key=lambda setup: intake(count, setup))
    setups = [Setup(1, publishing.method, 1), Setup(1, publishing.method, 2), Setup(2, publishing.method, 2)]
    return publishing, max(setups, key=lambda setup: end_to_end(count, setup))


def intake(count: int, setup: Setup) -> float:
    """Acknowledged publishes a second."""
    with _broker() as url, _publishers(url, count, setup) as publish:
        began = time.time()
        return count / (publish() - began)


def end_to_end(count: int, setup: Setup) -> float:
    """Events a second, from the first publish to the last arrival."""
    with _broker() as url, receiver() as sink, _publishers(url, count, setup) as publish, ExitStack() as workers:
        for _ in range(setup.workers):
            worker = workers.enter_context(child("-m", "benchmarks.jetstream", "work", url, sink.url, stdout=PIPE))
            worker.stdout.readline()
        began = time.time()
        publish()
        return count / (sink.wait_for(count)[-1] - began)


def encode_messages(count: int) -> list[bytes]:
    return [msgspec.json.encode(cost_event(number, calls_per_session=20)) for number in range(count)]


@contextmanager
def _broker() -> Iterator[str]:
    async def create_stream(url: str) -> None:
        async with await nats.connect(url) as link:
            await link.jetstream().add_stream(name="events", subjects=["events"], storage=StorageType.FILE)

    with scratch() as folder, NatsServer(folder) as server:
        uvloop.run(create_stream(server.url))
        yield server.url


@contextmanager
def _publishers(url: str, count: int, setup: Setup) -> Iterator[Callable[[], float]]:
    """Processes that are ready to publish, and a function that lets them and returns when the last one finished."""
    command = "-m", "benchmarks.jetstream", "publish", url, count // setup.publishers, setup.method
    with ExitStack() as stack:
        processes = [stack.enter_context(child(*command, stdin=PIPE, stdout=PIPE)) for _ in range(setup.publishers)]
        for process in processes:
            process.stdout.readline()

        def publish() -> float:
            for process in processes:
                process.stdin.close()
            return max(float(process.stdout.readline()) for process in processes)

        yield publish


async def publish(url: str, count: str, method: str) -> None:
    messages, link = encode_messages(int(count)), await nats.connect(url)
    stream = link.jetstream(timeout=60)
    print("ready", flush=True)
    sys.stdin.read()
    for start in range(0, len(messages), BATCH):
        batch = messages[start : start + BATCH]
        if method == "publish":
            await asyncio.gather(*(stream.publish("events", message) for message in batch))
        else:
            await asyncio.gather(*[await stream.publish_async("events", message) for message in batch])
    print(time.time(), flush=True)
    await link.close()


async def work(url: str, endpoint: str) -> None:
    link = await nats.connect(url)
    config = ConsumerConfig(max_ack_pending=8 * BATCH, ack_wait=10)
    consumer = await link.jetstream().pull_subscribe("events", "worker", config=config)
    fetched: asyncio.Queue[Msg] = asyncio.Queue(BATCH)

    async def post(session: aiohttp.ClientSession) -> None:
        while message := await fetched.get():
            async with session.post(endpoint, data=message.data, headers=signed_headers(message.data)) as answer:
                answer.raise_for_status()
            await message.ack()

    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as posters:
        for _ in range(POSTS_IN_FLIGHT):
            posters.create_task(post(session))
        print("ready", flush=True)
        while True:
            with suppress(TimeoutError):
                # A fetch that cannot be filled waits this long, which would otherwise count against the last events.
                for message in await consumer.fetch(BATCH, timeout=0.1):
                    await fetched.put(message)


if __name__ == "__main__":
    uvloop.run({"publish": publish, "work": work}[sys.argv[1]](*sys.argv[2:]))
