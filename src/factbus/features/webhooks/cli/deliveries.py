"""`factbus deliveries`."""

from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import asdict

from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Json, LimitOption, new_app
from factbus.cli.output import Columns, print_json, say, show, show_fields, show_table
from factbus.features.webhooks import api
from factbus.features.webhooks.cli.subscriptions import find_id

app = new_app("deliveries")

SubscriptionOption = Annotated[str | None, Parameter(help="Only this subscription's, by its id or name.")]
DeliveryTypeOption = Annotated[str | None, Parameter(help="Only those of this event type.")]

_COLUMNS: Columns = {
    "Id": "id",
    "Type": "event_type",
    "Status": "status",
    "Attempts": "attempts",
    "Last status": "last_status",
    "Next attempt": "next_attempt_at",
    "Reason": "reason",
}
_ATTEMPT_COLUMNS: Columns = {"At": "at", "Status": "status", "ms": "duration_ms", "Probe": "probe", "Reason": "reason"}


@app.command(name="list")
def list_(
    *,
    subscription: SubscriptionOption = None,
    status: api.DeliveryStatus | None = None,
    type: DeliveryTypeOption = None,
    limit: LimitOption = 100,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List deliveries, the latest event first.

    Args:
        status: Only those in this state.
    """
    id = subscription and find_id(subscription)
    found = items(api.LIST_DELIVERIES, limit=limit, subscription=id, status=status, event_type=type)
    show_table(found, _COLUMNS, json=json, csv=csv, empty=f"There are no {status or 'such'} deliveries.")


@app.command
def dead_letters(
    *,
    subscription: SubscriptionOption = None,
    type: DeliveryTypeOption = None,
    limit: LimitOption = 100,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """List the deliveries that were given up on. `factbus subscriptions redeliver` queues them all again."""
    list_(subscription=subscription, status=api.DeliveryStatus.DEAD, type=type, limit=limit, json=json, csv=csv)


@app.command(name="show")
def show_(id: str, *, json: Json = False) -> None:
    """Show a delivery, with each attempt's time, status and duration.

    Args:
        id: The delivery's id, which its receiver saw in X-Olivares-Delivery.
    """
    delivery = call(api.GET_DELIVERY, id)
    if json:
        print_json(delivery)
        return
    show_fields(asdict(delivery) | {"history": None})
    say("")
    show_table(delivery.history, _ATTEMPT_COLUMNS, empty="No request has been made.")


@app.command
def redeliver(id: str, *, json: Json = False) -> None:
    """Queue a dead, denied or delivered delivery again, under the same id.

    Args:
        id: The delivery's id.
    """
    queued = call(api.REDELIVER, id)
    show(queued, f"Queued {queued.event_type} {queued.event_id} again.", json=json)


@app.command
def discard(id: str, *, json: Json = False) -> None:
    """Forget a dead letter without sending it. Its event stays in the log.

    Args:
        id: The delivery's id.
    """
    call(api.DISCARD, id)
    show({"id": id, "discarded": True}, f"Discarded {id}.", json=json)
