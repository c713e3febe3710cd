"""The metrics of the server itself, of its logs, and of how far their readers trail."""

from prometheus_client import Gauge, ProcessCollector

from factbus.features.health import service
from factbus.ledger.cursors import read_positions
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    def gauge(name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"factbus_{name}", help, labels, registry=services.metrics)

    ProcessCollector(registry=services.metrics)
    gauge("bus_up", "0 while this server cannot reach NATS.").set_function(lambda: services.bus.healthy)
    writable = gauge("store_writable", "0 while this server's writes fail.")
    size = gauge("ledger_records", "Records in the log.", "tenant")
    lag = gauge("reader_lag", "Records that a view or the bus has yet to read.", "tenant", "reader")

    async def refresh() -> None:
        writable.set(await service.can_store_events(services))
        for tenant, records, reader, seq in await services.store.read(read_positions):
            size.labels(tenant).set(records)
            if reader == "bus" or (reader or "").startswith("view/"):
                lag.labels(tenant, reader).set(records - seq)

    services.before_scrape.append(refresh)


FEATURE = Feature(services=[service], start=start)
