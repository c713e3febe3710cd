"""An operation of the HTTP API, declared once for the server, the OpenAPI document, the SDK and the commands."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar
from urllib.parse import quote

from factbus.api.queries import Query
from factbus.errors import InvalidError

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Answer = TypeVar("Answer")

JSON = "application/json"

_VARIABLE = re.compile(r"\{(\w+)(?::path)?\}")


class PerEvent(str):
    """A permission that the role must hold, while the service applies policies by each event's type and source."""


@dataclass(frozen=True, eq=False)
class Operation(Generic[Answer]):
    """A route, what it takes and answers, and who may use it.

    Attributes:
        path: `{name}` is one segment, and `{name:path}` is the rest of the path.
        takes: A `Query`, the type of the JSON body, or None.
        answers: An answer of None is sent as status 204.
        permission: All of these are required. None leaves it to the service, where it depends on whose a thing is.
        needs_token: False if anyone may call it, or the service authenticates the caller itself.
        is_idempotent: Doing it twice is harmless, so the SDK retries it without an idempotency key.
        until: For a long poll, whether an answer is the one that the caller is waiting for.
    """

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: str
    takes: Any
    answers: "TypeForm[Answer]"
    _: KW_ONLY
    permission: str | tuple[str, ...] | None
    status: int = 200
    media_type: str = JSON
    until: Callable[[Answer], object] | None = None
    is_idempotent: bool = False
    needs_token: bool = True
    in_openapi: bool = True

    @property
    def permissions(self) -> tuple[str, ...]:
        return (self.permission,) if isinstance(self.permission, str) else self.permission or ()

    @property
    def takes_query(self) -> bool:
        return isinstance(self.takes, type) and issubclass(self.takes, Query)

    @property
    def variables(self) -> list[str]:
        return _VARIABLE.findall(self.path)

    def url(self, *ids: object) -> str:
        """The path with its variables filled in. They are escaped, so that no id can name another route."""
        if not all(texts := [str(id) for id in ids]):
            raise InvalidError("The id is empty.", field="id")
        segments = (quote(text, safe="", errors="replace").replace(".", "%2E") for text in texts)
        return _VARIABLE.sub("{}", self.path).format(*segments)


class Versioned(Operation[Answer]):
    """An operation on something that has a version and deadlines, such as a work item or an approval.

    A read first applies the deadlines that have passed. A change takes `Idempotency-Key` and `If-Match`, and its
    body may use the synonyms in `factbus.api.spelling`. Answers carry an `ETag`.
    """


@dataclass(frozen=True)
class Conditions:
    """The `Idempotency-Key` and `If-Match` of a versioned change."""

    idempotency_key: str | None = None
    if_match: int | None = None


NO_CONDITIONS = Conditions()
