"""What an endpoint's answers add up to: whether it is failing, whether to hold back, and when to say so."""

from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from factbus.events.payloads import FindingReport
from factbus.features.webhooks.delivery import DeliveryAttempt

FAILURES_BEFORE_PAUSE = 3
MAX_FINDINGS_AN_HOUR = 6

_HOUR_MICROS = 3600 * 10**6

Trouble = Literal["failing", "dead_letter"]


class TroubleReport(NamedTuple):
    """Trouble that is to become a finding."""

    trouble: Trouble
    last_status: str


class EndpointHealth(Struct, omit_defaults=True):
    last_success_micros: int | None = None
    last_error: DeliveryAttempt | None = None
    failing_since_micros: int | None = None
    outage_signs: int = 0  # in a row
    probes: int = 0
    probe_at_micros: int = 0
    reported: tuple[Trouble, ...] = ()  # since the last success
    finding_micros: tuple[int, ...] = ()

    @property
    def is_down(self) -> bool:
        return self.outage_signs >= FAILURES_BEFORE_PAUSE

    def succeeded(self, now_micros: int) -> None:
        self.last_success_micros = now_micros
        self.failing_since_micros = None
        self.outage_signs = self.probes = self.probe_at_micros = 0

    def failed(self, attempt: DeliveryAttempt, *, looks_like_outage: bool) -> None:
        self.last_error = attempt
        self.failing_since_micros = self.failing_since_micros or attempt.at_micros
        self.outage_signs = self.outage_signs + 1 if looks_like_outage else 0

    def should_report(self, trouble: Trouble, now_micros: int) -> bool:
        """True once for each spell of trouble, and within an hourly allowance.

        The allowance ends a longer loop too: a finding grows the log, which brings a checkpoint, which can fail.
        """
        recent = tuple(at for at in self.finding_micros if at > now_micros - _HOUR_MICROS)
        if trouble in self.reported or len(recent) >= MAX_FINDINGS_AN_HOUR:
            return False
        self.reported += (trouble,)
        self.finding_micros = (*recent, now_micros)
        return True


def finding_of(report: TroubleReport, subscription_id: str, name: str, now: datetime) -> FindingReport:
    trouble, last_status = report
    what = "has started failing" if trouble == "failing" else "has dead letters"
    return FindingReport(
        kind=f"webhook_{trouble}",
        severity="medium" if trouble == "failing" else "high",
        subject_kind="subscription",
        subject_ref=subscription_id,
        title=f"Webhook {name} {what} ({last_status})",
        occurred_at=now,
    )
