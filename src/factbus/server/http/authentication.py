"""Every request is authenticated before any route or parser sees it."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import msgspec

from factbus.errors import UnauthenticatedError
from factbus.server.feature import load_features
from factbus.server.http.errors import explain, headers_of, status_of
from factbus.server.http.request import Request
from factbus.server.services import Services
from factbus.store.sharing import SERVER, current_tenant

AsgiSend = Callable[[Any], Awaitable[None]]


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
        if needs_token(path):
            header = next((value for name, value in scope["headers"] if name == b"authorization"), b"").decode(
                "latin-1"
            )
            try:
                state["principal"] = principal = await services.authenticator.authenticate(header)
                current_tenant.set(principal.tenant.name)
                if scope["method"] == "POST" and path in services.direct_posts and not scope["query_string"]:
                    await _answer(send, *await services.direct_posts[path](Request(scope, receive)))
                    return
            except Exception as failure:
                error = explain(failure)
                if isinstance(error, UnauthenticatedError) and path in services.on_bad_token:
                    await services.on_bad_token[path](header)
                await _answer(send, status_of(error), {"error": error.describe()}, **headers_of(error))
                return
        await self._app(scope, receive, send)


async def _answer(send: AsgiSend, status: int, content: object, **headers: str) -> None:
    body = msgspec.json.encode(content)
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    encoded += (b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})
