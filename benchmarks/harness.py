"""What the benchmarks share: a real server, a load, a receiver, and a way to report a ratio beside its target.

`BENCH_SCALE=0.01` shrinks every size, to check that a benchmark runs. Figures from such a run mean nothing.
`BENCH_ROUNDS` sets how many rounds go into each median, and `BENCH_VERBOSE=1` prints them.
"""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import aiohttp
import httpx
import msgspec
import uvloop

from benchmarks.loads import cost_event
from tests.support.servers import ServerProcess

SCALE = float(os.environ.get("BENCH_SCALE", 1))
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))
BATCH = 500
CLIENTS = 4


def scaled(count):
    return max(int(count * SCALE) // BATCH, 1) * BATCH


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="factbus-bench-") as folder:
        yield Path(folder)


@contextmanager
def factbus(*options, source=None):
    """`factbus serve` on an empty folder, with every feature on. Its `api` calls it as the owner.

    `source` is the `src` folder of another version, to run that one.
    """
    options, prefix = ("--allow-endpoint", "127.0.0.1/32", *options), ("env", f"PYTHONPATH={source}") if source else ()
    with scratch() as folder, ServerProcess(folder / "data", *options, prefix=prefix) as server:
        server.headers = {"Authorization": f"Bearer {server.owner_token}", "Content-Type": "application/json"}
        with httpx.Client(base_url=server.url, headers=server.headers, timeout=600, trust_env=False) as server.api:
            yield server


def subscribe(server, endpoint, **options):
    wanted = {"name": "bench", "endpoint": endpoint, "event_types": ["cost.sampled"], **options}
    return server.api.post("/v1/m/eventing/subscriptions", json=wanted).raise_for_status().json()


def encode_batches(count, make_event=cost_event, *, start=0, size=BATCH):
    numbers = range(start, start + count)
    return [msgspec.json.encode([*map(make_event, numbers[at : at + size])]) for at in range(0, count, size)]


def send(server, bodies, *, clients=CLIENTS, path="/v1/events", content_type="application/json"):
    """Post the bodies from several clients at once. Returns the seconds until the last was acknowledged."""
    waiting = iter(bodies)

    async def client(session):
        for body in waiting:
            async with session.post(path, data=body) as answer:
                text = await answer.read()
                assert answer.status == 200, text[:500]

    async def run():
        headers = server.headers | {"Content-Type": content_type}
        async with aiohttp.ClientSession(server.url, headers=headers) as session:
            began = time.perf_counter()
            await asyncio.gather(*(client(session) for _ in range(clients)))
            return time.perf_counter() - began

    return uvloop.run(run())


def flood(server, count, make_event=cost_event, *, start=0):
    """Publish events in batches. Returns events a second, leaving out the time taken to make them."""
    step = 100_000
    parts = (encode_batches(min(step, count - at), make_event, start=start + at) for at in range(0, count, step))
    return count / sum(send(server, bodies) for bodies in parts)


@contextmanager
def child(*arguments, **options):
    """A Python process for the length of the block."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(timeout=20)
        finally:
            process.kill()


class Receiver:
    def __init__(self, url):
        self.url = url
        self.hanging_url = f"{self.url}hang"

    def wait_for(self, count):
        """Block until that many events have arrived. Returns when each request did, as `time.time()`."""
        return httpx.get(f"{self.url}{count}", timeout=600, trust_env=False).json()


@contextmanager
def receiver():
    with (
        socket.create_server(("127.0.0.1", 0), backlog=1024) as listening,
        child("-m", "benchmarks.receiver", listening.fileno(), pass_fds=[listening.fileno()]),
    ):
        started = Receiver(f"http://127.0.0.1:{listening.getsockname()[1]}/")
        started.wait_for(0)
        yield started


def peak_megabytes(pid):
    """The most memory that a running process has held."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def medians(**contenders):
    """Run each function in turn, several rounds over, so that a noisy minute hits them all alike.

    One that returns a dict of figures has a median for each, under "NAME KEY".
    """
    rounds = defaultdict(list)
    for _ in range(ROUNDS):
        for name, measure in contenders.items():
            found = measure()
            for key, figure in found.items() if isinstance(found, dict) else [("", found)]:
                rounds[f"{name} {key}".strip()].append(figure)
    for name, figures in rounds.items() if os.environ.get("BENCH_VERBOSE") else ():
        print(f"  each round of {name}:", *map(_written, figures))
    return {name: median(figures) for name, figures in rounds.items()}


def _written(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def report(measure, value, *, unit="", at_least=None, at_most=None):
    """Print one figure, and whether it meets its target if it has one."""
    verdict = ""
    if at_least is not None:
        verdict = f"{'met' if value >= at_least else 'MISSED'} (at least {at_least:.3g})"
    if at_most is not None:
        verdict = f"{'met' if value <= at_most else 'MISSED'} (at most {at_most:g})"
    print(f"{measure:<68}{_written(value):>9} {unit:<9}{verdict}", flush=True)
