"""Reading the events that match a query as they were sealed."""

from factbus.access.principal import Principal
from factbus.api import events as api
from factbus.features.events.reading import read_events
from factbus.operations.handlers import serves
from factbus.server.services import Services


@serves(api.LIST_SEALED)
async def list_sealed_events(services: Services, principal: Principal, query: api.SealedQuery) -> api.SealedEventList:
    """The events that `GET /v1/events` gives, oldest first, each as the exact text that was hashed."""
    page = await read_events(services, principal, query, from_seq=query.from_seq, limit=query.limit)
    items = [api.SealedEvent.of(record) for record in page.records]
    return api.SealedEventList(items, page.next_seq, page.has_more)
