"""Every request is authenticated, and counted as its tenant's, before any route or parser sees it."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import msgspec

from factbus.errors import UnauthenticatedError
from factbus.server.feature import load_features
from factbus.server.http.errors import explain, headers_of, status_of
from factbus.server.http.request import Request
from factbus.server.open_requests import TooManyOpenRequestsError
from factbus.server.services import Services
from factbus.store.giving_way import small_write
from factbus.store.sharing import SERVER, current_tenant

AsgiSend = Callable[[Any], Awaitable[None]]

SMALL_WRITE_BYTES = 16 * 2**10


def needs_token(path: str) -> bool:
    """Unknown paths under /v1 need one too, so that a caller without a token learns nothing about the routes."""
    return path.lstrip("/").startswith(("v1/", "metrics")) and path not in _public_paths()


@cache
def _public_paths() -> set[str]:
    operations = (handler.operation for feature in load_features().values() for handler in feature.handlers)
    return {operation.path for operation in operations if not operation.needs_token}


class TokenMiddleware:
    def __init__(self, app: Callable[[Any, Any, AsgiSend], Awaitable[None]], services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Any, receive: Any, send: AsgiSend) -> None:
        services, path = self._services, scope["path"]
        scope["state"] = state = dict[str, object](services=services)
        current_tenant.set(SERVER)  # a request's task can inherit the context of the last one on its connection
        if not needs_token(path):
            await self._app(scope, receive, send)
            return
        header = next((value for name, value in scope["headers"] if name == b"authorization"), b"").decode("latin-1")
        try:
            state["principal"] = principal = await services.authenticator.authenticate(header)
        except Exception as failure:
            if isinstance(failure, UnauthenticatedError) and path in services.on_bad_token:
                await services.on_bad_token[path](header)
            await _refuse(send, failure)
            return
        state["tenant"] = tenant = principal.tenant.name
        try:
            with services.open_requests.serving(tenant):
                await self._serve(scope, receive, send)
        except TooManyOpenRequestsError as error:
            await _refuse(send, error, Connection="close")

    async def _serve(self, scope: Any, receive: Any, send: AsgiSend) -> None:
        direct = self._services.direct_posts.get(scope["path"])
        if not direct or scope["method"] != "POST" or scope["query_string"]:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        is_small = 0 < int(request.raw_header(b"content-length", b"0")) <= SMALL_WRITE_BYTES
        try:
            with small_write(current_tenant.get()) if is_small else nullcontext():
                await _answer(send, *await direct(request))
        except Exception as failure:
            await _refuse(send, failure)


async def _refuse(send: AsgiSend, failure: Exception, **headers: str) -> None:
    error = explain(failure)
    await _answer(send, status_of(error), {"error": error.describe()}, **headers_of(error), **headers)


async def _answer(send: AsgiSend, status: int, content: object, **headers: str) -> None:
    body = msgspec.json.encode(content)
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    encoded += (b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})
