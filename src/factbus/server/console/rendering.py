"""Rendering templates, with headers that stop any script in the text that they show."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from litestar import Response
from markupsafe import Markup

from factbus.server.console import wording
from factbus.server.console.assets import asset_url
from factbus.text import counted, dollars

Html = Response[Any]

_HERE = Path(__file__).parent

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _shown(value: object) -> object:
    if value is None:
        return ""
    return wording.spelt_out(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=FileSystemLoader([_HERE / "templates", *sorted(_HERE.parents[1].glob("features/*/templates"))]),
    autoescape=True,
    auto_reload=False,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["asset_url"] = asset_url
_FILTERS = (
    counted,
    dollars,
    wording.code_in_words,
    wording.compact,
    wording.duration,
    wording.gist,
    wording.indented,
    wording.number,
    wording.relative,
)
_templates.filters |= {function.__name__: function for function in _FILTERS}


def set_menu(entries: list[tuple[str, Any]]) -> None:
    """Each section's address and menu entry, in order."""
    _templates.globals["menu"] = entries


def render(template: str, status: int, /, **context: Any) -> Html:
    page = _templates.get_template(f"{template}.html").render(context)
    headers = {**HEADERS, "Retry-After": "1"} if status == 503 else HEADERS
    return Response(page, status_code=status, media_type="text/html", headers=headers)


def redirect(address: str) -> Html:
    return Response("", status_code=303, media_type="text/plain", headers={**HEADERS, "Location": address})
