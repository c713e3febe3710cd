"""The operations for whoever runs a server."""

from typing import Any, Literal

from msgspec import Struct

from factbus.api.operation import Operation


class Readiness(Struct):
    status: Literal["ok", "degraded", "unavailable"]
    database: bool
    bus: bool


_PUBLIC: dict[str, Any] = {"permission": None, "needs_token": False}

HEALTH = Operation("GET", "/healthz", None, dict[str, str], **_PUBLIC)
READINESS = Operation("GET", "/readyz", None, Readiness, **_PUBLIC)
METRICS = Operation("GET", "/metrics", None, str, permission="system:read", media_type="text/plain")
REBUILD_VIEW = Operation("POST", "/v1/views/{name}/rebuild", None, dict[str, str], permission="audit:admin", status=202)
OPENAPI = Operation("GET", "/openapi.json", None, dict[str, Any], in_openapi=False, **_PUBLIC)
ASYNCAPI = Operation(
    "GET", "/asyncapi/asyncapi.yaml", None, str, media_type="application/yaml", in_openapi=False, **_PUBLIC
)
