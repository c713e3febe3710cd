"""Query parameters that several routes read alike."""

from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any

from litestar import Litestar, Request
from litestar.handlers import BaseRouteHandler
from litestar.params import QueryParameter

from factbus.api.queries import MAX_LIMIT, MAX_WAIT_SECONDS
from factbus.errors import InvalidError
from factbus.events.masking import scrub

Limit = Annotated[int, QueryParameter(ge=1, le=MAX_LIMIT, description="The most items to return.")]
Cursor = Annotated[str | None, QueryParameter(description="The `cursor` of the page before.")]
Wait = Annotated[float, QueryParameter(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for news.")]
Since = Annotated[str | None, QueryParameter(description="From this time (RFC 3339) or UTC day.")]
Until = Annotated[str | None, QueryParameter(description="Before this time or day.")]


def read_names(values: Iterable[str] | None) -> tuple[str, ...]:
    """A parameter that may be repeated, or list its values with commas."""
    return tuple(name.strip() for value in values or () for name in value.split(",") if name.strip())


async def refuse_unknown_parameters(request: Request[Any, Any, Any]) -> None:
    """A mistyped filter would otherwise be ignored, and the answer would hold everything."""
    if (
        not request.scope["query_string"]
        or not request.scope["path"].startswith("/v1/")
        or request.route_handler.handler_name == "respond"
    ):
        return
    known = _query_names(request.app, request.route_handler)
    for name in request.query_params:
        if name not in known:
            shown = scrub(name)[:100]
            hint = f"It takes {', '.join(known)}." if known else "It takes none."
            raise InvalidError(f"This route has no query parameter {shown!r}.", field=shown, hint=hint)


@cache
def _query_names(app: Litestar, handler: BaseRouteHandler) -> list[str]:
    paths = (route for route in app.routes if handler in getattr(route, "route_handlers", ()))
    expected = handler.create_kwargs_model(next(paths).path_parameters).expected_query_params
    return sorted(parameter.field_alias for parameter in expected)
