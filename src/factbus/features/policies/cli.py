"""`factbus policies`."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter
from msgspec.structs import replace

from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Json, new_app
from factbus.cli.output import Columns, say, show, show_fields, show_table
from factbus.cli.picking import pick
from factbus.errors import InvalidError
from factbus.features.policies import api
from factbus.text import decode_text

app = new_app("policies")

PolicyFileArgument = Annotated[
    str,
    Parameter(allow_leading_hyphen=True, help="Cedar text, or an approval policy as JSON or YAML. `-` is stdin."),
]
PolicyArgument = Annotated[str, Parameter(help="The policy's id, or its name if no other has it.")]

_COLUMNS: Columns = {"ID": "id", "Name": "name", "Kind": "kind", "Enabled": "enabled", "Updated": "updated_at"}


@app.command
def create(
    name: str, file: PolicyFileArgument, *, kind: api.PolicyKind = "abac", disabled: bool = False, json: Json = False
) -> None:
    """Add a policy. It applies at once, to deliveries that are already queued too.

    Args:
        name: What to call it.
        kind: `abac` narrows what roles grant. `approval` says which actions need whose approval.
        disabled: Save it without applying it.
    """
    policy = call(api.CREATE, name=name, kind=kind, enabled=not disabled, spec=_spec(file, kind))
    show(policy, f"Created {_named(policy)}.", json=json)


@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the policies."""
    show_table(items(api.LIST), _COLUMNS, json=json, csv=csv, empty="There are no policies.")


@app.command(name="show")
def show_(policy: PolicyArgument, *, json: Json = False) -> None:
    """Show a policy and its text."""
    found = _find(policy)
    if json or found.kind != "abac":
        show_fields(found, json=json)
        return
    show_fields(replace(found, spec={}))
    for line in ["", *found.spec["cedar"].expandtabs(4).splitlines()]:
        say(line)


@app.command
def update(policy: PolicyArgument, file: PolicyFileArgument, *, json: Json = False) -> None:
    """Replace a policy's text."""
    found = _find(policy)
    _replace(found, "Updated", spec=_spec(file, found.kind), json=json)


@app.command
def enable(policy: PolicyArgument, *, json: Json = False) -> None:
    """Apply a policy that was disabled."""
    _replace(_find(policy), "Enabled", enabled=True, json=json)


@app.command
def disable(policy: PolicyArgument, *, json: Json = False) -> None:
    """Stop applying a policy, and keep its text."""
    _replace(_find(policy), "Disabled", enabled=False, json=json)


@app.command
def delete(policy: PolicyArgument, *, json: Json = False) -> None:
    """Delete a policy."""
    found = _find(policy)
    call(api.DELETE, found.id)
    show({"id": found.id, "deleted": True}, f"Deleted {_named(found)}.", json=json)


def _find(policy: str) -> api.Policy:
    return pick(items(api.LIST), policy, noun="policy", command="policies")


def _replace(policy: api.Policy, done: str, *, json: bool, **changed: object) -> None:
    body = {field: getattr(policy, field) for field in api.NewPolicy.__struct_fields__} | changed
    show(call(api.REPLACE, policy.id, body=body), f"{done} {_named(policy)}.", json=json)


def _named(policy: api.Policy) -> str:
    return f"policy {policy.name} ({policy.id})"


def _spec(file: str, kind: str) -> object:
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    text = decode_text(data, "Standard input" if file == "-" else file)
    if kind == "abac":
        return {"cedar": text}
    try:
        return msgspec.json.decode(text) if file.lower().endswith(".json") else msgspec.yaml.decode(text)
    except msgspec.DecodeError as error:
        raise InvalidError(f"{file} cannot be read: {error}", hint="Check its syntax.") from error
