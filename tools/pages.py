"""The reference pages that are generated from the code."""

from pathlib import Path

from tools.commands_page import commands_page
from tools.events_page import events_page
from tools.routes_page import routes_page

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {
    "reference/commands.md": commands_page,
    "reference/event-types.md": events_page,
    "reference/http-api.md": routes_page,
}
