"""What a page function is given: the server, the signed-in token, and the request's query and form."""

import hmac
import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
from cryptography.exceptions import InvalidTag

from factbus.access.principal import Principal
from factbus.access.roles import ROLES
from factbus.api.bodies import in_words
from factbus.api.queries import MAX_SEQ, PageRequest
from factbus.errors import FactbusError, ForbiddenError, InvalidError
from factbus.server.console.refusals import in_console_words
from factbus.server.console.rendering import Html, render
from factbus.server.http.errors import status_of
from factbus.server.http.request import Request
from factbus.server.services import Services

T = TypeVar("T")

PAGE_SIZE = 50

_KEPT = "kept."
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
    labels: dict[str, str] = field(default_factory=dict)  # of the fields, which note them here as they are rendered
    contested: dict[str, str] = field(default_factory=dict)  # someone else's values, for fields that both changed

    @cached_property
    def now(self) -> datetime:
        return self.services.clock.now()

    @cached_property
    def csrf_token(self) -> str:
        return hmac.digest(self.session.encode(), b"csrf", "sha256").hex()

    @cached_property
    def session_mark(self) -> str:
        """Tells an open page that the browser has since signed in again, perhaps as someone else."""
        return hmac.digest(self.session.encode(), b"mark", "sha256").hex()[:16]

    @cached_property
    def nonce(self) -> str:
        """Sent with this page's forms, so that the second request of a double click is known for what it is."""
        return secrets.token_urlsafe(16)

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
        typed = {name: text for name, text in self.form.items() if name != "shown"}
        try:
            return msgspec.convert(typed | given, shape, strict=False)
        except msgspec.ValidationError as error:
            named, problem = _NAMED_FIELD.search(str(error)), in_words(str(error)).partition(" - at `")[0][:200]
            name = named[1] if named else "The form"
            message = f"{name} is required." if "missing required" in problem else f"{name}: {problem}."
            raise InvalidError(message, field=name) from None

    def render(self, template: str, **context: Any) -> Html:
        status = status_of(self.error) if self.error else 200
        context |= {"ctx": self, "may": self.principal.may}
        if self.error:
            if self.error.field or self.form:
                render(template, status, **context)  # to learn the labels, which come after the error on the page
            self.error = in_console_words(self.error, self.labels, self.principal)
        return render(template, status, **context)

    def kept_secret(self, name: str) -> str:
        """A secret from the refused form, encrypted, for the form to send again without its being on the page."""
        return self.services.store.vault.encrypt(self.form[name].encode(), purpose=self._purpose(name)).hex()

    def restore_secrets(self) -> None:
        """Put back the secrets that the form kept, unless others were typed."""
        for name in [name.removeprefix(_KEPT) for name in self.form if name.startswith(_KEPT)]:
            try:
                kept = bytes.fromhex(self.form.pop(_KEPT + name))
                secret = self.services.store.vault.decrypt(kept, purpose=self._purpose(name))
            except (InvalidTag, ValueError):
                raise ForgedRequestError from None
            self.form.setdefault(name, secret.decode())

    def _purpose(self, name: str) -> str:
        return f"console/{self.session_mark}{self.path}/{name}"


def as_sent(text: str) -> str:
    """Text as a form's field gives it. Browsers send every line break as CRLF."""
    return text.replace("\r\n", "\n").strip()


def fields_of(encoded: bytes) -> dict[str, str]:
    """A query or a form, without its blank fields."""
    return {name: as_sent(value) for name, value in parse_qsl(encoded.decode(errors="replace")) if value.strip()}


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
