"""What can happen to a run."""

from factbus.api.lifecycle import Lifecycle, Move

_RUNNING = ("running",)
_RECORDED = "admin.recorded"

LIFECYCLE = Lifecycle(
    "run",
    {
        "start": Move((), "running", _RECORDED, "Takes a snapshot of the workflow"),
        "succeed": Move(_RUNNING, "succeeded", _RECORDED, "When every step has succeeded", automatic=True),
        "fail": Move(_RUNNING, "failed", _RECORDED, "When a step has failed and the rest have ended", automatic=True),
        "cancel": Move(_RUNNING, "canceled", _RECORDED, "Withdraws open approvals and handoffs; undoes nothing"),
    },
)
