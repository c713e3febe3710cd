"""Checkpoints, proofs, exports and the check for damage on the server."""

from contextlib import suppress
from functools import partial

from prometheus_client import Gauge

from factbus.errors import UnavailableError
from factbus.features.auditing import exports, ledger, pages
from factbus.features.auditing.checkpointing import CheckpointSchedule
from factbus.features.auditing.reports import service as reports
from factbus.ledger.damage import count_damage
from factbus.ledger.scrubbing import Scrubber
from factbus.ledger.signing.checkpoints import CheckpointFiles, Checkpoints
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    files = CheckpointFiles(services.settings.folder, services.store.installation_id)
    schedule = CheckpointSchedule(services.ledger, services.provide(Checkpoints(services.ledger, files)))
    scrubber = services.provide(Scrubber(services.ledger))
    services.provide(exports.Exports(services))
    gauge = partial(Gauge, labelnames=["tenant"], registry=services.metrics)
    halted = gauge("factbus_ledger_halted", "1 while a log contradicts its checkpoint")
    damaged = gauge("factbus_ledger_damaged", "Records that are damaged, or under a damaged node")

    async def refresh_gauges() -> None:
        for tenant, is_halted in (await schedule.halted_logs()).items():
            halted.labels(tenant).set(is_halted)
        for tenant, count in (await services.store.read(count_damage)).items():
            damaged.labels(tenant).set(count)

    async def save_last_checkpoints() -> None:
        with suppress(UnavailableError):
            await schedule.save_grown_logs()

    await schedule.check_at_start()
    services.before_scrape.append(refresh_gauges)
    services.exits.push_async_callback(save_last_checkpoints)
    await services.run_in_background(schedule.save_regularly)
    services.tasks.add("checkpoints", schedule.record_each_minute)
    services.tasks.add("ledger-check", scrubber.check_in_background)
    await services.run_in_background(scrubber.check_what_readers_noticed)


FEATURE = Feature(services=[ledger, exports, reports], pages=[pages.pages], start=start)
