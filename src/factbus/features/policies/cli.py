"""`factbus policies`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter
from msgspec.structs import replace

from factbus.cli import UsageError
from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Json, SinceOption, new_app
from factbus.cli.output import Columns, note, say, show, show_fields, show_table
from factbus.cli.picking import pick
from factbus.errors import InvalidError, NotFoundError
from factbus.features.approvals.api.checks import check_spec
from factbus.features.approvals.api.rules import TOOL, PolicySpec, read_spec
from factbus.features.policies import api, trials
from factbus.text import decode_text

app = new_app("policies")

PolicyFileArgument = Annotated[
    str,
    Parameter(allow_leading_hyphen=True, help="Cedar text, or an approval policy as JSON or YAML. `-` is stdin."),
]
PolicyArgument = Annotated[str, Parameter(help="The policy's id, or its name if no other has it.")]

_COLUMNS: Columns = {"ID": "id", "Name": "name", "Kind": "kind", "Enabled": "enabled", "Updated": "updated_at"}
_PAST_COLUMNS: Columns = {
    "Action": "action",
    "Agent": "agent",
    "Calls": "calls",
    "Would": "decision",
    "Depends on": "depends_on",
    "Last": "last_at",
}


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


@app.command(name="try")
def try_(
    policy: Annotated[str, Parameter(allow_leading_hyphen=True)],
    *,
    action: str | None = None,
    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    agent: str | None = None,
    subject_kind: str = TOOL,
    since: SinceOption = None,
    json: Json = False,
) -> None:
    """Show what an approval policy would do to one call, or would have done to the recorded ones. Nothing changes.

    Args:
        policy: A policy's file, or the name or id of a saved one, which may be disabled.
        action: The tool's name, such as `Bash` or `mcp__bank__wire`.
        input: Its arguments as a JSON object, or else its command, path or URL.
        agent: The agent that makes the call.
        subject_kind: For an action that is not a tool call.
    """
    if (action is None) == (since is None) or (since and (input or agent)):
        hint = "Give --action, perhaps with --input and --agent, for one call. Give --since alone for past calls."
        raise UsageError("Say what to try it on.", hint=hint)
    spec = _approval_spec(policy)
    if action is not None:
        trial = trials.try_call(spec, trials.read_use(action, input), subject_kind, agent)
        show(trial, trial.explanation, json=json)
    elif since:
        found = trials.try_past(spec, trials.recorded_calls(since))
        show_table(found, _PAST_COLUMNS, json=json, empty="It would have matched no call recorded since then.")
        if not json and any(each.depends_on for each in found):
            note("The log does not hold all that this policy reads, so it may have let some of these through.")


def _approval_spec(policy: str) -> PolicySpec:
    if policy == "-" or os.path.isfile(policy):  # noqa: PTH113 (Path.is_file raises for a long name)
        spec = msgspec.to_builtins(_spec(policy, "approval"), str_keys=True)  # as the server would get it
        if not isinstance(spec, dict):
            raise InvalidError(f"{policy} is not an approval policy.", hint="Start it with `match:`.")
        check_spec(spec)
        return read_spec(spec)
    if policy.lower().endswith((".yaml", ".yml", ".json")) and all(policy != it.name for it in items(api.LIST)):
        raise NotFoundError(f"There is no file {policy}.", hint="Check its path.")
    found = _find(policy)
    if found.kind != "approval":
        raise InvalidError(f"{found.name} is an access policy.", hint="Only approval policies can be tried.")
    return read_spec(found.spec)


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
