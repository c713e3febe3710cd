"""How long each tenant waits for the writer, and how much of it each uses."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from factbus.store.jobs import StoreJob
from factbus.store.store import Store

_WAITS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


def export_writer_time(store: Store, registry: CollectorRegistry) -> None:
    waits = Histogram(
        "factbus_writer_wait_seconds", "A write's wait for its turn.", ["tenant"], registry=registry, buckets=_WAITS
    )
    used = Counter("factbus_writer_seconds", "Time spent running writes.", ["tenant"], registry=registry)

    def observe(job: StoreJob) -> None:
        waits.labels(job.tenant).observe(job.seconds_waited)
        used.labels(job.tenant).inc(job.seconds_run)

    store.writer.observers.append(observe)
