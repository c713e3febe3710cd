"""Spend and access-map queries at 100,000 and at 1,000,000 events, over the same agents and days."""

import time
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median

from benchmarks.harness import factbus, flood, medians, report, scaled
from benchmarks.loads import cost_event

SMALL, LARGE = scaled(100_000), scaled(1_000_000)
START, SPAN = datetime(2026, 8, 1, tzinfo=UTC), timedelta(days=30)
REQUESTS = 15

SPEND = "/v1/m/finops/spend"
QUERIES = {
    "spend by agent": f"{SPEND}?group_by=agent",
    "spend by team and day": f"{SPEND}?group_by=label:team,day",
    "spend between two instants": f"{SPEND}?group_by=model&since=2026-08-03T09:17:05Z&until=2026-08-27T15:42:31Z",
    "the access map": "/v1/m/accessgraph/edges",
    "one agent's edges": "/v1/m/accessgraph/edges?origin=agent-7",
    "drift": "/v1/m/accessgraph/drift",
}


def event(size, number):
    """Costs and edges in turn, spread evenly over the same 30 days whatever the size."""
    when, (turn, is_edge) = START + SPAN * number / size, divmod(number, 2)
    made = cost_event(turn)
    if not is_edge:
        made["Payload"] |= {"OccurredAt": when, "SessionRef": f"s{turn // 2000}", "Labels": {"team": f"t{turn % 4}"}}
        return made
    edge = {
        "OriginKind": "agent",
        "OriginRef": f"agent-{turn % 20}",
        "ResourceKind": "postgres.table",
        "ResourceRef": f"public.table_{turn % 47}",
        "Mode": "read",
        "Source": "pg_audit",
        "Confidence": "attributed",
        "ObservedAt": when,
    }
    return made | {"Type": "edge.observed", "Payload": edge}


def milliseconds(server, path):
    def once():
        began = time.perf_counter()
        assert not server.api.get(path).raise_for_status().json()["stale"]
        return 1000 * (time.perf_counter() - began)

    return median(once() for _ in range(REQUESTS))


def main():
    with factbus() as small, factbus() as large:
        for server, size in ((small, SMALL), (large, LARGE)):
            flood(server, size, partial(event, size))
            while any(server.api.get(path).json()["stale"] for path in QUERIES.values()):
                pass
            assert server.api.get(SPEND).json()["totals"]["calls"] == size // 2
        for name, path in QUERIES.items():
            took = medians(small=partial(milliseconds, small, path), large=partial(milliseconds, large, path))
            report(f"{name}, {SMALL:,} events", took["small"], unit="ms")
            report(f"{name}, {LARGE:,} events", took["large"], unit="ms")
            report("  large / small", took["large"] / took["small"], unit="times", at_most=2)


if __name__ == "__main__":
    main()
