"""All the routes as one application. It holds no state, so servers in one process share it."""

from functools import cache
from importlib import import_module
from pathlib import Path

from litestar import Litestar, Router
from litestar.openapi import OpenAPIConfig

from factbus.server.console import assets, signing_in
from factbus.server.console.rendering import set_menu
from factbus.server.feature import load_features
from factbus.server.http.errors import MAX_BODY_BYTES, answer_error
from factbus.server.http.parameters import refuse_unknown_parameters
from factbus.server.http.request import Request
from factbus.server.http.routes import route_for


@cache
def build_app() -> Litestar:
    features = load_features().values()
    sections = [signing_in.pages, *(section for feature in features for section in feature.pages)]
    set_menu(sorted(((it.prefix, it.menu) for it in sections if it.menu), key=lambda entry: entry[1]))
    console = [*assets.ROUTES, *signing_in.ROUTES, *(route for section in sections for route in section.routes)]
    # Routes that are not declared as operations yet.
    files = sorted(Path(__file__).parents[2].glob("features/*/routes*.py"))
    undeclared = [
        route for it in files for route in import_module(f"factbus.features.{it.parent.name}.{it.stem}").ROUTES
    ]
    return Litestar(
        [
            *(route_for(handler) for feature in features for handler in feature.handlers),
            *undeclared,
            Router("/", include_in_schema=False, route_handlers=console),
        ],
        request_class=Request,
        before_request=refuse_unknown_parameters,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: answer_error},
        openapi_config=OpenAPIConfig(
            "factbus",
            "0",
            use_handler_docstrings=True,
            operation_id_creator=lambda handler, *_: handler.handler_name,
            render_plugins=[],
        ),
        logging_config=None,
    )
