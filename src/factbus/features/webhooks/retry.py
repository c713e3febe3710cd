"""What an attempt's outcome does to its deliveries and to their endpoint's health.

Nothing here does any I/O. Time and randomness arrive as arguments.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import DeliveryAttempt, QueuedDelivery

JITTER = 0.2
RETRY_AFTER_CEILING_SECONDS = 3600
LONGEST_PROBE_SECONDS = 300
FAILURES_BEFORE_PAUSE = 3
MAX_FINDINGS_AN_HOUR = 6
SUCCESSES_PER_EXTRA_REQUEST = 10

_PROBE_SECONDS_WITHOUT_LADDER = 30
_HOUR_MICROS = 3600 * 10**6
_RETRIED = frozenset({408, 425, 429})
# A receiver that is being redeployed, or whose credentials have lapsed, answers these to everything.
_OUTAGE_SIGNS = frozenset({401, 403, 404})

Trouble = Literal["failing", "dead_letter"]


class AttemptOutcome(Struct, gc=False):
    """`status` is `http_503`, `timeout`, `network` or the like. `http_status` is 0 if no answer came.

    `body` is the start of the answer as it came, which is never stored.
    """

    status: str
    http_status: int = 0
    reason: str | None = None
    retry_after_seconds: int = 0
    duration_ms: int = 0
    body: bytes = b""

    @property
    def delivered(self) -> bool:
        return 200 <= self.http_status < 300

    @property
    def worth_retrying(self) -> bool:
        return self.http_status == 0 or self.http_status in _RETRIED or 500 <= self.http_status < 600

    @property
    def looks_like_outage(self) -> bool:
        if not self.http_status:
            return self.status in ("timeout", "network", "token_refused")
        return self.worth_retrying or self.http_status in _OUTAGE_SIGNS


class EndpointHealth(Struct, omit_defaults=True):
    last_success_micros: int | None = None
    last_error: DeliveryAttempt | None = None
    failing_since_micros: int | None = None
    outage_signs: int = 0  # in a row
    probes: int = 0
    probe_at_micros: int = 0
    throttled_until_micros: int = 0
    successes_since_throttled: int | None = None
    reported: tuple[Trouble, ...] = ()  # since the last success
    finding_micros: tuple[int, ...] = ()

    @property
    def is_down(self) -> bool:
        return self.outage_signs >= FAILURES_BEFORE_PAUSE

    def width(self, max_in_flight: int) -> int:
        """How many requests may be under way. A full burst after each wait would use up every delivery's retries."""
        if self.successes_since_throttled is None:
            return max_in_flight
        return min(1 + self.successes_since_throttled // SUCCESSES_PER_EXTRA_REQUEST, max_in_flight)

    def throttle(self, now_micros: int, retry_after_seconds: int) -> None:
        until = now_micros + min(retry_after_seconds, RETRY_AFTER_CEILING_SECONDS) * 10**6
        self.throttled_until_micros = max(self.throttled_until_micros, until)
        self.successes_since_throttled = 0

    def end_throttling(self) -> None:
        self.throttled_until_micros, self.successes_since_throttled = 0, None

    def succeeded(self, now_micros: int) -> None:
        if self.successes_since_throttled is not None:
            self.successes_since_throttled += 1
        self.last_success_micros = now_micros
        self.failing_since_micros = None
        self.outage_signs = self.probes = self.probe_at_micros = 0

    def failed(self, attempt: DeliveryAttempt, *, looks_like_outage: bool) -> None:
        self.last_error = attempt
        self.failing_since_micros = self.failing_since_micros or attempt.at_micros
        self.outage_signs = self.outage_signs + 1 if looks_like_outage else 0

    def should_report(self, trouble: Trouble, now_micros: int) -> bool:
        """True once between successes, and within an hourly allowance.

        The allowance also ends a loop: a finding grows the log, which adds a checkpoint, whose delivery can fail.
        """
        recent = tuple(at for at in self.finding_micros if at > now_micros - _HOUR_MICROS)
        if trouble in self.reported or len(recent) >= MAX_FINDINGS_AN_HOUR:
            return False
        self.reported += (trouble,)
        self.finding_micros = (*recent, now_micros)
        return True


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
    """The deliveries of a batch have failed equally often, so they are settled alike."""
    attempt = DeliveryAttempt(
        now_micros - outcome.duration_ms * 1000, outcome.status, outcome.duration_ms, outcome.reason
    )
    if outcome.delivered:
        health.succeeded(now_micros)
        for delivery in batch:
            delivery.note(attempt)
            delivery.move(DeliveryStatus.DELIVERED)
        return

    if outcome.http_status == 429 and outcome.retry_after_seconds:
        health.throttle(now_micros, outcome.retry_after_seconds)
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


def retry_delay(ladder: Sequence[float], failures: int, retry_after: float, jitter: float) -> float | None:
    """Seconds until the next attempt; None sends the delivery to the dead letters. `jitter` is from -1 to 1."""
    if failures > len(ladder):
        return None
    return _with_jitter(ladder[failures - 1], retry_after, jitter)


def probe_delay(ladder: Sequence[float], probes: int, retry_after: float, jitter: float) -> float:
    """Seconds until a held endpoint is tried again: up the ladder, but never so far that recovery goes unnoticed."""
    step = ladder[min(probes, len(ladder) - 1)] if ladder else _PROBE_SECONDS_WITHOUT_LADDER
    return _with_jitter(min(step, LONGEST_PROBE_SECONDS), retry_after, jitter)


def _with_jitter(step: float, retry_after: float, jitter: float) -> float:
    # Jitter is for our own step alone: applied afterwards, it could come in under what the receiver asked for.
    return max(step * (1 + JITTER * jitter), min(retry_after, RETRY_AFTER_CEILING_SECONDS))
