"""`factbus policies`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import Parameter

from factbus.cli.operator import connect
from factbus.cli.options import Csv, Json, new_app
from factbus.cli.output import Columns, say, show, show_fields, show_table
from factbus.cli.picking import pick
from factbus.client.http import Http, segment
from factbus.client.modes import Sync
from factbus.errors import InvalidError
from factbus.text import decode_text

POLICIES = "/v1/m/governance/policies"

app = new_app("policies")

File = Annotated[
    str,
    Parameter(allow_leading_hyphen=True, help="Cedar text, or an approval policy as JSON or YAML. `-` is stdin."),
]
Which = Annotated[str, Parameter(help="The policy's id, or its name if no other has it.")]

_COLUMNS: Columns = {"ID": "id", "Name": "name", "Kind": "kind", "Enabled": "enabled", "Updated": "updated_at"}


@app.command
def create(
    name: str, file: File, *, kind: Literal["abac", "approval"] = "abac", disabled: bool = False, json: Json = False
) -> None:
    """Add a policy. It applies at once, to deliveries that are already queued too.

    Args:
        name: What to call it.
        kind: `abac` narrows what roles grant. `approval` says which actions need whose approval.
        disabled: Save it without applying it.
    """
    policy = connect().post(POLICIES, {"name": name, "kind": kind, "enabled": not disabled, "spec": _spec(file, kind)})
    show(policy, f"Created {_named(policy)}.", json=json)


@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the policies."""
    show_table(connect().items(POLICIES), _COLUMNS, json=json, csv=csv, empty="There are no policies.")


@app.command(name="show")
def show_(policy: Which, *, json: Json = False) -> None:
    """Show a policy and its text."""
    found = _find(connect(), policy)
    if json or found["kind"] != "abac":
        show_fields(found, json=json)
        return
    show_fields(found | {"spec": None})
    for line in ["", *found["spec"]["cedar"].expandtabs(4).splitlines()]:
        say(line)


@app.command
def update(policy: Which, file: File, *, json: Json = False) -> None:
    """Replace a policy's text."""
    found = _find(http := connect(), policy)
    _replace(http, found | {"spec": _spec(file, found["kind"])}, "Updated", json=json)


@app.command
def enable(policy: Which, *, json: Json = False) -> None:
    """Apply a policy that was disabled."""
    _replace(http := connect(), _find(http, policy) | {"enabled": True}, "Enabled", json=json)


@app.command
def disable(policy: Which, *, json: Json = False) -> None:
    """Stop applying a policy, and keep its text."""
    _replace(http := connect(), _find(http, policy) | {"enabled": False}, "Disabled", json=json)


@app.command
def delete(policy: Which, *, json: Json = False) -> None:
    """Delete a policy."""
    found = _find(http := connect(), policy)
    http.delete(f"{POLICIES}/{segment(found['id'])}")
    show({"id": found["id"], "deleted": True}, f"Deleted {_named(found)}.", json=json)


def _find(http: Http[Sync], policy: str) -> dict[str, Any]:
    return pick(  # type: ignore[no-any-return]
        http.items(POLICIES), policy, noun="policy", command="policies"
    )


def _replace(http: Http[Sync], policy: dict[str, Any], done: str, *, json: bool) -> None:
    body = {field: policy[field] for field in ("name", "kind", "enabled", "spec")}
    show(http.put(f"{POLICIES}/{segment(policy['id'])}", body), f"{done} {_named(policy)}.", json=json)


def _named(policy: dict[str, Any]) -> str:
    return f"policy {policy['name']} ({policy['id']})"


def _spec(file: str, kind: str) -> object:
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    text = decode_text(data, "Standard input" if file == "-" else file)
    if kind == "abac":
        return {"cedar": text}
    try:
        return msgspec.json.decode(text) if file.lower().endswith(".json") else msgspec.yaml.decode(text)
    except msgspec.DecodeError as error:
        raise InvalidError(f"{file} cannot be read: {error}", hint="Check its syntax.") from error
