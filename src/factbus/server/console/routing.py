"""What every page and form has in common: a session, a check against forgery, and failures that explain themselves."""

import hmac
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import quote, urlencode

from litestar import get, post
from litestar.handlers import HTTPRouteHandler

from factbus.errors import FactbusError, ForbiddenError, UnauthenticatedError
from factbus.ledger.damage import read_damage
from factbus.server.console.rendering import Html, redirect, render
from factbus.server.console.sessions import Sessions
from factbus.server.console.visit import ForgedRequestError, Visit, cookie_name, fields_of, require_own_origin
from factbus.server.http.call import Call
from factbus.server.http.errors import explain, status_of

T = TypeVar("T")
Page = Callable[..., Awaitable[Html]]

SIGN_IN = "/console/sign-in"


class Pages:
    """A section of the console. Its functions take a `Visit`, and by name the variable parts of their path."""

    def __init__(self, prefix: str) -> None:
        self.routes: list[HTTPRouteHandler] = []
        self._prefix = prefix

    def show(self, path: str = "") -> Callable[[Page], Page]:
        def register(page: Page) -> Page:
            async def handle(request: Call) -> Html:
                return await _answer(request, lambda visit: page(visit, **request.path_params))

            self.routes.append(get(self._prefix + path)(handle))
            return page

        return register

    def act(self, path: str, *, on: Page | None = None) -> Callable[[Page], Page]:
        """A form's target, one step below the page that it is `on`. If refused, that page says why beside it."""

        def register(action: Page) -> Page:
            async def handle(request: Call) -> Html:
                return await _answer(request, lambda visit: _submit(request, visit, action, on))

            self.routes.append(post(self._prefix + path, status_code=200)(handle))
            return action

        return register


async def if_allowed(answer: Awaitable[T]) -> T | None:
    """For a part of a page that some roles go without."""
    try:
        return await answer
    except ForbiddenError:
        return None


async def _answer(request: Call, respond: Callable[[Visit], Awaitable[Html]]) -> Html:
    hub, visit = request.hub, None
    session, query = request.cookies.get(cookie_name(hub), ""), fields_of(request.scope["query_string"])
    path = quote(request.scope["path"])
    try:
        visit = Visit(hub, await hub[Sessions].principal(session), session, path, query)
        tenant = visit.principal.tenant
        if damage := await hub.store.read(lambda tx: read_damage(tx, tenant)):
            visit.damage = str(damage)
        return await respond(visit)
    except UnauthenticatedError:
        destination = path if request.method == "GET" else path.rpartition("/")[0]
        destination += f"?{urlencode(query)}" if query else ""
        return redirect(SIGN_IN if destination == "/" else f"{SIGN_IN}?{urlencode({'next': destination})}")
    except Exception as failure:
        error = explain(failure)
        if visit is None:
            return render("sign_in", status_of(error), error=error, next=path)
        visit.error = error
        return visit.render("error", status=status_of(error))


async def _submit(request: Call, visit: Visit, action: Page, page: Page | None) -> Html:
    require_own_origin(request)
    visit.form = fields_of(await request.body())
    visit.path = visit.path.rpartition("/")[0]
    if not hmac.compare_digest(visit.form.pop("csrf", "").encode(), visit.csrf_token.encode()):
        raise ForgedRequestError
    try:
        return await action(visit, **request.path_params)
    except FactbusError as error:
        if page is None:
            raise
        visit.error = error
        return await page(visit, **request.path_params)
