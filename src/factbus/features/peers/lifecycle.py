"""A binding's states, and every reason for being in one."""

from dataclasses import dataclass, field

from factbus.api.lifecycle import Lifecycle, Move

OPEN = ("reserved", "working", "waiting", "ambiguous", "canceling")

_STUCK = ("waiting", "ambiguous", "canceling")
_RESERVED = "work.binding.reserved"
_OBSERVED = "work.binding.observed"
_AMBIGUOUS = "work.binding.ambiguous"


def _open_but(*states: str) -> tuple[str, ...]:
    return tuple(state for state in OPEN if state not in states)


BINDING = Lifecycle(
    "binding",
    {
        "reserve": Move((), "reserved", _RESERVED, "The item is ready, and becomes active"),
        "answer": Move(("waiting",), "reserved", _RESERVED, "Sends an A2A agent the input that it asked for"),
        "cancel": Move(_open_but("canceling"), "canceling", "work.binding.cancel_requested", "The item is blocked"),
        "reconcile": Move(_open_but("reserved"), None, _OBSERVED, "Asks an A2A agent now; an event only if it is news"),
        "resolve succeeded": Move(_STUCK, "succeeded", _OBSERVED, "By a person who is an editor; needs a `reason`"),
        "resolve failed": Move(_STUCK, "failed", _OBSERVED, "The same"),
        "resolve canceled": Move(_STUCK, "canceled", _OBSERVED, "The same, after `cancel`"),
        "peer working": Move(
            _open_but("working", "canceling"), "working", _OBSERVED, "The item is active", automatic=True
        ),
        "peer waiting": Move(
            _open_but("waiting", "canceling"), "waiting", _OBSERVED, "The item is blocked", automatic=True
        ),
        "peer canceling": Move(
            ("ambiguous",), "canceling", _OBSERVED, "Found still running after `cancel`", automatic=True
        ),
        "peer succeeded": Move(OPEN, "succeeded", _OBSERVED, "The item goes to review", automatic=True),
        "peer failed": Move(OPEN, "failed", _OBSERVED, "The item is blocked", automatic=True),
        "peer canceled": Move(OPEN, "canceled", _OBSERVED, "After `cancel`; the item is canceled", automatic=True),
        "peer ambiguous": Move(_open_but("ambiguous"), "ambiguous", _AMBIGUOUS, "The item is blocked", automatic=True),
    },
)

ITEM_STATUSES = {"reserved": "active", "working": "active", "succeeded": "review", "canceled": "canceled"}
"""What a binding's state makes of its item. Every other state blocks it."""

CODES = {
    "reserved_before_transmit": "The binding is on record, and the peer has yet to answer.",
    "working": "The peer is working on it.",
    "completed": "The peer says that it is done.",
    "input_required": "The peer wants more input.",
    "auth_required": "The peer wants authorisation.",
    "failed": "The peer says that it failed.",
    "rejected": "The peer declined the work.",
    "refused": "The peer refused the request as invalid or unsupported.",
    "unauthorized": "The peer did not accept the credential.",
    "tool_not_found": "The MCP server does not list this tool.",
    "cancel_requested": "The peer has yet to confirm that it stopped.",
    "canceled": "The peer confirmed that it stopped.",
    "canceled_by_peer": "The peer stopped without being asked to.",
    "canceled_before_transmit": "It was canceled before anything was sent.",
    "cancel_unconfirmed": "The call was cut off, and MCP cannot tell whether the tool stopped.",
    "item_moved": "The item was taken from the binding before anything was sent.",
    "address_refused": "The address is neither public nor allowed by `--allow-endpoint`.",
    "card_names_another_origin": "The agent card points to another origin, to which the credential is not sent.",
    "unreachable": "No connection could be made: check the name, the port, the certificate and any proxy.",
    "wrong_url": "The peer has no agent card or MCP endpoint at that URL.",
    "missing_extra": "The server could not import the packages of the `agents` extra.",
    "redirected": "The peer answered with a redirect, and none is followed.",
    "answer_too_large": "The peer's answer was over 4 MiB.",
    "bad_answer": "The peer's answer was an error, or did not follow the protocol.",
    "timeout": "The peer did not answer within `timeout_seconds`.",
    "reply_lost": "The connection broke before the peer had answered.",
    "task_not_found": "The peer does not know the task.",
    "stopped_before_transmit": "Our server stopped before it sent anything.",
    "stopped_after_transmit": "Our server stopped while the call was under way.",
    "peer_silent": "The peer wrote nothing for `silence_seconds`.",
    "token_revoked": "The peer's token was revoked.",
    "resolved": "A person said how it ended.",
}


@dataclass(frozen=True, slots=True)
class PeerStatus:
    """What was learnt of the peer's work: a binding's state, and one of `CODES`."""

    state: str
    code: str
    external_id: str | None = None
    reply: str = field(default="", repr=False)
