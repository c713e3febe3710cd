"""`factbus subscriptions`."""

from typing import Annotated, Any

from cyclopts import Parameter

from factbus.cli import UsageError
from factbus.cli.operator import connect
from factbus.cli.options import Csv, Json, new_app
from factbus.cli.output import Columns, cell, note, print_json, say, show, show_fields, show_table
from factbus.cli.text import counted
from factbus.features.webhooks.cli.subscription_options import EVENTING, Choices, path_of

app = new_app("subscriptions")

Which = Annotated[str, Parameter(help="The subscription's id or name.")]

_COLUMNS: Columns = {
    "Id": "id",
    "Name": "name",
    "State": lambda item: item["status"]["state"],
    "Waiting": lambda item: item["status"]["lag"],
    "Dead": lambda item: item["status"]["dead"],
    "Last error": lambda item: (item["status"]["last_error"] or {}).get("status"),
    "Endpoint": "endpoint",
    "Types": "event_types",
}


@app.command
def create(name: str, endpoint: str, *, choices: Choices | None = None, json: Json = False) -> None:
    """Have events from now on sent to an endpoint, and print the secret that signs them.

    Args:
        name: What to call it.
        endpoint: An HTTPS URL, or an HTTP one in a network that the server allows.
    """
    if not (choices and choices.event_types):
        raise UsageError("Say which events to send.", hint="Add --type finding.reported, say, or --type '*'.")
    created = connect().post(f"{EVENTING}/subscriptions", {"name": name, "endpoint": endpoint, **choices.fields()})
    _note_left_out(created)
    _show_secret(created, f"Created subscription {created['id']}.", json=json)


@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the subscriptions, with how far behind each is."""
    found = connect().items(f"{EVENTING}/subscriptions")
    show_table(found, _COLUMNS, json=json, csv=csv, empty="There are none yet. See `factbus subscriptions create`.")


@app.command(name="show", alias="status")
def show_(subscription: Which, *, json: Json = False) -> None:
    """Show a subscription, and what has not arrived."""
    http = connect()
    found = http.get(path_of(http, subscription))
    if json:
        print_json(found)
        return
    status = found.pop("status")
    oldest, error = status["oldest_waiting"], status["last_error"]
    at_least = "at least " if status.pop("lag_is_partial") else ""
    status["lag"] = f"{at_least}{counted(status['lag'], 'event')}, {status.pop('lag_seconds'):,.0f} s"
    if oldest:
        status["oldest_waiting"] = f"#{oldest['event_seq']} {oldest['event_type']} {oldest['event_id']}"
    if error:
        status["last_error"] = f"{error['status']} at {cell(error['at'])}. {error['reason'] or ''}"
    status["replays"] = [
        f"{replay['from_seq']} to {replay['to_seq']} ({replay['status']}, at {replay['reached_seq']})"
        for replay in status["replays"]
    ]
    show_fields({"id": found["id"], "endpoint": found["endpoint"]} | found | status)
    if status["dead"]:
        note(f"Send its dead letters again with: factbus subscriptions redeliver {found['id']}")


@app.command
def update(
    subscription: Which,
    *,
    name: str | None = None,
    endpoint: str | None = None,
    choices: Choices | None = None,
    json: Json = False,
) -> None:
    """Change a subscription. A new filter applies to new events only.

    Args:
        name: A new name.
        endpoint: A new URL. This clears `--auth-value`, unless that is given too.
    """
    fields = {field: value for field, value in {"name": name, "endpoint": endpoint}.items() if value is not None}
    if not (fields := fields | (choices or Choices()).fields()):
        raise UsageError("Say what to change.", hint="`factbus subscriptions update --help` lists the options.")
    http = connect()
    updated = http.patch(path_of(http, subscription), fields)
    _note_left_out(updated)
    show(updated, f"Updated {updated['name']}.", json=json)


@app.command
def delete(subscription: Which, *, json: Json = False) -> None:
    """Delete a subscription, with its waiting deliveries and its history."""
    http = connect()
    http.delete(path := path_of(http, subscription))
    show({"id": path.rpartition("/")[2], "deleted": True}, f"Deleted {subscription}.", json=json)


@app.command
def rotate_secret(subscription: Which, *, secret: str | None = None, json: Json = False) -> None:
    """Sign with a new secret from the next attempt on, and print it.

    Args:
        secret: One that the receiver already knows, so that no delivery is rejected in between.
    """
    http = connect()
    rotated = http.post(f"{path_of(http, subscription)}/rotate-secret", {"secret": secret})
    _show_secret(rotated, "The old secret is no longer used.", json=json)


@app.command(name="test")
def send_test(subscription: Which, *, json: Json = False) -> int:
    """Send one `eventing.test` now. Exits 1 if it is not accepted."""
    http = connect(timeout_seconds=150)
    result = http.post(f"{path_of(http, subscription)}/test", {})
    verdict = "Delivered" if result["delivered"] else "Not delivered"
    show(result, f"{verdict}: {result['outcome']} in {result['duration_ms']} ms. {result['reason'] or ''}", json=json)
    return 0 if result["delivered"] else 1


@app.command
def replay(subscription: Which, *, from_seq: int, to_seq: int | None = None, json: Json = False) -> None:
    """Send part of the log again under the current filter, even from before the subscription was made.

    Args:
        from_seq: The first record to look at.
        to_seq: The last. By default, the end of the log.
    """
    http = connect()
    started = http.post(f"{path_of(http, subscription)}/replay", {"from_seq": from_seq, "to_seq": to_seq})
    replaying = f"Replaying records {started['from_seq']:,} to {started['to_seq']:,}."
    show(started, replaying, "`factbus subscriptions show` tells how far it has got.", json=json)


@app.command
def redeliver(subscription: Which, *, json: Json = False) -> None:
    """Queue all of a subscription's dead letters again."""
    http = connect(timeout_seconds=600)
    answer = http.post(f"{path_of(http, subscription)}/redeliver", {})
    show(answer, f"Queued {counted(answer['queued'], 'dead letter')} again.", json=json)


@app.command
def types(*, json: Json = False, csv: Csv = False) -> None:
    """List the event types, and the permission that each needs."""
    columns = {"Type": "type", "Stability": "stability", "Permission": "permission", "Description": "description"}
    show_table(connect().get(f"{EVENTING}/event-types")["event_types"], columns, json=json, csv=csv)


def _note_left_out(subscription: dict[str, Any]) -> None:
    if left_out := subscription["left_out"]:
        note(f"The role {subscription['role']} may not read {', '.join(left_out)}. Use --role auditor to get all.")


def _show_secret(subscription: dict[str, Any], news: str, *, json: bool) -> None:
    if json:
        print_json(subscription)
        return
    note(f"{news} This is the signing secret, which is shown only once:")
    say(subscription["secret"])
