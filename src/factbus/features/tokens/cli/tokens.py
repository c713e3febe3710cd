"""`factbus tokens`."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from factbus.access.roles import Role, SystemPermission
from factbus.cli.installation import DEFAULT_INSTALLATION, InstallationOptions
from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Duration, Json, Label, labels, new_app, seconds
from factbus.cli.output import Columns, note, print_json, say, show, show_table
from factbus.cli.picking import pick
from factbus.errors import NotFoundError
from factbus.features.tokens import api

app = new_app("tokens")

_COLUMNS: Columns = {
    "ID": "id",
    "Name": "name",
    "Role": "role",
    "User": "user",
    "Agent": "agent",
    "Expires": "expires_at",
    "Last seen": "last_seen_at",
    "Labels": lambda token: [f"{name}={value}" for name, value in token.labels.items()],
}


@app.command
def create(
    name: str,
    *,
    role: Role,
    user: str | None = None,
    agent: str | None = None,
    expires_in: Duration = None,
    system: list[SystemPermission] | None = None,
    label: Label = None,
    group: list[str] | None = None,
    json: Json = False,
) -> None:
    """Make a token and print it, alone on stdout. It cannot be shown again.

    Args:
        name: What the token is for.
        role: What it may do.
        user: The person who holds it, or for whom its agent acts.
        agent: The agent that holds it.
        expires_in: Its lifetime, such as `12h` or `90d`.
        system: A permission over the whole installation to pass on. Repeatable.
        group: A group that its user is in, for `group:NAME` in a policy's `approvers`. Repeatable.
    """
    wanted = {"name": name, "role": role, "user": user, "agent": agent, "expires_in_seconds": seconds(expires_in)}
    extras = {"system_permissions": system or [], "labels": labels(label), "groups": group or []}
    _reveal(call(api.CREATE, body=wanted | extras), json=json)


@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the tokens that have not been revoked."""
    show_table(items(api.LIST), _COLUMNS, json=json, csv=csv)


@app.command
def revoke(token: str, *, cascade: bool = False, json: Json = False) -> None:
    """Revoke a token, at once and for good, and list the tokens and subscriptions that it made.

    Args:
        token: Its id, or its name if no other has it. One that is already revoked needs its id.
        cascade: Also revoke the tokens, and disable the subscriptions, that it made, directly or through others.
    """
    try:
        found = pick(items(api.LIST), token, noun="token", command="tokens")
    except NotFoundError:
        found = call(api.GET, token)
    made = list(items(api.LIST_MADE, found.id))  # first, as a token that revokes itself can ask nothing afterwards
    call(api.REVOKE, found.id, cascade=cascade or None)
    answer = {"id": found.id, "revoked": True, "made": made, "cascade": cascade}
    show(answer, f"Revoked {found.name} ({found.id}).", json=json)
    if made and not json:
        say("What it made is revoked or disabled too:" if cascade else "What it made still works:")
        show_table(made, {"Kind": "kind", "ID": "id", "Name": "name"})
        if not cascade:
            say(f"To stop those as well: factbus tokens revoke {found.id} --cascade")


@app.command
def recover(
    *,
    tenant: str = api.FIRST_TENANT,
    installation: InstallationOptions = DEFAULT_INSTALLATION,
    ca_file: Annotated[Path | None, Parameter(env_var="FACTBUS_CA_FILE")] = None,
    json: Json = False,
) -> None:
    """Make a new owner token from the master key, whether or not the server is running.

    Args:
        tenant: Whose owner. For `default`, the token also replaces `owner.token` in the data folder.
        ca_file: The issuer of a running server's certificate.
    """
    # Imported here, so that the other commands do not wait for the database's code to load.
    from factbus.features.tokens.tenants import recover_owner
    from factbus.server.logs import configure_logs

    configure_logs("warning")
    _reveal(asyncio.run(recover_owner(installation.settings(ca_file=ca_file), tenant)), json=json)


def _reveal(issued: api.IssuedToken, *, json: bool) -> None:
    if json:
        print_json(issued)
        return
    note(f"Made {issued.role} token {issued.name} ({issued.id}). It is shown only once:")
    say(issued.token)
