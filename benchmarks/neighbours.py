"""One tenant's single writes: alone, and beside a tenant that does everything costly at once.

The noisy tenant runs in a process of its own, each of its habits in a loop with a tenth of a second between turns.
`BENCH_HABITS=edit,query` runs only those.
"""

import asyncio
import gzip
import os
import random
import subprocess
import sys
import time
from collections import Counter
from itertools import count
from statistics import median, quantiles

import aiohttp
import httpx
import msgspec
import uvloop

from benchmarks.harness import SCALE, child, cost_event, factbus, peak_megabytes, report, scaled
from benchmarks.processes import family, pss_megabytes, resident_megabytes

SECONDS = max(15 * min(SCALE, 1), 1)
SERIES = scaled(6000)
PAUSE_SECONDS = 0.1
HABITS = ("stall_uploads", "send_empty_spans", "stall_streams", "match_nothing", "spend", "check", "query", "edit")
QUERIES = (
    "/v1/m/accessgraph/drift?origin=nobody",
    "/v1/m/accessgraph/drift",
    "/v1/m/adoption/metrics",
    "/v1/m/finops/spend?group_by=session",
    "/v1/m/finops/budgets",
)


def session_cost(number):
    event = cost_event(number % SERIES)
    event["Payload"] |= {"SessionRef": f"s{number % SERIES}", "Labels": {"team": f"t{number % SERIES}"}}
    return event


def edge(number):
    names = {"OriginKind": "agent", "OriginRef": f"agent-{number % 20}", "ResourceKind": "file"}
    seen = {"Source": "pg_audit", "Confidence": "attributed", "ObservedAt": "2026-08-01T00:00:00Z"}
    return {"Type": "edge.observed", "Payload": names | seen | {"ResourceRef": f"/src/{number}", "Mode": "read"}}


def metric(number):
    about = {"Name": "lines", "SubjectKind": "team", "SubjectRef": f"t{number % 10}", "Additive": True}
    when = cost_event(number * 600)["Payload"]["OccurredAt"]
    return {"Type": "metric.sampled", "Payload": about | {"Value": 1, "OccurredAt": when}}


def fill(noisy):
    """Large events to stall on, many series under a hundred budgets, and a schema with slow patterns."""

    def post(path, body):
        noisy.post(path, content=msgspec.json.encode(body)).raise_for_status()

    slow = {"allOf": [{"pattern": f"a[ab]{{{40 + number}}}c|$"} for number in range(20)]}
    post(
        "/v1/schemas", {"type": "custom.note", "version": "1", "schema": {"type": "object", "properties": {"x": slow}}}
    )
    post("/v1/events", [{"Type": "custom.note", "Payload": {"n": n, "y": "- " * 30_000}} for n in range(200)])
    for make in (session_cost, edge, metric):
        post("/v1/events", [*map(make, range(SERIES))])
    for number in range(100):
        budget = {"name": "b", "limit_micro_usd": 10**12, "period": "total", "scope": {"label:team": f"t{number}"}}
        post("/v1/m/finops/budgets", budget)
    while any(noisy.get(path).raise_for_status().json()["stale"] for path in QUERIES):
        pass


class NoisyTenant:
    def __init__(self, session, url, token):
        self.session, self.url, self.token = session, httpx.URL(url), token
        self.turns = Counter()

    async def run(self, habits):
        tasks = [asyncio.create_task(getattr(self, habit)()) for habit in habits]
        await asyncio.sleep(4)  # until the sockets of the stalled streams are full
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        for task in tasks:
            if task.done():
                task.result()
            task.cancel()
        print(", ".join(f"{count} x {what}" for what, count in sorted(self.turns.items())), flush=True)

    async def stall_uploads(self):
        for path, size in [("/v1/events", 13 * 2**20)] * 3 + [("/v1/traces", 20 * 2**20)] * 3:
            head = f"Content-Type: application/json\r\nContent-Length: {size + 1}\r\n"
            await self._stall(f"POST {path}", head, b" " * size)

    async def stall_streams(self):
        for _ in range(40):
            await self._stall("GET /v1/events/stream")

    async def match_nothing(self):
        for _ in range(100):
            await self._stall("GET /v1/events/stream?type=approval.*")

    async def send_empty_spans(self):
        def field(number, content):
            size = len(content)
            return bytes([number << 3 | 2, *(size >> by & 127 | 128 for by in (0, 7, 14)), size >> 21]) + content

        bodies = {
            "application/x-protobuf": field(1, field(2, b"\x12\x00" * 7_000_000)),
            "application/json": b'{"resourceSpans":[{"scopeSpans":[{"spans":[' + b"{}," * 5_000_000 + b"{}]}]}]}",
        }
        packed = [(type, gzip.compress(body)) for type, body in bodies.items()]
        for turn in count():
            type, body = packed[turn % 2]
            headers = {"Content-Type": type, "Content-Encoding": "gzip"}
            await self._request("empty spans", "POST", "/v1/traces", data=body, headers=headers)

    async def spend(self):
        for turn in count():
            await self._request("cost", "POST", "/v1/events", data=msgspec.json.encode(session_cost(turn)))

    async def check(self):
        event = {"Type": "custom.note", "Payload": {"x": "".join(random.Random(1).choices("ab", k=60_000))}}
        while True:
            await self._request("slow check", "POST", "/v1/events", json=event)

    async def query(self):
        for turn in count():
            await self._request("query", "GET", QUERIES[turn % len(QUERIES)])

    async def edit(self):
        while True:
            made = await self._request("edit", "POST", "/v1/tokens", json={"name": "brief", "role": "viewer"})
            if id := msgspec.json.decode(made).get("id"):
                await self._request("edit", "DELETE", f"/v1/tokens/{id}")

    async def _request(self, what, method, path, **options):
        async with self.session.request(method, path, **options) as answer:
            body = await answer.read()
        self.turns[f"{what} {answer.status}"] += 1
        await asyncio.sleep(PAUSE_SECONDS)
        return body

    async def _stall(self, line, headers="", body=b""):
        _, writer = await asyncio.open_connection(self.url.host, self.url.port)
        writer.write(
            f"{line} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {self.token}\r\n{headers}\r\n".encode() + body
        )
        self.turns[f"stalled {line}"] += 1
        _stalled.append(writer)


_stalled = []  # or they would be closed when collected


async def be_noisy(url, token):
    habits = os.environ.get("BENCH_HABITS", ",".join(HABITS)).split(",")
    async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"}) as session:
        await NoisyTenant(session, url, token).run(habits)


def single_writes(server):
    """The median and the 99th percentile in milliseconds, of about a hundred writes a second."""
    took, deadline = [], time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        body, began = msgspec.json.encode(cost_event(len(took))), time.perf_counter()
        server.api.post("/v1/events", content=body).raise_for_status()
        took.append(1000 * (time.perf_counter() - began))
        time.sleep(random.expovariate(100))
    return median(took), quantiles(took, n=100)[-1]


def peak_of_family(pid):
    """As if a process and its children had all peaked at once. The pages that they share count once."""
    falls = (peak_megabytes(each) - resident_megabytes(each) for each in family(pid))
    return pss_megabytes(pid) + sum(falls)


def main():
    with factbus() as server:
        token = server.api.post("/v1/tenants", json={"name": "noisy"}).raise_for_status().json()["token"]
        headers = server.headers | {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=server.url, headers=headers, timeout=600, trust_env=False) as noisy:
            fill(noisy)
        time.sleep(3)  # for the work that follows its log in the background
        alone = single_writes(server)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with child("-m", "benchmarks.neighbours", server.url, token, **pipes) as noise:
            assert noise.stdout.readline() == "ready\n"
            beside, megabytes = single_writes(server), peak_of_family(server.process.pid)
            done, _ = noise.communicate("", timeout=60)
            assert done, "the noisy tenant failed"
    print(f"The noisy tenant's requests, with their statuses: {done}", end="")
    for name, (middle, slow) in {"alone": alone, "beside the noisy tenant": beside}.items():
        report(f"A single write {name}, median", middle, unit="ms")
        report("  p99", slow, unit="ms")
    report("  p99 beside / alone", beside[1] / alone[1], unit="times", at_most=3)
    report("The server's peak memory", megabytes, unit="MB", at_most=600)


if __name__ == "__main__":
    uvloop.run(be_noisy(*sys.argv[1:])) if sys.argv[1:] else main()
