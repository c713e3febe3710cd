"""What a page function is given: the server, the signed-in token, and the request's query and form."""

import hmac
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from factbus.access.principal import Principal
from factbus.access.roles import ROLES
from factbus.api.queries import MAX_SEQ, PageRequest
from factbus.errors import FactbusError, ForbiddenError, InvalidError
from factbus.server.console.rendering import Html, render
from factbus.server.http.errors import status_of
from factbus.server.http.request import Request
from factbus.server.services import Services

T = TypeVar("T")

PAGE_SIZE = 50

_NAMED_FIELD = re.compile(r"(?:field `|at `\$\.)(\w+)")


class ForgedRequestError(ForbiddenError):
    code = "forged_request"
    hint = "Reload the page, and try again."

    def __init__(self) -> None:
        super().__init__("This form did not come from your present session, so nothing was done.")


@dataclass
class PageContext:
    services: Services
    principal: Principal
    session: str
    path: str
    query: dict[str, str]
    form: dict[str, str] = field(default_factory=dict)
    error: FactbusError | None = None
    damage: str | None = None  # where the log is damaged, shown on every page

    @cached_property
    def now(self) -> datetime:
        return self.services.clock.now()

    @cached_property
    def csrf_token(self) -> str:
        return hmac.digest(self.session.encode(), b"csrf", "sha256").hex()

    @property
    def roles(self) -> list[str]:
        """The roles that this token may hand out: those that hold no more than it does."""
        return [role for role, permissions in ROLES.items() if permissions <= self.principal.permissions]

    @property
    def page(self) -> PageRequest:
        return PageRequest(PAGE_SIZE, self.query.get("cursor"))

    def url(self, path: str | None = None, **changes: object) -> str:
        """This page's address with some parameters changed, or removed by None. It drops the cursor."""
        kept = {name: value for name, value in self.query.items() if name not in {"cursor", "done"}}
        query = urlencode({name: value for name, value in (kept | changes).items() if value is not None})
        return (path or self.path) + (f"?{query}" if query else "")

    def choice(self, name: str, options: Collection[T], default: T) -> T:
        """A parameter of the query that a menu sets."""
        return next((option for option in options if option == self.query.get(name)), default)

    def position(self, name: str) -> int | None:
        """A whole number, from the form or else the query."""
        text = (self.form or self.query).get(name, "").replace(",", "")
        if text and not (text.isdecimal() and len(text) < 17 and int(text) <= MAX_SEQ):
            raise InvalidError(f"{name} is not a whole number within range.", field=name)
        return int(text) if text else None

    def read(self, shape: type[T], **given: object) -> T:
        """The form as a request's body. `given` replaces the fields that are more than text."""
        try:
            return msgspec.convert(self.form | given, shape, strict=False)
        except msgspec.ValidationError as error:
            named, problem = _NAMED_FIELD.search(str(error)), str(error).partition(" - at `")[0][:200]
            name = named[1] if named else "The form"
            message = f"{name} is required." if "missing required" in problem else f"{name}: {problem}."
            raise InvalidError(message, field=name) from None

    def render(self, template: str, **context: Any) -> Html:
        status = status_of(self.error) if self.error else 200
        return render(template, status, ctx=self, may=self.principal.may, **context)


def fields_of(encoded: bytes) -> dict[str, str]:
    """A query or a form, without its blank fields."""
    return {name: value.strip() for name, value in parse_qsl(encoded.decode(errors="replace")) if value.strip()}


def require_own_origin(request: Request) -> None:
    """Refuse a form that another site made the browser send. SameSite alone would trust this host's other ports."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    ours = {request.headers.get("host"), urlsplit(request.services.public_url).netloc}
    # Browsers send Sec-Fetch-Site only to HTTPS and to localhost.
    if site not in {"same-origin", "none"} if site else origin and origin.partition("://")[2] not in ours:
        raise ForgedRequestError


def cookie_name(services: Services) -> str:
    """Browsers share cookies between ports, so a demo beside a real server needs a name of its own."""
    return f"factbus_{services.store.installation_id[-8:]}"
