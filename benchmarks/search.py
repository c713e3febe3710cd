"""Search, event filters, runs by actor and the access map's periods, at 100,000 and at 1,000,000 events.

Both logs grow at the same rate. Each session is ten events, and 20 agents touch 30,000 paths between them.
`python -m benchmarks.search postgres` runs it on PostgreSQL.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median

import msgspec

from benchmarks.harness import BATCH, factbus, medians, report, scaled, send
from tests.support.postgres import PostgresServer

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
    """A request, five accesses, three costs, and an effect by a second actor."""
    id, agent, at = session_id(session), f"agent-{session % AGENTS}", moment(session * 10)
    access = {"OriginKind": "session", "OriginRef": id, "ResourceKind": "file", "Mode": "read", "Source": "hook"}
    access |= {"Confidence": "attributed", "ObservedAt": at}
    cost = {"ProviderRef": "anthropic", "ModelRef": "claude-sonnet-4-5", "AgentRef": agent, "SessionRef": id}
    cost |= {"InputTokens": 1000, "OutputTokens": 100, "CostMicroUSD": 4500, "OccurredAt": at}
    effect = {"operation_id": "op-1", "external_reference": {"system": "erp", "id": f"CN-{session:06}"}}
    run = {"execution_id": id, "actor": {"type": "ai_agent", "id": agent}}
    helped = run | {"actor": {"type": "ai_agent", "id": f"helper-{session % AGENTS}"}}
    events = [
        {"Type": "request.accepted", "Payload": {"name": f"Review INV-{session:06}"}, "Context": run, "Time": at},
        *({"Type": "edge.observed", "Payload": access | {"ResourceRef": path(session * 5 + n)}} for n in range(5)),
        *[{"Type": "cost.sampled", "Payload": cost}] * 3,
        {"Type": "effect.confirmed", "Payload": effect, "Context": helped, "Time": at},
    ]
    return [event | {"ID": f"e{session * 10 + n}", "Source": agent} for n, event in enumerate(events)]


def bodies(size):
    """Made as they are sent, so that the server has one core and this the other."""
    for first in range(0, size // 10, BATCH // 10):
        yield msgspec.json.encode([it for each in range(first, first + BATCH // 10) for it in session_events(each)])


def queries(size, approval):
    middle = size // 2
    session, hour = session_id(middle // 10), f"since={moment(middle)}&until={moment(middle + 1800)}"
    most = f"since={moment(size // 10)}&until={moment(size - size // 10)}"
    return {
        "search for a credit note": f"/v1/search?q=CN-{middle // 10:06}",
        "search for a session": f"/v1/search?q={session}",
        "search for a run by its name": f"/v1/search?q=Review INV-{middle // 10:06}&kind=run",
        "search for an agent": "/v1/search?q=agent-7",
        "search for an approval": f"/v1/search?q={approval}",
        "search for a file's name": "/v1/search?q=file_77.py",
        "search for a common beginning": "/v1/search?q=/srv/app",
        "search for an event": f"/v1/search?q=e{middle}",
        "one session's events": f"/v1/events?session={session}",
        "one run's events": f"/v1/events?execution={session}&order=desc",
        "one agent's latest events": "/v1/events?actor=agent-7&order=desc",
        "one agent's events in an hour": f"/v1/events?actor=agent-7&{hour}",
        "one agent's events in an hour, as CSV": f"/console/events/csv?actor=agent-7&{hour}",
        "all events in an hour": f"/v1/events?{hour}",
        "one agent's runs": "/v1/executions?actor=agent-7",
        "the runs that an agent joined": "/v1/executions?actor=helper-7",
        "the access map in an hour": f"{EDGES}?{hour}",
        "the access map over most of the log": f"{EDGES}?{most}",
        "who touched one path": f"{EDGES}?resource={path(middle // 2)}&{most}",
    }


def milliseconds(server, address):
    def once():
        began = time.perf_counter()
        answer = server.api.get(address).raise_for_status()
        took = 1000 * (time.perf_counter() - began)
        if "/csv" in address:
            assert answer.text.count("\n") > 1, address
        else:
            assert answer.json()["items"], address
            assert not answer.json().get("stale")
        return took

    return median(once() for _ in range(REQUESTS))


def load(server, size):
    """Fill the log and sign in to the console. Returns the queries to time."""
    began = time.perf_counter()
    asked = {"action": "erp.credit", "subject_kind": "tool", "subject_ref": "INV-1"}
    approval = server.api.post("/v1/m/governance/approvals", json=asked).raise_for_status().json()["id"]
    send(server, bodies(size))
    for view in ("/v1/search?q=x", "/v1/executions", EDGES, "/v1/m/finops/spend"):
        while server.api.get(view).json()["stale"]:
            pass
    report(f"intake of {size:,} events, until indexed", size / (time.perf_counter() - began), unit="events/s")
    server.api.get(server.api.post("/v1/console/links").json()["url"], follow_redirects=True).raise_for_status()
    return queries(size, approval)


def main():
    with ExitStack() as stack:
        postgres = stack.enter_context(PostgresServer()) if "postgres" in sys.argv else None
        small, large = (
            stack.enter_context(factbus(*(["--database", postgres.create_database()] if postgres else [])))
            for _ in range(2)
        )
        with ThreadPoolExecutor() as threads:
            for_small, for_large = threads.map(load, (small, large), (SMALL, LARGE))
        for (name, of_small), of_large in zip(for_small.items(), for_large.values(), strict=True):
            took = medians(small=partial(milliseconds, small, of_small), large=partial(milliseconds, large, of_large))
            measure = f"{name}: {took['large']:.1f} ms / {took['small']:.1f} ms"
            report(measure, took["large"] / took["small"], unit="times", at_most=2)


if __name__ == "__main__":
    main()
