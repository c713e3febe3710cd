"""What one caller feels: single-event requests, the delay to a receiver, and how fast a command starts."""

import asyncio
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import msgspec
import uvloop

from benchmarks.harness import factbus, medians, receiver, report, scaled, scratch, subscribe
from benchmarks.loads import cost_event

CLIENTS = 64
HOOK_CALL = {
    "hook_event_name": "PostToolUse",
    "session_id": "bench",
    "tool_use_id": "toolu_bench",
    "tool_name": "Read",
    "tool_input": {"file_path": "/srv/app/README.md"},
}


def raw_request(server, method, path, body=b""):
    headers = "".join(f"{name}: {value}\r\n" for name, value in server.headers.items())
    return f"{method} {path} HTTP/1.1\r\nHost: bench\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def connect(server):
    """A client too cheap to be the bottleneck, which would flatter the slower route."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))

    async def call(request):
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))

    return call


def single_events(server, count):
    bodies = (msgspec.json.encode(cost_event(number, calls_per_session=20)) for number in range(count))
    return [raw_request(server, "POST", "/v1/events", body) for body in bodies]


def request_rate(server, requests):
    waiting = iter(requests)

    async def client():
        call = await connect(server)
        for request in waiting:
            await call(request)

    async def run():
        began = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        return len(requests) / (time.perf_counter() - began)

    return uvloop.run(run())


def latencies(server, count):
    """The p99 of a publish, and of publish to receipt, in milliseconds, at 100 events a second."""

    async def publish():
        call, times, began = await connect(server), [], time.time()
        for number, request in enumerate(single_events(server, count)):
            await asyncio.sleep(max(began + number / 100 - time.time(), 0))
            sent = time.time()
            await call(request)
            times.append((sent, time.time()))
        return times

    with receiver() as sink:
        subscribe(server, sink.url)
        times = uvloop.run(publish())
        arrivals = sink.wait_for(count)
    acknowledged = [end - sent for sent, end in times]
    received = [arrival - sent for (sent, _), arrival in zip(times, arrivals, strict=True)]
    return [quantiles(delays, n=100)[98] * 1000 for delays in (acknowledged, received)]


def start_up(*command, stdin=b"", env=None):
    """The median of several runs, in milliseconds."""

    def once():
        began = time.perf_counter()
        subprocess.run(command, input=stdin, env=os.environ | (env or {}), check=True, capture_output=True)
        return (time.perf_counter() - began) * 1000

    return median(once() for _ in range(7))


def main():
    count, program = scaled(20_000), Path(sys.executable).with_name("factbus")
    with factbus() as server, scratch() as home:
        rates = medians(
            health=lambda: request_rate(server, [raw_request(server, "GET", "/healthz")] * count),
            events=lambda: request_rate(server, single_events(server, count)),
        )
        agent = {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": server.owner_token, "HOME": str(home)}
        starts = medians(
            httpx=partial(start_up, sys.executable, "-c", "import httpx"),
            help=partial(start_up, program, "--help"),
            hook=partial(start_up, program, "hook", stdin=json.dumps(HOOK_CALL).encode(), env=agent),
        )
    report("/healthz from 64 clients", rates["health"], unit="calls/s")
    report("single events from 64 clients", rates["events"], unit="events/s")
    report("single events / healthz", rates["events"] / rates["health"], unit="times", at_least=1 / 3)
    with factbus() as server:
        acknowledged, received = latencies(server, scaled(2000))
    report("p99 of a publish at 100 events/s", acknowledged, unit="ms")
    report("p99 from publish to receipt", received, unit="ms")
    report("receipt / publish", received / acknowledged, unit="times", at_most=3)
    report("import httpx", starts["httpx"], unit="ms")
    report("factbus --help / import httpx", starts["help"] / starts["httpx"], unit="times", at_most=2)
    report("factbus hook / import httpx", starts["hook"] / starts["httpx"], unit="times", at_most=2)


if __name__ == "__main__":
    main()
