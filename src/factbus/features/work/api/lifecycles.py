"""Every state, and every command that leaves it."""

from factbus.api.lifecycle import Lifecycle, Move

OPEN = ("draft", "ready", "active", "blocked", "review")
FINAL = ("completed", "failed", "canceled")
MAX_EXPIRIES = 3

_WAITING = ("draft", "ready", "blocked")
_MOVED = "work.item.transitioned"
_DEPENDENCY = "work.dependency.changed"
_ACCEPTANCE = "work.acceptance.changed"
_DECISION = "work.decision.recorded"
_ACQUIRED = "work.lease.acquired"
_ENDED = "work.lease.ended"

ITEM = Lifecycle(
    "work item",
    {
        "item.create": Move((), "draft", "work.item.created"),
        "item.update": Move(("draft", "ready"), "draft", _MOVED, "Takes `title`, `brief_md`, `priority`"),
        "item.ready": Move(("draft",), "ready", _MOVED, "Its dependencies are completed"),
        "item.unblock": Move(("blocked",), "ready", _MOVED, "Its dependencies are completed"),
        "item.block": Move(("ready", "active", "review"), "blocked", _MOVED, "Needs a `reason`"),
        "item.submit": Move(("active",), "review", _MOVED, "By the holder, with its `fence`; no criterion is pending"),
        "item.complete": Move(
            ("review",), "completed", _MOVED, "Required criteria are met, and checked by an editor who did not submit"
        ),
        "item.fail": Move(OPEN, "failed", _MOVED, "By the owner or an admin; needs a `reason`"),
        "item.cancel": Move(OPEN, "canceled", _MOVED, "By the owner or an admin; needs a `reason`"),
        "item.archive": Move(FINAL, None, _MOVED, "By an admin, once"),
        "item.assign": Move(OPEN, None, "work.owner.changed", "Takes `owner`; an active item becomes ready"),
        "dependency.add": Move(_WAITING, None, _DEPENDENCY, "Takes `depends_on`; if unmet, ready becomes blocked"),
        "dependency.remove": Move(_WAITING, None, _DEPENDENCY, "Takes `depends_on`"),
        "acceptance.add": Move(("draft",), None, _ACCEPTANCE, "Takes `statement`, `key`, `required`"),
        "acceptance.update": Move(("draft",), None, _ACCEPTANCE, "Takes `key`; by the item's creator or an editor"),
        "acceptance.evaluate": Move(("active", "review"), None, _ACCEPTANCE, "Takes `key`, `state` and its grounds"),
        "decision.set": Move(OPEN, None, _DECISION, "By an editor; takes `key`, `statement`, `rationale`"),
        "decision.supersede": Move(OPEN, None, _DECISION, "The same, where the key has an effective decision"),
        "decision.revoke": Move(OPEN, None, _DECISION, "By an editor; takes `key`"),
        "lease.acquire": Move(("ready",), "active", _ACQUIRED, "By the owner, if there is one"),
        "lease.renew": Move(("active",), None, _ACQUIRED, "By the holder; keeps the fence"),
        "lease.takeover": Move(("ready", "active", "blocked"), "active", _ACQUIRED, "By an admin"),
        "lease.release": Move(("active",), "ready", _ENDED, "By the holder"),
        "lease.revoke": Move(("active",), "blocked", _ENDED, "By an admin; needs a `reason`"),
        "lease.expire": Move(
            ("active",), "ready", _ENDED, f"Automatic; blocked after {MAX_EXPIRIES} in a row", automatic=True
        ),
        "lease.owner_died": Move(
            ("active",), "ready", _ENDED, "Automatic, when the holder's session or token ends", automatic=True
        ),
    },
)

MESSAGE = Lifecycle(
    "message",
    {
        "publish": Move((), "published", "work.message.available"),
        "retract": Move(("published",), "retracted", "work.message.retracted", "By the sender or an admin"),
        "expire": Move(("published",), "expired", "work.message.expired", "At `expires_at`", automatic=True),
        "overdue": Move(
            ("published",), None, "work.message.overdue", "At `ack_due_at`, if unacknowledged", automatic=True
        ),
        "escalate_overdue": Move(
            ("published",), None, "work.message.escalated", "A new message, to the next in line", automatic=True
        ),
        "reroute": Move(("retracted", "expired"), None, "work.message.rerouted", "A new message; by an admin, once"),
    },
)

DELIVERY = Lifecycle(
    "delivery",
    {
        "ack": Move(("available",), "acknowledged", "work.message.acknowledged", "By the recipient"),
        "late ack": Move(("expired", "retracted"), None, "work.message.acknowledged", "Recorded once; does not count"),
        "overdue": Move(("available",), "expired", "work.message.overdue", automatic=True),
        "expire": Move(("available",), "expired", "work.message.expired", automatic=True),
        "retract": Move(("available",), "retracted", "work.message.retracted", automatic=True),
    },
)

UNDECIDED = ("pending", "accepted", "blocked")
_RESPONDED = "work.decision.request.responded"

DECISION_REQUEST = Lifecycle(
    "decision request",
    {
        "ask": Move((), "pending", "work.message.available", "One is open for each key of an item"),
        "accept": Move(("pending", "blocked"), "accepted", _RESPONDED, "The decider takes it on"),
        "block": Move(("pending", "accepted"), "blocked", _RESPONDED, "The decider cannot choose yet"),
        "reject": Move(UNDECIDED, "rejected", _RESPONDED, "The decider will not choose"),
        "resolve": Move(UNDECIDED, "resolved", _DECISION, "The decider's `choice` becomes the key's decision"),
        "cancel": Move(UNDECIDED, "canceled", _RESPONDED, "By the requester or an admin"),
        "expire": Move(UNDECIDED, "expired", "work.decision.request.expired", "At `expires_at`", automatic=True),
    },
)

HANDOFF = Lifecycle(
    "handoff",
    {
        "offer": Move((), "offered", "work.handoff.offered", "By the owner or an admin; one is open for each item"),
        "accept": Move(("offered",), "accepted", "work.handoff.accepted", "By the target, who becomes the owner"),
        "reject": Move(("offered",), "rejected", "work.handoff.rejected", "By the target"),
        "withdraw": Move(("offered",), "withdrawn", "work.handoff.withdrawn", "By whoever offered it, or an admin"),
        "expire": Move(("offered",), "expired", "work.handoff.expired", "At `expires_at`", automatic=True),
    },
)
