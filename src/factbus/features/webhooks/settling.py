"""What an attempt's outcome does to its deliveries and to their endpoint's health. Nothing here does any I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import DeliveryAttempt, QueuedDelivery
from factbus.features.webhooks.health import EndpointHealth
from factbus.features.webhooks.outcomes import AttemptOutcome
from factbus.features.webhooks.retry import probe_delay, retry_delay


@dataclass(frozen=True, slots=True)
class RetryRules:
    ladder: Sequence[float]
    hold_on_outage: bool


def settle(
    batch: Sequence[QueuedDelivery],
    outcome: AttemptOutcome,
    health: EndpointHealth,
    rules: RetryRules,
    now_micros: int,
    jitter: float,
) -> None:
    """The deliveries of a batch have failed equally often, so they share one fate."""
    attempt = DeliveryAttempt(
        now_micros - outcome.duration_ms * 1000, outcome.status, outcome.duration_ms, outcome.reason
    )
    if outcome.delivered:
        health.succeeded(now_micros)
        for delivery in batch:
            delivery.note(attempt)
            delivery.move(DeliveryStatus.DELIVERED)
        return

    holding = rules.hold_on_outage and outcome.looks_like_outage
    attempt.probe = holding and not _fails_alone(batch[0], health)
    health.failed(attempt, looks_like_outage=outcome.looks_like_outage)
    delay: float | None = None
    if attempt.probe:
        delay = probe_delay(rules.ladder, health.probes, outcome.retry_after_seconds, jitter)
        if health.is_down and now_micros >= health.probe_at_micros:  # and not one of those that were under way
            health.probes += 1
            health.probe_at_micros = now_micros + round(delay * 1e6)
    elif holding or outcome.worth_retrying:
        delay = retry_delay(rules.ladder, batch[0].failures + 1, outcome.retry_after_seconds, jitter)
    for delivery in batch:
        delivery.note(attempt)
        delivery.failures += not attempt.probe
        delivery.move(DeliveryStatus.DEAD if delay is None else DeliveryStatus.QUEUED)
        delivery.due_micros = now_micros + round((delay or 0) * 1e6)


def _fails_alone(delivery: QueuedDelivery, health: EndpointHealth) -> bool:
    """Whether the endpoint has been taking others since this one last failed: then the event is at fault."""
    if not delivery.history or health.outage_signs:
        return False
    return (health.last_success_micros or 0) > delivery.history[-1].at_micros
