"""The options that describe a subscription, and finding one by its name."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from factbus.access.roles import Role
from factbus.client.http import Http, segment
from factbus.client.modes import Sync
from factbus.errors import ConflictError, NotFoundError

EVENTING = "/v1/m/eventing"

Types = Annotated[list[str] | None, Parameter(name=["--type", "--event-types"])]
Sources = Annotated[list[str] | None, Parameter(name=["--source", "--match-sources"])]


@Parameter(name="*")
@dataclass(kw_only=True)
class Choices:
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
        auth_value: A token, or user:password.
        auth_header_name: The header to use for `--auth-type header`.
        retry_delays: The waits between attempts, such as `10s,1m,1h`. By default, the server's.
        timeout_seconds: One deadline for the whole request. By default, 10.
        max_in_flight: The most requests at once. By default, 16.
        rate_per_second: The most requests a second; 0 for no limit.
        ordered: Send one request at a time, in the log's order.
        batch_size: Send arrays of up to this many events; 0 for single events.
        hold_on_outage: Pause and probe an endpoint that keeps failing, rather than use up attempts.
    """

    event_types: Types = None
    match_sources: Sources = None
    role: Role | None = None
    description: str | None = None
    enabled: Annotated[bool | None, Parameter(negative="--disabled")] = None
    format: Literal["envelope", "cloudevents", "ocsf", "splunk_hec", "slack"] | None = None
    secret: str | None = None
    auth_type: Literal["none", "bearer", "basic", "header"] | None = None
    auth_value: str | None = None
    auth_header_name: str | None = None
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
            given[name] = listed(given[name])
        for name in given.keys() & {"rate_per_second", "batch_size"}:
            given[name] = given[name] or None
        return given


def listed(values: list[str] | None) -> list[str]:
    """An option that may be repeated, or list its values with commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def find_id(http: Http[Sync], id_or_name: str) -> str:
    found = [item["id"] for item in http.items(f"{EVENTING}/subscriptions") if id_or_name in (item["id"], item["name"])]
    if len(found) > 1:
        raise ConflictError(f"Several subscriptions are named {id_or_name}.", hint=f"Give an id: {', '.join(found)}.")
    if not found:
        raise NotFoundError(f"There is no subscription {id_or_name}.", hint="See `factbus subscriptions list`.")
    return str(found[0])


def path_of(http: Http[Sync], id_or_name: str) -> str:
    return f"{EVENTING}/subscriptions/{segment(find_id(http, id_or_name))}"
