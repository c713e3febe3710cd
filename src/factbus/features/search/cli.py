"""`factbus search`."""

from factbus.cli.options import Csv, Json, LimitOption, new_app
from factbus.cli.output import Columns, show_table
from factbus.cli.views import view_items
from factbus.features.search import api

app = new_app("search")

_COLUMNS: Columns = {"Kind": "kind", "Id": "id", "Title": "title", "Run": "execution_id"}


@app.default
def search(
    text: str,
    /,
    *more: str,
    kind: api.HitKind | None = None,
    limit: LimitOption = 20,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Find an effect, run, session, agent, approval, resource or event.

    Args:
        text: An id or a name, or its beginning, in any letter case.
        more: Further words of a name.
        kind: Only things of this kind.
    """
    found = view_items(api.SEARCH, q=" ".join((text, *more)), kind=kind, limit=limit)
    show_table(found, _COLUMNS, json=json, csv=csv, empty="Nothing that your token may read has such an id or name.")
