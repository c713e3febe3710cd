"""What can happen to an approval."""

from factbus.api.lifecycle import Lifecycle, Move

_PENDING = ("pending",)

LIFECYCLE = Lifecycle(
    "approval",
    {
        "request": Move((), "pending", "approval.requested"),
        "approve": Move(_PENDING, None, "approval.recorded", "One vote for each person"),
        "grant": Move(_PENDING, "approved", "approval.resolved", "With the last vote needed", automatic=True),
        "reject": Move(_PENDING, "rejected", "approval.resolved", "One is enough. Also `approval.recorded`"),
        "cancel": Move(_PENDING, "canceled", "approval.resolved", "The requester or an admin"),
        "escalate": Move(_PENDING, None, "finding.reported", "Once, at `escalate_at`", automatic=True),
        "expire": Move(_PENDING, "expired", "approval.resolved", "At `expires_at`", automatic=True),
        "consume": Move(
            ("approved",), "consumed", "admin.recorded", "`status` stays `approved`, and `consumed_at` is set"
        ),
    },
)
