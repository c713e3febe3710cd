"""`factbus budgets`."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Annotated

from cyclopts import Parameter, Token

from factbus.cli import UsageError
from factbus.cli.operator import call
from factbus.cli.options import Csv, Json, new_app
from factbus.cli.output import Columns, show, show_table
from factbus.cli.views import view_items
from factbus.features.spend import api
from factbus.text import dollars

app = new_app("budgets")

_COLUMNS: Columns = {
    "Id": "id",
    "Name": "name",
    "Scope": lambda budget: [f"{name}={value}" for name, value in budget.scope.items()] or "all spend",
    "Period": "period",
    "Time zone": "timezone",
    "Limit": lambda budget: dollars(budget.limit_micro_usd),
    "Spent": lambda budget: dollars(budget.spent_micro_usd),
    "Crossed": "crossed",
    "Enforced": "enforce",
}


def _micro_usd(_: type, tokens: Sequence[Token]) -> int:
    try:
        amount = Decimal(tokens[0].value.removeprefix("$"))
        if 0 <= amount < 10**9:
            return round(amount * 10**6)
    except InvalidOperation:
        pass
    raise ValueError("Write an amount of US dollars, such as 500 or 12.50.")


DollarsOption = Annotated[int, Parameter(converter=_micro_usd, n_tokens=1, metavar="DOLLARS")]


@app.command
def create(
    name: str,
    *,
    limit: DollarsOption,
    period: api.BudgetPeriod = "month",
    timezone: str = "UTC",
    scope: tuple[str, ...] = (),
    provenance: api.Provenance = "estimated",
    enforce: bool = False,
    json: Json = False,
) -> None:
    """Set a limit on spend. Going over it raises one finding in each period.

    Args:
        name: What findings will call it.
        limit: In US dollars.
        period: A week starts on Monday.
        timezone: Where periods begin: an IANA name, such as America/Denver.
        scope: Count only some spend, as in agent=invoice-reviewer or label:team=billing. Repeat it to narrow further.
        provenance: Whether estimates or bills count.
        enforce: While it is crossed, also stop the agents in its scope.
    """
    if not all("=" in each for each in scope):
        raise UsageError("--scope takes NAME=VALUE.", hint="Write, say, --scope label:team=billing.")
    wanted = {"name": name, "limit_micro_usd": limit, "period": period, "timezone": timezone, "provenance": provenance}
    budget = call(
        api.CREATE_BUDGET, body=wanted | {"scope": dict(each.split("=", 1) for each in scope), "enforce": enforce}
    )
    show(budget, f"Created budget {budget.id}.", _standing(budget), json=json)


@app.default
@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List the budgets, and how each stands in its present period."""
    show_table(
        view_items(api.LIST_BUDGETS),
        _COLUMNS,
        json=json,
        csv=csv,
        empty="There are no budgets. See `factbus budgets create`.",
    )


@app.command
def update(
    id: str,
    *,
    limit: DollarsOption | None = None,
    enforce: Annotated[bool | None, Parameter(negative="--no-enforce")] = None,
    json: Json = False,
) -> None:
    """Change a budget's limit, which can then be crossed anew, or whether it is enforced.

    Args:
        id: The budget's id.
        limit: In US dollars.
        enforce: While it is crossed, stop the agents in its scope.
    """
    changed = {
        name: value for name, value in {"limit_micro_usd": limit, "enforce": enforce}.items() if value is not None
    }
    if not changed:
        raise UsageError("There is nothing to change.", hint="Give --limit, --enforce or --no-enforce.")
    before = call(api.GET_BUDGET, id)
    kept = {name: getattr(before, name) for name in api.NewBudget.__struct_fields__}
    budget = call(api.REPLACE_BUDGET, id, body=kept | changed)
    show(budget, _standing(budget), json=json)


@app.command
def delete(id: str, *, json: Json = False) -> None:
    """Delete a budget. The findings that it raised stay.

    Args:
        id: The budget's id.
    """
    call(api.DELETE_BUDGET, id)
    show({"id": id, "deleted": True}, f"Deleted budget {id}.", json=json)


def _standing(budget: api.Budget) -> str:
    when = {"day": "today", "total": "in all"}.get(budget.period, f"this {budget.period}")
    spent = f"{dollars(budget.spent_micro_usd)} of {dollars(budget.limit_micro_usd)} has been spent {when}"
    stopped = " The agents in its scope are stopped." if budget.enforce else ""
    return f"{spent}, which is over the limit.{stopped}" if budget.crossed else f"{spent}."
