"""`factbus tenants`."""

from factbus.cli.operator import call, items
from factbus.cli.options import Csv, Json, new_app
from factbus.cli.output import note, print_json, say, show_table
from factbus.features.tokens import api

app = new_app("tenants")


@app.command
def create(name: str, *, json: Json = False) -> None:
    """Create a tenant, with a log of its own, and print its owner's token.

    Args:
        name: The tenant's name, which every record of its log will carry.
    """
    tenant = call(api.CREATE_TENANT, name=name)
    if json:
        print_json(tenant)
        return
    note(f"Created tenant {tenant.name}. This is its owner's token, which is shown only once:")
    say(tenant.token)


@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the tenants."""
    show_table(items(api.LIST_TENANTS), {"Name": "name", "Created": "created_at"}, json=json, csv=csv)
