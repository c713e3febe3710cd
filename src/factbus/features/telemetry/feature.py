"""Telemetry on the server: the receiver, and the pricing and merging of model calls from every source."""

from functools import partial

from factbus.features.telemetry import api, service
from factbus.features.telemetry.calls import repricing
from factbus.features.telemetry.calls.agent_names import erase_from_waiting_edges, record_overdue_edges
from factbus.features.telemetry.calls.expiry import ExpiringReports, delete_expired, erase_from_reports
from factbus.features.telemetry.calls.intake import ReversalCheck, merge_published, prepare_charging
from factbus.features.telemetry.calls.tables import KEPT_FOR
from factbus.features.telemetry.otlp.facts import MappingOptions
from factbus.features.telemetry.otlp.receiver import OtlpReceiver
from factbus.features.telemetry.otlp.tables import uncounted_usage
from factbus.server.feature import Feature
from factbus.server.services import Services
from factbus.store.leased_tasks import LeasedTask

DELETE_EXPIRED_EVERY_SECONDS = 600
RECORD_EDGES_EVERY_SECONDS = 60


async def start(services: Services) -> None:
    labels = tuple(name.strip() for names in services.settings.label_attribute for name in names.split(","))
    options = MappingOptions(label_attributes=labels, observe_text=services.settings.observe_text)
    receiver = services.provide(OtlpReceiver(services.ledger, services.intake, options))
    for export in (api.EXPORT_TRACES, api.EXPORT_LOGS, api.EXPORT_METRICS):
        services.on_bad_token[export.path] = receiver.refused.count_bad_token
    services.uncounted_usage.append(uncounted_usage)
    services.intake.completers.append(partial(prepare_charging, services))
    services.intake.checks.append(ReversalCheck())
    services.ledger.steps.append(merge_published)
    if (retention := services.settings.retention) and retention < KEPT_FOR:
        services.views.add(ExpiringReports(retention))
    services.tasks.add("calls", partial(_keep_deleting_expired, services))
    services.tasks.add("waiting-edges", partial(_keep_recording_edges, services))


async def _keep_deleting_expired(services: Services, _: LeasedTask) -> None:
    while True:
        if not await services.store.write(delete_expired):
            await services.clock.sleep(DELETE_EXPIRED_EVERY_SECONDS)


async def _keep_recording_edges(services: Services, _: LeasedTask) -> None:
    while True:
        if not await record_overdue_edges(services.ledger):
            await services.clock.sleep(RECORD_EDGES_EVERY_SECONDS)


FEATURE = Feature(services=[service, repricing], erasers=[erase_from_reports, erase_from_waiting_edges], start=start)
