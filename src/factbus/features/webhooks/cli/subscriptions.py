"""`factbus subscriptions`."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from factbus.access.roles import Role
from factbus.cli import UsageError
from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Json, new_app
from factbus.cli.output import Columns, cell, note, print_json, say, show, show_fields, show_table
from factbus.cli.picking import pick
from factbus.features.webhooks import api
from factbus.text import counted

app = new_app("subscriptions")

SubscriptionArgument = Annotated[str, Parameter(help="The subscription's id or name.")]
SubscribedTypesOption = Annotated[list[str] | None, Parameter(name=["--type", "--event-types"])]
MatchSourcesOption = Annotated[list[str] | None, Parameter(name=["--source", "--match-sources"])]

_COLUMNS: Columns = {
    "Id": "id",
    "Name": "name",
    "State": lambda item: item.status.state,
    "Waiting": lambda item: item.status.lag,
    "Dead": lambda item: item.status.dead,
    "Last error": lambda item: item.status.last_error and item.status.last_error.status,
    "Endpoint": "endpoint",
    "Types": "event_types",
}


@Parameter(name="*")
@dataclass(kw_only=True)
class SubscriptionChoices:
    """What `create` and `update` both take.

    Args:
        event_types: An event type, or a wildcard such as `work.*` or `*`. Repeatable.
        match_sources: Only events from this source. Repeatable; `--source ""` is any source.
        role: The role whose permissions are checked before each attempt. By default, `viewer`.
        description: A note for other operators.
        enabled: While it is disabled, events wait.
        format: The shape of the body. By default, `envelope`.
        secret: A signing secret of your own.
        auth_type: How the endpoint is to be given `--auth-value`.
        auth_value: A token, user:password, or an OAuth client secret.
        auth_header_name: The header to use for `--auth-type header`.
        oauth_token_url: Where `--auth-type oauth2` gets its access tokens. A new one needs `--auth-value` again.
        oauth_client_id: The OAuth client's id.
        oauth_scope: The scopes to ask for, with spaces between them.
        oauth_client_auth: Whether the client's id and secret go in the form (`post`, the default) or in a header.
        retry_delays: The waits between attempts, such as `10s,1m,1h`. By default, the server's.
        timeout_seconds: One deadline for the whole request. By default, 10.
        max_in_flight: The most requests at once. By default, 16.
        rate_per_second: The most requests a second; 0 for the default: 1 for Slack, or no limit.
        ordered: Send one request at a time, in the log's order.
        batch_size: Send arrays of up to this many events; 0 for the default: 500 for Sentinel, or single events.
        hold_on_outage: Pause and probe an endpoint that keeps failing, rather than use up attempts.
    """

    event_types: SubscribedTypesOption = None
    match_sources: MatchSourcesOption = None
    role: Role | None = None
    description: str | None = None
    enabled: Annotated[bool | None, Parameter(negative="--disabled")] = None
    format: api.FormatName | None = None
    secret: str | None = None
    auth_type: api.EndpointAuth | None = None
    auth_value: str | None = None
    auth_header_name: str | None = None
    oauth_token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_scope: str | None = None
    oauth_client_auth: api.OAuthClientAuth | None = None
    retry_delays: str | None = None
    timeout_seconds: float | None = None
    max_in_flight: int | None = None
    rate_per_second: float | None = None
    ordered: Annotated[bool | None, Parameter(negative="--no-ordered")] = None
    batch_size: int | None = None
    hold_on_outage: Annotated[bool | None, Parameter(negative="--no-hold-on-outage")] = None

    def fields(self) -> dict[str, Any]:
        """Those that were given, as the API takes them."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        for name in given.keys() & {"event_types", "match_sources"}:
            given[name] = api.split_commas(given[name])
        for name in given.keys() & {"rate_per_second", "batch_size", "oauth_scope"}:
            given[name] = given[name] or None
        return given


@app.command
def create(name: str, endpoint: str, *, choices: SubscriptionChoices | None = None, json: Json = False) -> None:
    """Have events from now on sent to an endpoint, and print the secret that signs them.

    Args:
        name: What to call it.
        endpoint: An HTTPS URL, or an HTTP one in a network that the server allows.
    """
    if not (choices and choices.event_types):
        raise UsageError("Say which events to send.", hint="Add --type finding.reported, say, or --type '*'.")
    created = call(api.CREATE, body={"name": name, "endpoint": endpoint, **choices.fields()})
    _note_left_out(created)
    _show_secret(created, f"Created subscription {created.id}.", json=json)


@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the subscriptions, with how far behind each is."""
    found = items(api.LIST)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="There are none yet. See `factbus subscriptions create`.")


@app.command(name="show", alias="status")
def show_(subscription: SubscriptionArgument, *, json: Json = False) -> None:
    """Show a subscription, and what has not arrived."""
    found = call(api.GET, find_id(subscription))
    if json:
        print_json(found)
        return
    fields, status = msgspec.json.decode(msgspec.json.encode(found)), found.status
    fields = {"id": found.id, "endpoint": found.endpoint} | fields | fields["status"]
    del fields["status"], fields["lag_is_partial"], fields["lag_seconds"]
    at_least = "at least " if status.lag_is_partial else ""
    fields["lag"] = f"{at_least}{counted(status.lag, 'event')}, {status.lag_seconds:,.0f} s"
    if oldest := status.oldest_waiting:
        fields["oldest_waiting"] = f"#{oldest.event_seq} {oldest.event_type} {oldest.event_id}"
    if error := status.last_error:
        fields["last_error"] = f"{error.status} at {cell(error.at)}. {error.reason or ''}"
    fields["replays"] = [f"{it.from_seq} to {it.to_seq} ({it.status}, at {it.reached_seq})" for it in status.replays]
    fields |= {"rate_per_second": found.rate_limit, "batch_size": found.batch_limit}
    if found.auth_type != "oauth2":
        del fields["oauth_client_auth"]
    show_fields(fields)
    if not found.enabled and error and error.status == "http_410":
        note(f"Its endpoint is gone. Replace it: factbus subscriptions update {found.id} --endpoint URL --enabled")
    if status.dead:
        note(f"Send its dead letters again with: factbus subscriptions redeliver {found.id}")


@app.command
def update(
    subscription: SubscriptionArgument,
    *,
    name: str | None = None,
    endpoint: str | None = None,
    choices: SubscriptionChoices | None = None,
    json: Json = False,
) -> None:
    """Change a subscription. A new filter applies to new events only.

    Args:
        name: A new name.
        endpoint: A new URL. This clears `--auth-value`, unless that is given too.
    """
    fields = {field: value for field, value in {"name": name, "endpoint": endpoint}.items() if value is not None}
    if not (fields := fields | (choices or SubscriptionChoices()).fields()):
        raise UsageError("Say what to change.", hint="`factbus subscriptions update --help` lists the options.")
    updated = call(api.UPDATE, find_id(subscription), body=fields)
    _note_left_out(updated)
    show(updated, f"Updated {updated.name}.", json=json)


@app.command
def delete(subscription: SubscriptionArgument, *, json: Json = False) -> None:
    """Delete a subscription, with its waiting deliveries and its history."""
    call(api.DELETE, id := find_id(subscription))
    show({"id": id, "deleted": True}, f"Deleted {subscription}.", json=json)


@app.command
def rotate_secret(subscription: SubscriptionArgument, *, secret: str | None = None, json: Json = False) -> None:
    """Sign with a new secret from the next attempt on, and print it.

    Args:
        secret: One that the receiver already knows, so that no delivery is rejected in between.
    """
    rotated = call(api.ROTATE_SECRET, find_id(subscription), secret=secret)
    _show_secret(rotated, "The old secret is no longer used.", json=json)


@app.command(name="test")
def send_test(subscription: SubscriptionArgument, *, json: Json = False) -> int:
    """Send one `eventing.test` now. Exits 1 if it is not accepted."""
    result = call(api.TEST, find_id(subscription), timeout=300)
    verdict = "Delivered" if result.delivered else "Not delivered"
    show(result, f"{verdict}: {result.outcome} in {result.duration_ms} ms. {result.reason or ''}", json=json)
    return 0 if result.delivered else 1


@app.command
def replay(subscription: SubscriptionArgument, *, from_seq: int, to_seq: int | None = None, json: Json = False) -> None:
    """Send part of the log again under the current filter, even from before the subscription was made.

    Args:
        from_seq: The first record to look at.
        to_seq: The last. By default, the end of the log.
    """
    started = call(api.REPLAY, find_id(subscription), from_seq=from_seq, to_seq=to_seq)
    replaying = f"Replaying records {started.from_seq:,} to {started.to_seq:,}."
    show(started, replaying, "`factbus subscriptions show` tells how far it has got.", json=json)


@app.command
def redeliver(subscription: SubscriptionArgument, *, json: Json = False) -> None:
    """Queue all of a subscription's dead letters again."""
    answer = call(api.REDELIVER_DEAD, find_id(subscription), timeout=600)
    show(answer, f"Queued {counted(answer.queued, 'dead letter')} again.", json=json)


@app.command
def types(*, json: Json = False, csv: Csv = False) -> None:
    """List the event types, and the permission that each needs."""
    columns = {"Type": "type", "Stability": "stability", "Permission": "permission", "Description": "description"}
    show_table(call(api.LIST_EVENT_TYPES).event_types, columns, json=json, csv=csv)


def find_id(id_or_name: str) -> str:
    return pick(items(api.LIST), id_or_name, noun="subscription", command="subscriptions").id


def _note_left_out(subscription: api.WebhookSubscription) -> None:
    if left_out := subscription.left_out:
        note(f"The role {subscription.role} may not read {', '.join(left_out)}. Use --role auditor to get all.")


def _show_secret(subscription: api.SubscriptionWithSecret, news: str, *, json: bool) -> None:
    if json:
        print_json(subscription)
        return
    note(f"{news} This is the signing secret, which is shown only once:")
    say(subscription.secret)
