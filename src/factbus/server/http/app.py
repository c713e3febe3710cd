"""All the routes as one application. It holds no state, so servers in one process share it."""

from functools import cache

from litestar import Litestar

from factbus.server.console import assets, signing_in
from factbus.server.console.rendering import set_menu
from factbus.server.feature import load_features
from factbus.server.http.errors import MAX_BODY_BYTES, answer_error
from factbus.server.http.request import Request
from factbus.server.http.routes import route_for


@cache
def build_app() -> Litestar:
    features = load_features().values()
    sections = [signing_in.pages, *(section for feature in features for section in feature.pages)]
    set_menu(sorted(((it.prefix, it.menu) for it in sections if it.menu), key=lambda entry: entry[1]))
    console = [*assets.ROUTES, *signing_in.ROUTES, *(route for section in sections for route in section.routes)]
    api = [route_for(handler) for feature in features for handler in feature.handlers]
    return Litestar(
        [*api, *console],
        request_class=Request,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: answer_error},
        openapi_config=None,
        logging_config=None,
    )
