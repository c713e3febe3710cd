"""Turning an operation into a route: read the request, call the service, write the answer."""

import asyncio
import re
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from litestar import Response, route
from litestar.handlers import HTTPRouteHandler

from factbus.api.operation import JSON, NO_CONDITIONS, Conditions, Operation, Versioned
from factbus.api.queries import Query, read_query
from factbus.api.spelling import read_body
from factbus.errors import InvalidError
from factbus.operations.handlers import Handler
from factbus.server.http.request import Request

_VERSION = re.compile(r'(?:W/)?"?([0-9]{1,15})"?')


def route_for(handler: Handler) -> HTTPRouteHandler:
    operation = handler.operation

    async def respond(request: Request) -> Response[Any]:
        principal: Any = request.scope["state"].get("principal")  # None on the routes that need no token
        handler.authorise(principal)
        ids = [request.path_params[name] for name in operation.variables]
        if operation.path.endswith(":path}"):
            ids[-1] = ids[-1].removeprefix("/")
        arguments = *ids, *await _input(request, handler)
        if handler.runs_in == "request":
            response: Response[Any] = await handler.function(request, principal, *arguments)
            return response
        answer = await request.services.call(
            operation, principal, *arguments, conditions=_conditions(request, operation)
        )
        return _response(operation, answer)

    path = re.sub(r"\{(\w+)\}", r"{\1:str}", operation.path)
    return route(path, http_method=operation.method, status_code=operation.status)(respond)


async def _input(request: Request, handler: Handler) -> list[object]:
    """What the operation takes, if it takes anything."""
    operation = handler.operation
    parameters = parse_qsl(request.scope["query_string"].decode("latin-1"), keep_blank_values=True)
    query = read_query(operation.takes if operation.takes_query else Query, parameters)
    if operation.takes is None or operation.takes_query:
        return [query] if operation.takes else []
    with request.services.body_limiter.borrowing() as borrow:
        chunks = []
        async for chunk in request.stream():
            borrow(len(chunk))
            chunks.append(chunk)
        if handler.read_yaml and request.content_type[0].endswith("yaml"):
            body = await asyncio.to_thread(handler.read_yaml, b"".join(chunks))
        else:
            body = _decode_json(b"".join(chunks) or b"null")
    return [read_body(operation.takes, {} if body is None else body, synonyms=isinstance(operation, Versioned))]


def _decode_json(body: bytes) -> object:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        raise InvalidError("The body is not valid JSON.", hint="Send one JSON object, in UTF-8.") from None


def _conditions(request: Request, operation: Operation[Any]) -> Conditions:
    if not isinstance(operation, Versioned) or operation.method == "GET":
        return NO_CONDITIONS
    key, if_match = request.headers.get("idempotency-key"), request.headers.get("if-match", "*")
    if if_match == "*":
        return Conditions(key)
    if version := _VERSION.fullmatch(if_match):
        return Conditions(key, int(version[1]))
    raise InvalidError("If-Match is not a version.", field="If-Match", hint='Send the ETag as it came, such as "3".')


def _response(operation: Operation[Any], answer: Any) -> Response[Any]:
    if answer is None:
        return Response(None, status_code=204)
    version = isinstance(operation, Versioned) and getattr(answer, "version", None)
    return Response(
        msgspec.json.encode(answer) if operation.media_type == JSON else answer,
        status_code=operation.status,
        media_type=operation.media_type,
        headers={"ETag": f'"{version}"'} if version else None,
    )
