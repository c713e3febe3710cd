"""Wires checkpoints, proofs, exports and the check for damage."""

from contextlib import suppress

from prometheus_client import Gauge

from factbus.errors import UnavailableError
from factbus.features.auditing import pages
from factbus.features.auditing.export.streaming import Exports
from factbus.features.auditing.service import Auditing
from factbus.intake.schemas import tenant_schemas
from factbus.ledger.damage import count_damage
from factbus.ledger.scrubbing import Scrubber
from factbus.ledger.signing.checkpoints import Checkpoints
from factbus.ledger.signing.kept import KeptCheckpoints
from factbus.ledger.signing.rounds import Rounds
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    checkpoints = Checkpoints(
        services.ledger, KeptCheckpoints(services.settings.folder, services.store.installation_id)
    )
    exports = Exports(services.ledger, checkpoints, tenant_schemas)
    scrubber = services.provide(Scrubber(services.ledger))
    services.provide(Auditing(services.ledger, checkpoints, exports, scrubber, services.authenticator))
    rounds = Rounds(services.ledger, checkpoints)
    halted = Gauge(
        "factbus_ledger_halted", "1 while a log contradicts its checkpoint", ["tenant"], registry=services.metrics
    )

    damaged = Gauge(
        "factbus_ledger_damaged",
        "Records that are damaged, or under a damaged node",
        ["tenant"],
        registry=services.metrics,
    )

    async def refresh_damaged() -> None:
        for tenant, count in (await services.store.read(count_damage)).items():
            damaged.labels(tenant).set(count)

    async def refresh_halted() -> None:
        for tenant, is_halted in (await rounds.halted_logs()).items():
            halted.labels(tenant).set(is_halted)

    async def keep_last_checkpoints() -> None:
        with suppress(UnavailableError):
            await rounds.keep_grown()

    await rounds.check_at_start()
    services.before_scrape += refresh_halted, refresh_damaged
    services.exits.push_async_callback(keep_last_checkpoints)
    await services.run_in_background(rounds.keep_on_disk)
    services.tasks.add("checkpoints", rounds.record_each_minute)
    services.tasks.add("ledger-check", scrubber.check_in_background)
    await services.run_in_background(scrubber.check_what_readers_noticed)


FEATURE = Feature(pages=[pages.pages], start=start)
