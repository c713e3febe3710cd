"""Shared work on the server."""

from factbus.features.work import leases, pages
from factbus.features.work.delivery import MESSAGE_TIMER
from factbus.features.work.erasure import erase_from_work
from factbus.features.work.holding import LEASE_TIMER, open_item
from factbus.features.work.leases import end_leases_of_token
from factbus.features.work.messages import open_message
from factbus.server.feature import Feature

FEATURE = Feature(
    services=[leases],
    pages=[pages.pages],
    timers={LEASE_TIMER: open_item, MESSAGE_TIMER: open_message},
    erasers=[erase_from_work],
    on_revoke=[end_leases_of_token],
)
