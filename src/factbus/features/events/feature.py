"""Publishing and reading events on the server."""

from factbus.api.events import PUBLISH
from factbus.features.events import pages, publishing, reading, records
from factbus.features.events.following import Followers
from factbus.ledger.index.view import SearchIndex
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    # The busiest route skips the framework, which would cost as much again as the event itself.
    services.direct_posts[PUBLISH.path] = publishing.publish_body
    services.provide(Followers())
    services.views.add(SearchIndex())


FEATURE = Feature(services=[publishing, reading, records], pages=[pages.pages], start=start)
