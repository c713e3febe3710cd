"""Wires checkpoints, proofs, exports and the check for damage."""

from contextlib import suppress

from prometheus_client import Gauge

from factbus.errors import UnavailableError
from factbus.intake.schemas import tenant_schemas
from factbus.ledger.damage import count_damage
from factbus.ledger.export.streaming import Exports
from factbus.ledger.scrubbing import Scrubber
from factbus.ledger.signing.checkpoints import Checkpoints
from factbus.ledger.signing.kept import KeptCheckpoints
from factbus.ledger.signing.rounds import Rounds
from factbus.reading.auditing import Auditing
from factbus.server.hub import Hub


async def install(hub: Hub) -> None:
    checkpoints = Checkpoints(hub.ledger, KeptCheckpoints(hub.settings.folder, hub.store.installation_id))
    exports = Exports(hub.ledger, checkpoints, tenant_schemas)
    scrubber = hub.provide(Scrubber(hub.ledger))
    hub.provide(Auditing(hub.ledger, checkpoints, exports, scrubber, hub.authenticator))
    rounds = Rounds(hub.ledger, checkpoints)
    halted = Gauge(
        "factbus_ledger_halted", "1 while a log contradicts its checkpoint", ["tenant"], registry=hub.metrics
    )

    damaged = Gauge(
        "factbus_ledger_damaged", "Records that are damaged, or under a damaged node", ["tenant"], registry=hub.metrics
    )

    async def refresh_damaged() -> None:
        for tenant, count in (await hub.store.read(count_damage)).items():
            damaged.labels(tenant).set(count)

    async def refresh_halted() -> None:
        for tenant, is_halted in (await rounds.halted_logs()).items():
            halted.labels(tenant).set(is_halted)

    async def keep_last_checkpoints() -> None:
        with suppress(UnavailableError):
            await rounds.keep_grown()

    await rounds.check_at_start()
    hub.before_scrape += refresh_halted, refresh_damaged
    hub.exits.push_async_callback(keep_last_checkpoints)
    await hub.run_in_background(rounds.keep_on_disk)
    hub.duties.add("checkpoints", rounds.record_each_minute)
    hub.duties.add("ledger-check", scrubber.check_in_background)
    await hub.run_in_background(scrubber.check_what_readers_noticed)
