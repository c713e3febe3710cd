"""Wires the OpenTelemetry receiver, and the pricing and merging of model calls from every source."""

from functools import partial

from factbus.connectors.calls.charging import prepare_charging
from factbus.connectors.calls.forgetting import ExpiringReports, forget_old, forget_person
from factbus.connectors.calls.merging import merge_published
from factbus.connectors.calls.repricing import Repricer
from factbus.connectors.calls.reversals import ReversalCheck
from factbus.connectors.calls.tables import MEMORY
from factbus.connectors.calls.waiting_edges import forget_edges_of, record_overdue_edges
from factbus.connectors.otlp.facts import Options
from factbus.connectors.otlp.receiver import Receiver
from factbus.prices.service import Prices
from factbus.server.hub import Hub
from factbus.store.duties import Duty

FORGET_EVERY_SECONDS = 600
RECORD_EDGES_EVERY_SECONDS = 60


async def install(hub: Hub) -> None:
    labels = tuple(name.strip() for names in hub.settings.label_attribute for name in names.split(","))
    hub.provide(Receiver(hub.ledger, hub.intake, Options(None, labels, hub.settings.observe_text)))
    prices = hub.provide(Prices(hub.ledger))
    hub.provide(Repricer(hub.ledger, prices))
    hub.intake.completers.append(partial(prepare_charging, prices))
    hub.intake.checks.append(ReversalCheck())
    hub.ledger.steps.append(merge_published)
    hub.erasers += forget_person, forget_edges_of
    if (retention := hub.settings.retention) and retention < MEMORY:
        hub.views.add(ExpiringReports(retention))
    hub.duties.add("calls", partial(_keep_forgetting, hub))
    hub.duties.add("waiting-edges", partial(_keep_recording_edges, hub))


async def _keep_forgetting(hub: Hub, _: Duty) -> None:
    while True:
        if not await hub.store.write(forget_old):
            await hub.clock.sleep(FORGET_EVERY_SECONDS)


async def _keep_recording_edges(hub: Hub, _: Duty) -> None:
    while True:
        if not await record_overdue_edges(hub.ledger):
            await hub.clock.sleep(RECORD_EDGES_EVERY_SECONDS)
