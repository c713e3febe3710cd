"""Every request is authenticated before any route or parser sees it."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from factbus.errors import UnauthenticatedError
from factbus.features.events import routes_publishing
from factbus.features.telemetry import routes
from factbus.features.telemetry.otlp.receiver import Receiver
from factbus.features.tokens.recovery import RECOVERY_PATH
from factbus.server.http.errors import explain, headers_of, status_of
from factbus.server.http.request import Request
from factbus.server.services import Services

Send = Callable[[Any], Awaitable[None]]


def needs_token(path: str) -> bool:
    return path.lstrip("/").startswith(("v1/", "metrics")) and path != RECOVERY_PATH


class Gate:
    def __init__(self, app: Callable[[Any, Any, Send], Awaitable[None]], services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Any, receive: Any, send: Send) -> None:
        scope["state"] = state = dict[str, object](services=self._services)
        if needs_token(scope["path"]):
            authorization = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
            try:
                state["principal"] = await self._services.authenticator.authenticate(authorization.decode("latin-1"))
                # The busiest route goes round the framework, which would cost as much again as the event itself.
                if scope["path"] == routes_publishing.PATH and scope["method"] == "POST" and not scope["query_string"]:
                    await _answer(send, *await routes_publishing.publish(Request(scope, receive)))
                    return
            except Exception as failure:
                error = explain(failure)
                if isinstance(error, UnauthenticatedError) and scope["path"] in routes.EXPORT_PATHS:
                    await self._services[Receiver].refused.count_bad_token(authorization.decode("latin-1"))
                await _answer(send, status_of(error), {"error": error.describe()}, **headers_of(error))
                return
        await self._app(scope, receive, send)


async def _answer(send: Send, status: int, content: object, **headers: str) -> None:
    body = msgspec.json.encode(content)
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    encoded += (b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})
