"""What users send, beside release 1 and JetStream, and the memory that it takes. Each ratio has a floor.

Release 1 comes from git, and runs on the same libraries. Every measure gets a new server, a producer's token, and
a few requests to warm up.
"""

import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import jetstream, loads
from benchmarks.harness import (
    BATCH,
    CLIENTS,
    SCALE,
    encode_batches,
    factbus,
    medians,
    receiver,
    report,
    scaled,
    scratch,
    send,
    subscribe,
)
from benchmarks.processes import cpu_seconds, pss_megabytes, sampling_memory
from benchmarks.responsiveness import latencies, request_rate, single_events
from tests.support.servers import ServerProcess

RELEASE_1 = "f1d0a8f"
EXPORTS = max(int(40 * SCALE), 1)
EVIDENCE = scaled(20_000)
COSTS = scaled(40_000)
DELIVERED = scaled(24_000)
SINGLE_EVENTS = scaled(8000)
TIMED_EVENTS = scaled(500)
WARM_UP = CLIENTS if SCALE >= 1 else 1  # requests

_VIEWS = ("/v1/m/finops/spend", "/v1/executions", "/v1/m/accessgraph/edges", "/v1/search?q=none")

Figures = dict[str, float]


@contextmanager
def release_1() -> Iterator[Path]:
    """Its `src` folder."""
    with scratch() as folder:
        archive = subprocess.run(["git", "archive", RELEASE_1, "src"], check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder / "src"


@contextmanager
def serving(source: Path | None) -> Iterator[ServerProcess]:
    with factbus(source=source) as server:
        issued = server.api.post("/v1/tokens", json={"name": "bench", "role": "producer"}).raise_for_status().json()
        server.headers = server.headers | {"Authorization": f"Bearer {issued['token']}"}
        yield server


def send_spans(server: ServerProcess, exports: Sequence[bytes]) -> None:
    """Returns once spend counts every model call."""

    def calls() -> int:
        return int(server.api.get("/v1/m/finops/spend").raise_for_status().json()["totals"]["calls"])

    wanted = calls() + len(exports) * loads.RUNS_PER_EXPORT * loads.CALLS_PER_RUN
    send(server, exports, path="/v1/traces", content_type="application/x-protobuf")
    deadline = time.monotonic() + 120
    while (counted := calls()) != wanted:
        assert time.monotonic() < deadline, f"Spend counts {counted:,} calls of {wanted:,}."


def intake(
    source: Path | None, bodies: list[bytes], each: int, post: Callable[[ServerProcess, list[bytes]], object] = send
) -> Figures:
    """`each` body has so many events or spans. Processor time also covers folding them into every view."""
    count = (len(bodies) - WARM_UP) * each
    with serving(source) as server:
        pid = server.process.pid
        idle = pss_megabytes(pid)
        post(server, bodies[:WARM_UP])
        _fold_views(server)
        with sampling_memory(pid) as memory:
            used, began = cpu_seconds(pid), time.perf_counter()
            post(server, bodies[WARM_UP:])
            seconds = time.perf_counter() - began
            _fold_views(server)
        cpu = (cpu_seconds(pid) - used) / count * 1e6
    return {"rate": count / seconds, "cpu": cpu, "memory": max(memory), "idle": idle}


def end_to_end(bodies: list[bytes]) -> Figures:
    with serving(None) as server, receiver() as sink:
        subscribe(server, sink.url)
        send(server, bodies[:WARM_UP])
        sink.wait_for(WARM_UP * BATCH)
        with sampling_memory(server.process.pid) as memory:
            began = time.time()
            send(server, bodies[WARM_UP:])
            seconds = sink.wait_for(len(bodies) * BATCH)[-1] - began
    return {"rate": DELIVERED / seconds, "memory": max(memory)}


def one_at_a_time(source: Path | None) -> Figures:
    with serving(source) as server:
        request_rate(server, single_events(server, BATCH))
        rate = request_rate(server, single_events(server, SINGLE_EVENTS))
    with serving(source) as server:
        request_rate(server, single_events(server, 1))
        _fold_views(server)
        return {"rate": rate, "p99": latencies(server, TIMED_EVENTS)[1]}


def _fold_views(server: ServerProcess) -> None:
    for path in _VIEWS:  # Release 1 has no search, and answers 404.
        while server.api.get(path).json().get("stale"):
            pass


def _batches(count: int, make_event: Callable[[int], loads.Event]) -> list[bytes]:
    return encode_batches(count + WARM_UP * BATCH, make_event)


def measure(before: Path, publishing: jetstream.Setup, delivering: jetstream.Setup) -> Figures:
    exports, per_export = loads.span_exports(EXPORTS + WARM_UP), loads.RUNS_PER_EXPORT * loads.SPANS_PER_RUN
    evidence, costs = _batches(EVIDENCE, loads.evidence_event), _batches(COSTS, loads.costs_in_sessions(20))
    return medians(
        spans=partial(intake, None, exports, per_export, send_spans),
        spans_before=partial(intake, before, exports, per_export, send_spans),
        evidence=partial(intake, None, evidence, BATCH),
        evidence_before=partial(intake, before, evidence, BATCH),
        costs_before=partial(intake, before, costs, BATCH),
        costs=partial(intake, None, costs, BATCH),
        jetstream=partial(jetstream.intake, COSTS, publishing),
        jetstream_one_client=partial(jetstream.intake, COSTS // 2, jetstream.Setup()),
        lone_costs=partial(intake, None, _batches(COSTS // 2, loads.costs_in_sessions(1)), BATCH),
        delivered=partial(end_to_end, _batches(DELIVERED, loads.costs_in_sessions(20))),
        jetstream_delivered=partial(jetstream.end_to_end, DELIVERED, delivering),
        single=partial(one_at_a_time, None),
        single_before=partial(one_at_a_time, before),
    )


def main() -> None:
    publishing, delivering = jetstream.best_setups()
    with release_1() as before:
        found = measure(before, publishing, delivering)

    def compare(ours: str, name: str, theirs: str, unit: str = "a second", **floor: float) -> None:
        report(f"  {name}", found[theirs], unit=unit)
        report("    ratio", found[ours] / found[theirs], unit="times", **floor)

    print("JetStream neither validates nor seals, and acknowledges before it syncs.")
    print(f"Its best processes for intake: {publishing.publishers} publishing, by {publishing.method}().")
    print(f"Its best processes end to end: {delivering.publishers} publishing and {delivering.workers} posting.")
    report("OTLP spans, until spend counts them", found["spans rate"], unit="a second")
    compare("spans rate", "release 1", "spans_before rate", at_least=3)
    report("Long-form evidence", found["evidence rate"], unit="a second")
    compare("evidence rate", "release 1", "evidence_before rate", at_least=2)
    report("Costs, 20 to a session", found["costs rate"], unit="a second")
    compare("costs rate", "JetStream's acknowledged publishes, at its best", "jetstream", at_least=1.6)
    compare("costs rate", "JetStream, one client awaiting 500 of publish()", "jetstream_one_client")
    compare("costs rate", "release 1", "costs_before rate")
    report("Costs, each in its own session", found["lone_costs rate"], unit="a second")
    compare("lone_costs rate", "JetStream at its best", "jetstream")
    report("End to end, one POST for each event", found["delivered rate"], unit="a second")
    compare("delivered rate", "JetStream at its best", "jetstream_delivered", at_least=2)
    report("Single events from 64 clients", found["single rate"], unit="a second")
    compare("single rate", "release 1", "single_before rate", at_least=1)
    report("Publish to receipt, p99, at 100 a second", found["single p99"], unit="ms")
    compare("single p99", "release 1", "single_before p99", "ms", at_most=1)
    loaded = max(found[f"{name} memory"] for name in ("spans", "evidence", "costs", "lone_costs", "delivered"))
    report("Memory of all processes (PSS), under the heaviest load", loaded, unit="MB", at_most=500)
    report("Memory of all processes (PSS), idle", found["spans idle"], unit="MB", at_most=250)
    for name, one in (("spans", "a span"), ("evidence", "a step of evidence"), ("costs", "a cost")):
        report(f"Processor time for {one}, with every view", found[f"{name} cpu"], unit="µs")
        compare(f"{name} cpu", "release 1", f"{name}_before cpu", "µs")


if __name__ == "__main__":
    main()
