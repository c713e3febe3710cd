"""Until the events page calls `api.LIST_DELIVERIES`."""

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.features.webhooks import api
from factbus.server.services import Services


class History:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def list(self, principal: Principal, page: PageRequest, *, event_seq: int) -> Page[api.DeliveryReport]:
        return await self._services.call(api.LIST_DELIVERIES, principal, api.DeliveryQuery(event_seq=event_seq))
