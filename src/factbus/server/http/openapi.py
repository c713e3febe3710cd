"""The OpenAPI document, from the declarations of the operations."""

import inspect
from collections.abc import Iterator
from functools import cache
from types import NoneType
from typing import Any, get_args

import msgspec

from factbus import __version__
from factbus.api.operation import JSON, Versioned
from factbus.operations.handlers import Handler
from factbus.server.feature import load_features
from factbus.server.http.errors import ErrorAnswer

_Schemas = dict[Any, dict[str, Any]]

_CONDITIONS = {
    "Idempotency-Key": "For 24 hours, a repeat gets the first answer again.",
    "If-Match": "Only if this is still the `version`.",
}


@cache
def openapi_document() -> dict[str, Any]:
    features = load_features().items()
    handlers = [(tag, it) for tag, feature in features for it in feature.handlers if it.operation.in_openapi]
    shapes = [ErrorAnswer, *(shape for _, it in handlers for shape in (it.operation.takes, it.operation.answers))]
    references, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(shapes, references, strict=True))
    for shape in {it.operation.takes for _, it in handlers if it.operation.takes_query}:
        schemas[shape] = components.pop(schemas[shape]["$ref"].rpartition("/")[2])
    paths: dict[str, dict[str, Any]] = {}
    for tag, handler in handlers:
        methods = paths.setdefault(handler.operation.path.replace(":path}", "}"), {})
        methods[handler.operation.method.lower()] = _describe(handler, schemas) | {"tags": [tag]}
    return {
        "openapi": "3.1.0",
        "info": {"title": "factbus", "version": __version__},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _describe(handler: Handler, schemas: _Schemas) -> dict[str, Any]:
    operation, name = handler.operation, handler.function.__name__
    needs = f"\n\nNeeds `{'` and `'.join(operation.permissions)}`." if operation.permissions else ""
    responses: dict[str, Any] = {}
    if operation.answers is not None:
        content = {operation.media_type: {"schema": schemas[operation.answers]}}
        responses[str(operation.status)] = {"description": "The answer.", "content": content}
    if operation.answers is None or NoneType in get_args(operation.answers):
        responses["204"] = {"description": "There is nothing to return."}
    entry = {
        "operationId": name,
        "summary": name.replace("_", " ").capitalize(),
        "description": f"{inspect.getdoc(handler.function)}{needs}",
        "parameters": list(_parameters(handler, schemas)),
        "responses": responses,
    }
    if operation.takes and not operation.takes_query:
        entry["requestBody"] = {"required": True, "content": {JSON: {"schema": schemas[operation.takes]}}}
    if operation.needs_token:
        entry["security"] = [{"token": []}]
        content = {JSON: {"schema": schemas[ErrorAnswer]}}
        responses["default"] = {"description": "A refusal or a failure.", "content": content}
    more = handler.openapi() if handler.openapi else {}
    for status, description in more.pop("statuses", {}).items():
        responses[status] = responses[str(operation.status)] | {"description": description}
    return entry | more | {"parameters": [*entry["parameters"], *more.get("parameters", ())]}


def _parameters(handler: Handler, schemas: _Schemas) -> Iterator[dict[str, Any]]:
    operation = handler.operation
    for name in operation.variables:
        yield {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
    if operation.takes_query:
        query = schemas[operation.takes]
        for name, schema in query["properties"].items():
            about = {"description": schema["description"]} if "description" in schema else {}
            yield {"name": name, "in": "query", "required": name in query["required"], "schema": schema, **about}
    if isinstance(operation, Versioned) and operation.method != "GET":
        for name, text in _CONDITIONS.items():
            yield {"name": name, "in": "header", "required": False, "schema": {"type": "string"}, "description": text}
