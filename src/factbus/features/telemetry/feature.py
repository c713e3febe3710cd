"""Telemetry on the server: the receiver, and the pricing and merging of model calls from every source."""

from functools import partial

from factbus.features.telemetry import api, service
from factbus.features.telemetry.calls import repricing
from factbus.features.telemetry.calls.charging import prepare_charging
from factbus.features.telemetry.calls.forgetting import ExpiringReports, forget_old, forget_person
from factbus.features.telemetry.calls.merging import merge_published
from factbus.features.telemetry.calls.reversals import ReversalCheck
from factbus.features.telemetry.calls.tables import MEMORY
from factbus.features.telemetry.calls.waiting_edges import forget_edges_of, record_overdue_edges
from factbus.features.telemetry.otlp.facts import Options
from factbus.features.telemetry.otlp.receiver import Receiver
from factbus.server.feature import Feature
from factbus.server.services import Services
from factbus.store.leased_tasks import LeasedTask

FORGET_EVERY_SECONDS = 600
RECORD_EDGES_EVERY_SECONDS = 60


async def start(services: Services) -> None:
    labels = tuple(name.strip() for names in services.settings.label_attribute for name in names.split(","))
    options = Options(label_attributes=labels, observe_text=services.settings.observe_text)
    receiver = services.provide(Receiver(services.ledger, services.intake, options))
    for export in (api.EXPORT_TRACES, api.EXPORT_LOGS, api.EXPORT_METRICS):
        services.on_bad_token[export.path] = receiver.refused.count_bad_token
    services.intake.completers.append(partial(prepare_charging, services))
    services.intake.checks.append(ReversalCheck())
    services.ledger.steps.append(merge_published)
    if (retention := services.settings.retention) and retention < MEMORY:
        services.views.add(ExpiringReports(retention))
    services.tasks.add("calls", partial(_keep_forgetting, services))
    services.tasks.add("waiting-edges", partial(_keep_recording_edges, services))


async def _keep_forgetting(services: Services, _: LeasedTask) -> None:
    while True:
        if not await services.store.write(forget_old):
            await services.clock.sleep(FORGET_EVERY_SECONDS)


async def _keep_recording_edges(services: Services, _: LeasedTask) -> None:
    while True:
        if not await record_overdue_edges(services.ledger):
            await services.clock.sleep(RECORD_EDGES_EVERY_SECONDS)


FEATURE = Feature(services=[service, repricing], erasers=[forget_person, forget_edges_of], start=start)
