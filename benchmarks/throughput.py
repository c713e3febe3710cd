"""Delivery beside Python's task queues and in batches, and PostgreSQL beside SQLite. Costs come 20 to a session."""

import time
from functools import partial

from benchmarks import task_queues
from benchmarks.harness import encode_batches, factbus, flood, medians, receiver, report, scaled, send, subscribe
from benchmarks.loads import costs_in_sessions
from tests.support.postgres import PostgresServer

EVENTS = scaled(50_000)


def intake(*options):
    with factbus(*options) as server:
        return flood(server, EVENTS, costs_in_sessions(20))


def end_to_end(*options, **subscription):
    bodies = encode_batches(EVENTS, costs_in_sessions(20))
    with factbus(*options) as server, receiver() as sink:
        subscribe(server, sink.url, **subscription)
        began = time.time()
        send(server, bodies)
        return EVENTS / (sink.wait_for(EVENTS)[-1] - began)


def on_postgres(measure):
    with PostgresServer(durable=True) as postgres:
        return measure("--database", postgres.create_database())


def main():
    rates = medians(
        postgres_intake=partial(on_postgres, intake),
        intake=intake,
        batched_end_to_end=partial(end_to_end, batch_size=100),
        end_to_end=end_to_end,
        postgres_end_to_end=partial(on_postgres, end_to_end),
        dramatiq_end_to_end=partial(task_queues.end_to_end, "dramatiq", scaled(5000)),
        celery_end_to_end=partial(task_queues.end_to_end, "celery", scaled(3000)),
    )
    print("Dramatiq and Celery neither validate nor seal, and acknowledge before they sync.")
    for name, rate in rates.items():
        report(name.replace("_", " "), rate, unit="events/s")
    for ours, theirs, target in (
        ("end_to_end", "dramatiq_end_to_end", 5),
        ("end_to_end", "celery_end_to_end", None),
        ("batched_end_to_end", "end_to_end", None),
        ("postgres_intake", "intake", 0.5),
        ("postgres_end_to_end", "end_to_end", 0.5),
    ):
        report(f"{ours} / {theirs}".replace("_", " "), rates[ours] / rates[theirs], unit="times", at_least=target)


if __name__ == "__main__":
    main()
