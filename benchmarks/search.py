"""Search, event filters, runs by actor and the access map's periods, at 100,000 and at 1,000,000 events.

Both logs grow at the same rate. Each session is ten events, and 20 agents touch 30,000 paths between them.
"""

import time
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median

import msgspec

from benchmarks.harness import BATCH, factbus, medians, report, scaled, send

SMALL, LARGE = scaled(100_000), scaled(1_000_000)
START, SECONDS_APART = datetime(2026, 8, 1, tzinfo=UTC), 2
AGENTS, PATHS = 20, 30_000
REQUESTS = 5

EDGES = "/v1/m/accessgraph/edges"


def moment(number):
    return f"{START + timedelta(seconds=number * SECONDS_APART):%Y-%m-%dT%H:%M:%SZ}"


def session_id(session):
    return f"{session * 2654435761 % 2**32:08x}-{session}"  # in no order, as real ones are


def path(number):
    return f"/srv/app/module_{number % PATHS % 97}/file_{number % PATHS}.py"


def session_events(session):
    """Five accesses, four costs and an effect."""
    id, agent, at = session_id(session), f"agent-{session % AGENTS}", moment(session * 10)
    access = {"OriginKind": "session", "OriginRef": id, "ResourceKind": "file", "Mode": "read", "Source": "hook"}
    access |= {"Confidence": "attributed", "ObservedAt": at}
    cost = {"ProviderRef": "anthropic", "ModelRef": "claude-sonnet-4-5", "AgentRef": agent, "SessionRef": id}
    cost |= {"InputTokens": 1000, "OutputTokens": 100, "CostMicroUSD": 4500, "OccurredAt": at}
    effect = {"operation_id": "op-1", "external_reference": {"system": "erp", "id": f"CN-{session:06}"}}
    run = {"execution_id": id, "actor": {"type": "ai_agent", "id": agent}}
    events = [
        *({"Type": "edge.observed", "Payload": access | {"ResourceRef": path(session * 5 + n)}} for n in range(5)),
        *[{"Type": "cost.sampled", "Payload": cost}] * 4,
        {"Type": "effect.confirmed", "Payload": effect, "Context": run, "Time": at},
    ]
    return [event | {"ID": f"e{session * 10 + n}", "Source": agent} for n, event in enumerate(events)]


def bodies(size):
    """Made as they are sent, so that the server has one core and this the other."""
    for first in range(0, size // 10, BATCH // 10):
        yield msgspec.json.encode([it for each in range(first, first + BATCH // 10) for it in session_events(each)])


def queries(size):
    middle = size // 2
    session, hour = session_id(middle // 10), f"since={moment(middle)}&until={moment(middle + 1800)}"
    most = f"since={moment(size // 10)}&until={moment(size - size // 10)}"
    return {
        "search for a credit note": f"/v1/search?q=CN-{middle // 10:06}",
        "search for a session": f"/v1/search?q={session}",
        "search for a file's name": "/v1/search?q=file_77.py",
        "search for a common beginning": "/v1/search?q=/srv/app",
        "search for an event": f"/v1/search?q=e{middle}",
        "one session's events": f"/v1/events?session={session}",
        "one run's events": f"/v1/events?execution={session}&order=desc",
        "one agent's latest events": "/v1/events?actor=agent-7&order=desc",
        "one agent's events in an hour": f"/v1/events?actor=agent-7&{hour}",
        "all events in an hour": f"/v1/events?{hour}",
        "one agent's runs": "/v1/executions?actor=agent-7",
        "the access map in an hour": f"{EDGES}?{hour}",
        "the access map over most of the log": f"{EDGES}?{most}",
        "who touched one path": f"{EDGES}?resource={path(middle // 2)}&{most}",
    }


def milliseconds(server, address):
    def once():
        began = time.perf_counter()
        answer = server.api.get(address).raise_for_status().json()
        assert answer["items"], address
        assert not answer.get("stale")
        return 1000 * (time.perf_counter() - began)

    return median(once() for _ in range(REQUESTS))


def load(server, size):
    began = time.perf_counter()
    send(server, bodies(size))
    for view in ("/v1/search?q=x", "/v1/executions", EDGES, "/v1/m/finops/spend"):
        while server.api.get(view).json()["stale"]:
            pass
    report(f"intake of {size:,} events, until indexed", size / (time.perf_counter() - began), unit="events/s")


def main():
    with factbus() as small, factbus() as large:
        load(small, SMALL)
        load(large, LARGE)
        for (name, of_small), of_large in zip(queries(SMALL).items(), queries(LARGE).values(), strict=True):
            took = medians(small=partial(milliseconds, small, of_small), large=partial(milliseconds, large, of_large))
            measure = f"{name}: {took['large']:.1f} ms / {took['small']:.1f} ms"
            report(measure, took["large"] / took["small"], unit="times", at_most=2)


if __name__ == "__main__":
    main()
