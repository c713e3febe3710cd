"""A subscription's passes over the log: the live feed, and one for each replay."""

from factbus.features.webhooks.capture import Feed
from factbus.features.webhooks.delivery import LIVE, QueuedDelivery
from factbus.features.webhooks.filters import filter_ranges
from factbus.features.webhooks.lookout import Lookout, Watch
from factbus.features.webhooks.plan import Planner
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant


class Feeds:
    """A capture returns None if there was nothing to read."""

    def __init__(self, ledger: Ledger, tenant: Tenant, planner: Planner, lookout: Lookout, watch: Watch) -> None:
        self._ledger = ledger
        self._tenant = tenant
        self._planner = planner
        self._lookout = lookout
        self._watch = watch
        self._live = Feed(ledger, tenant, LIVE, watch.scanned)
        self._replays: dict[int, Feed] = {}

    @property
    def unsaved(self) -> int:
        return len(self._live.unsaved) + sum(len(feed.unsaved) for feed in self._replays.values())

    async def capture_live(self) -> list[QueuedDelivery] | None:
        watch = self._watch
        self._lookout.skip(watch)
        last = min(watch.busy_until, self._ledger.known_size(self._tenant))
        if watch.scanned >= last:
            return None
        # After `last` is fixed: a filter that changed before it is then sure to be known.
        await self._planner.refresh()
        found = await self._live.capture(
            *next(filter_ranges(self._planner.plan.subscription.filters, watch.scanned + 1, last))
        )
        watch.scanned = self._live.reached
        return found

    async def capture_replay(self) -> list[QueuedDelivery] | None:
        """Replays run one after another, the oldest first."""
        running = [replay for replay in self._planner.plan.replays if replay.is_running]
        self._replays = {
            replay.number: self._replays.get(replay.number)
            or Feed(self._ledger, self._tenant, replay.number, replay.cursor)
            for replay in running
        }
        for replay in running:
            if (feed := self._replays[replay.number]).reached < replay.to_seq:
                await self._ledger.size(self._tenant)  # its end may have been written by another server
                return await feed.capture(replay.filter, feed.reached + 1, replay.to_seq)
        return None

    def take_unsaved(self, *, all: bool) -> tuple[list[QueuedDelivery], dict[int, int]]:
        """Those to write now, and each feed's cursor."""
        self._lookout.skip(self._watch)
        self._live.reached = self._watch.scanned
        fresh, cursors = [], {}
        for number, feed in {LIVE: self._live, **self._replays}.items():
            taken, cursors[number] = feed.take_unsaved(all=all)
            fresh += taken
        return fresh, cursors
