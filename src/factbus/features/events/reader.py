"""Goes when its last user has switched to `reading`."""

from functools import partial

from factbus.features.events.reading import follow_events
from factbus.server.services import Services


class EventReader:
    def __init__(self, services: Services) -> None:
        self.follow = partial(follow_events, services)
