"""Shared work on the server."""

from factbus.features.work import decision_requests, decisions, handoffs, items, leases, messages, pages, transitions
from factbus.features.work.delivery import MESSAGE_TIMER
from factbus.features.work.erasure import erase_from_work
from factbus.features.work.item_changes import LEASE_TIMER, open_item
from factbus.server.feature import Feature

FEATURE = Feature(
    services=[items, transitions, decisions, leases, messages, decision_requests, handoffs],
    pages=[pages.pages],
    timers={LEASE_TIMER: open_item, MESSAGE_TIMER: messages.open_message},
    erasers=[erase_from_work],
    on_revoke=[leases.end_leases_of_token],
)
