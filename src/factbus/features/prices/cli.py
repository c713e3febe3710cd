"""`factbus prices`."""

from collections.abc import Callable
from pathlib import Path

from factbus.cli import UsageError
from factbus.cli.operator import call
from factbus.cli.options import Csv, Json, SinceOption, UntilOption, new_app
from factbus.cli.output import Columns, show, show_table
from factbus.features.prices import api
from factbus.features.prices.files import read_price_file
from factbus.text import dollars

REPRICE_TIMEOUT_SECONDS = 3600

app = new_app("prices")


def _amount(name: str) -> Callable[[api.TenantPrice], str | None]:
    return lambda price: None if (it := getattr(price, name)) is None else f"{it:.12f}".rstrip("0").rstrip(".")


# The headings are the file's, so that what --csv prints can be imported again.
_COLUMNS: Columns = {
    **{name: name for name in ("provider", "model", "since")},
    **{name: _amount(name) for name in (*api.RATES, "discount_percent")},
}


@app.command(name="import")
def import_(file: Path, *, json: Json = False) -> None:
    """Replace the price list with a file's. It prices the calls that are reported from then on.

    Args:
        file: YAML, or CSV with a header row. Rates are in US dollars for a million tokens.
    """
    saved = call(api.REPLACE, prices=read_price_file(file))
    count = len(saved.prices)
    advice = "To apply the list to past calls, run `factbus prices reprice --since TIME`."
    show(saved, f"Saved {count:,} price{'' if count == 1 else 's'}.", advice, json=json)


@app.default
@app.command(name="list")
def list_(*, json: Json = False, csv: Csv = False) -> None:
    """List your own prices."""
    empty = "There are none, so list prices apply. See `factbus prices import`."
    show_table(call(api.GET).prices, _COLUMNS, json=json, csv=csv, empty=empty)


@app.command
def reprice(*, since: SinceOption = None, until: UntilOption = None, dry_run: bool = False, json: Json = False) -> None:
    """Apply the price list to past calls. Each sample that changes is reversed and recorded again.

    Args:
        dry_run: Say what would change, and change nothing.
    """
    if since is None:
        raise UsageError("--since is missing.", hint="Say where the period starts, as in --since 2026-08.")
    done = call(api.REPRICE, since=since, until=until, dry_run=dry_run, timeout=REPRICE_TIMEOUT_SECONDS)
    change = f"from {dollars(done.before_micro_usd)} to {dollars(done.after_micro_usd)}"
    count = f"{done.repriced:,} sample{'' if done.repriced == 1 else 's'}"
    sentences = [f"{'Would reprice' if dry_run else 'Repriced'} {count}, {change}."]
    if done.unreadable:
        sentences.append(f"{done.unreadable:,} more have expired or been erased, and keep their cost.")
    show(done, *sentences, json=json)
