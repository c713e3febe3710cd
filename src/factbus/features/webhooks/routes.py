"""Webhook subscriptions and their deliveries."""

from typing import Any

from litestar import Router, delete, get, patch, post, put
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec import Struct

from factbus.api.queries import Page, PageRequest
from factbus.events.catalog import CATALOG, Stability
from factbus.features.webhooks.authority import READ
from factbus.features.webhooks.deliveries import Status
from factbus.features.webhooks.history import DeliveryDetail, DeliveryReport, History
from factbus.features.webhooks.options import NewSubscription
from factbus.features.webhooks.resending import NewReplay, Redelivery, Resending
from factbus.features.webhooks.status import Replay
from factbus.features.webhooks.subscriptions import (
    Rotation,
    Subscription,
    Subscriptions,
    SubscriptionWithSecret,
    TestResult,
)
from factbus.server.http.parameters import Cursor, Limit
from factbus.server.http.request import Request


class ListedEventType(Struct):
    type: str
    stability: Stability
    permission: str
    description: str


class EventTypes(Struct):
    event_types: list[ListedEventType]


@get("/event-types")
async def list_event_types(request: Request) -> EventTypes:
    """The built-in types that a subscription can ask for, and the permission that each needs."""
    request.principal.require(READ)
    return EventTypes(
        [ListedEventType(type.name, type.stability, type.permission, type.description) for type in CATALOG.values()]
    )


@post("/subscriptions")
async def create_subscription(request: Request, data: JSONBody[NewSubscription]) -> SubscriptionWithSecret:
    """Have events from now on sent to an endpoint. The secret is shown only here."""
    return await request.services[Subscriptions].create(request.principal, data)


@get("/subscriptions")
async def list_subscriptions(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[Subscription]:
    """The tenant's subscriptions, each with its status."""
    return await request.services[Subscriptions].list(request.principal, PageRequest(limit, cursor))


@get("/subscriptions/{id:str}")
async def get_subscription(request: Request, id: FromPath[str]) -> Subscription:
    """One subscription, with what has not arrived and why."""
    return await request.services[Subscriptions].get(request.principal, id)


@put("/subscriptions/{id:str}")
async def replace_subscription(request: Request, id: FromPath[str], data: JSONBody[dict[str, Any]]) -> Subscription:
    """Takes the fields of a new subscription, or of one that was read. Those left out return to their defaults."""
    return await request.services[Subscriptions].update(request.principal, id, data, whole=True)


@patch("/subscriptions/{id:str}")
async def update_subscription(request: Request, id: FromPath[str], data: JSONBody[dict[str, Any]]) -> Subscription:
    """Takes any fields of a new subscription. Null returns one to its default."""
    return await request.services[Subscriptions].update(request.principal, id, data, whole=False)


@delete("/subscriptions/{id:str}")
async def delete_subscription(request: Request, id: FromPath[str]) -> None:
    """Delete a subscription, with its waiting deliveries and its history."""
    await request.services[Subscriptions].delete(request.principal, id)


@post("/subscriptions/{id:str}/rotate-secret", status_code=200)
async def rotate_secret(
    request: Request, id: FromPath[str], data: JSONBody[Rotation | None] = None
) -> SubscriptionWithSecret:
    """Sign with a new secret from the next attempt on, retries included."""
    return await request.services[Subscriptions].rotate_secret(request.principal, id, data or Rotation())


@post("/subscriptions/{id:str}/test", status_code=200)
async def test_subscription(request: Request, id: FromPath[str]) -> TestResult:
    """Send one `eventing.test` now, and say how it went."""
    return await request.services[Subscriptions].test(request.principal, id)


@post("/subscriptions/{id:str}/replay", status_code=202)
async def replay_subscription(request: Request, id: FromPath[str], data: JSONBody[NewReplay]) -> Replay:
    """Send part of the log again under the current filter, as new deliveries of the same events."""
    return await request.services[Resending].replay(request.principal, id, data)


@post("/subscriptions/{id:str}/redeliver", status_code=202)
async def redeliver_dead_letters(request: Request, id: FromPath[str]) -> Redelivery:
    """Queue all of a subscription's dead letters again."""
    return await request.services[Resending].redeliver_dead_letters(request.principal, id)


@get("/deliveries")
async def list_deliveries(
    request: Request,
    subscription: FromQuery[str | None] = None,
    status: FromQuery[Status | None] = None,
    event_type: FromQuery[str | None] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[DeliveryReport]:
    """Deliveries, the latest event first."""
    return await request.services[History].list(
        request.principal, PageRequest(limit, cursor), subscription=subscription, status=status, event_type=event_type
    )


@get("/dead-letters")
async def list_dead_letters(
    request: Request,
    subscription: FromQuery[str | None] = None,
    event_type: FromQuery[str | None] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[DeliveryReport]:
    """Deliveries that were given up on. They are kept until they are redelivered or discarded."""
    page = PageRequest(limit, cursor)
    return await request.services[History].list(
        request.principal, page, subscription=subscription, status=Status.DEAD, event_type=event_type
    )


@get("/deliveries/{id:str}")
async def get_delivery(request: Request, id: FromPath[str]) -> DeliveryDetail:
    """One delivery, with the time, status and duration of each attempt."""
    return await request.services[History].get(request.principal, id)


@post("/deliveries/{id:str}/redeliver", status_code=202)
async def redeliver(request: Request, id: FromPath[str]) -> DeliveryDetail:
    """Queue a dead, denied or delivered delivery again, under the same id."""
    return await request.services[Resending].redeliver(request.principal, id)


@delete("/deliveries/{id:str}")
async def discard_dead_letter(request: Request, id: FromPath[str]) -> None:
    """Forget a dead letter without sending it. Its event stays in the log."""
    await request.services[Resending].discard(request.principal, id)


ROUTES = [
    Router(
        "/v1/m/eventing",
        tags=["webhooks"],
        route_handlers=[
            list_event_types,
            list_deliveries,
            list_dead_letters,
            get_delivery,
            redeliver,
            discard_dead_letter,
            create_subscription,
            list_subscriptions,
            get_subscription,
            replace_subscription,
            update_subscription,
            delete_subscription,
            rotate_secret,
            test_subscription,
            replay_subscription,
            redeliver_dead_letters,
        ],
    )
]
