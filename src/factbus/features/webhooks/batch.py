"""Choosing the deliveries that go in one request, by the size of the body that they make."""

from dataclasses import dataclass, field
from typing import cast

import structlog

from factbus.events.catalog import read_permission
from factbus.events.record import Record
from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import OWN_SOURCE, QueuedDelivery, audit_record, delivery_id
from factbus.features.webhooks.dispatch_settings import DispatchSettings
from factbus.features.webhooks.endpoint import WrittenEvent
from factbus.features.webhooks.queue import DeliveryQueue
from factbus.features.webhooks.retry import AttemptOutcome

log = structlog.get_logger()


@dataclass(slots=True)
class Batch:
    """An event that could not be written is alone in its batch, which then has no `events`."""

    deliveries: list[QueuedDelivery] = field(default_factory=list)
    events: list[WrittenEvent] = field(default_factory=list)
    is_own_findings: bool = True


def take_batch(queue: DeliveryQueue, settings: DispatchSettings) -> Batch:
    """The next deliveries that may go together. Those that are denied or erased end here."""
    batch, room = Batch(), settings.endpoint.max_body_bytes - 1
    taken = batch.deliveries
    while len(taken) < queue.batch_size and queue.ready and queue.has_record(delivery := queue.ready[0]):
        if taken and delivery.retry_group != taken[0].retry_group:
            break  # a retried batch keeps its members, and so its id
        record = cast(Record, delivery.record)
        if _withhold(delivery, record, settings):
            queue.note_change([queue.ready.popleft()])
            if taken:
                continue
            break  # the next one may not be due
        if event := _write(delivery, record, settings):
            room -= len(event.body) + 1  # with its comma or bracket
        if taken and (not event or room < 0):
            break
        queue.ready.popleft().move(DeliveryStatus.DELIVERING)
        taken.append(delivery)
        batch.is_own_findings &= record.source == OWN_SOURCE
        if not event:
            break
        batch.events.append(event)
    return batch


async def send_batch(batch: Batch, settings: DispatchSettings) -> AttemptOutcome:
    try:
        if batch.events:
            return await settings.endpoint.send(batch.events)
    except Exception:
        log.exception("webhook_not_sent", subscription=settings.subscription.id, seq=batch.deliveries[0].key.seq)
    return AttemptOutcome("internal_error", reason="The server could not make this request. Its log says why.")


def _withhold(delivery: QueuedDelivery, record: Record, settings: DispatchSettings) -> bool:
    """End the delivery if it must not be sent, and say whether it was ended."""
    type = delivery.event_type
    if denial := settings.principal.denial(read_permission(type), type, record.header.source.service):
        delivery.withhold(DeliveryStatus.DENIED, denial.code, denial.reason)
    elif record.payload is None and not delivery.key.audit:
        delivery.withhold(DeliveryStatus.REDACTED, "redacted", "The payload expired or was erased before it was sent.")
    return delivery.status is not DeliveryStatus.QUEUED


def _write(delivery: QueuedDelivery, record: Record, settings: DispatchSettings) -> WrittenEvent | None:
    id = settings.subscription.id
    try:
        event = audit_record(record, settings.ledger_signer) if delivery.key.audit else record
        return settings.endpoint.write(event, delivery_id(id, delivery.key))
    except Exception:  # one event that cannot be written must not stop those behind it
        log.exception("webhook_not_sent", subscription=id, seq=delivery.key.seq)
        return None
