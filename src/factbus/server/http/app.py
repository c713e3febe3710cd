"""All the routes as one application. It holds no state, so servers in one process share it."""

from functools import cache

from litestar import Litestar

from factbus.server import console
from factbus.server.http import (
    access,
    approvals,
    bindings,
    bus,
    eventing,
    events,
    executions,
    insights,
    ledger,
    messages,
    openapi,
    operations,
    otlp,
    prices,
    privacy,
    publishing,
    schemas,
    work,
    workflows,
)
from factbus.server.http.call import Call
from factbus.server.http.errors import MAX_BODY_BYTES, answer_error
from factbus.server.http.parameters import refuse_unknown_parameters


@cache
def build_app() -> Litestar:
    subjects = (
        operations,
        publishing,
        events,
        access,
        ledger,
        schemas,
        privacy,
        eventing,
        bus,
        otlp,
        insights,
        prices,
        executions,
        work,
        messages,
        approvals,
        workflows,
        bindings,
        console,
    )
    return Litestar(
        [route for subject in subjects for route in subject.ROUTES],
        request_class=Call,
        before_request=refuse_unknown_parameters,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: answer_error},
        openapi_config=openapi.CONFIG,
        logging_config=None,
    )
