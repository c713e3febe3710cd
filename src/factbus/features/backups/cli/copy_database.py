"""`factbus copy-database`."""

from pathlib import Path

from factbus.cli.operator import data_folder
from factbus.cli.options import Json, new_app
from factbus.cli.output import progress, show
from factbus.store.copying import copy_to_postgres
from factbus.text import counted

app = new_app("copy-database")


@app.default
def copy_database(to: str, *, data: Path | None = None, json: Json = False) -> None:
    """Copy a stopped server's SQLite database into an empty PostgreSQL one.

    Sequence numbers, roots, tokens and waiting deliveries all stay as they were.

    Args:
        to: The PostgreSQL URL.
        data: The server's data folder.
    """
    folder = data_folder(data)
    with progress("Copying") as advance:
        rows = copy_to_postgres(folder, to, advance=advance)
    records, tenants = counted(rows["records"], "record"), counted(rows["tenants"], "tenant")
    show(
        {"rows": rows},
        f"Copied {records} of {tenants}, and all that goes with them.",
        f"Now serve with --database and the same --data ({folder}). Other servers also need its master key.",
        *(
            ["Keep the same --archive: the records there were not copied, and need not be."]
            if rows["archive_segments"]
            else []
        ),
        json=json,
    )
