"""The routes of pages and forms: the session, the check against forged forms, and the page that shows an error."""

import hmac
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from litestar import get, post
from litestar.handlers import HTTPRouteHandler

from factbus.errors import FactbusError, ForbiddenError, UnauthenticatedError
from factbus.ledger.damage import read_damage
from factbus.server.console.context import ForgedRequestError, PageContext, cookie_name, fields_of, require_own_origin
from factbus.server.console.rendering import Html, redirect, render
from factbus.server.console.sessions import AlreadySentError, only_once, signed_in_as
from factbus.server.http.errors import explain, status_of
from factbus.server.http.request import Request
from factbus.server.open_requests import TooManyOpenRequestsError

T = TypeVar("T")
PageFunction = Callable[..., Awaitable[Html]]

SIGN_IN = "/console/sign-in"


class MenuEntry(NamedTuple):
    """A section's line in the menu, shown to those who hold the permission. `icon` is a name in `icons.html`."""

    rank: int
    title: str
    icon: str
    permission: str | None = None


class Pages:
    """A section of the console. Its functions take a `PageContext`, and by name the variable parts of their path."""

    def __init__(self, prefix: str, menu: MenuEntry | None = None) -> None:
        self.menu = menu
        self.routes: list[HTTPRouteHandler] = []
        self.prefix = prefix

    def show(self, path: str = "") -> Callable[[PageFunction], PageFunction]:
        def register(page: PageFunction) -> PageFunction:
            async def handle(request: Request) -> Html:
                return await _answer(request, lambda ctx: page(ctx, **request.path_params))

            self.routes.append(get(self.prefix + path)(handle))
            return page

        return register

    def act(
        self, path: str, *, on: PageFunction | None = None, once: bool = False
    ) -> Callable[[PageFunction], PageFunction]:
        """A form's target, one path segment below the page that it is `on`. That page shows any refusal.

        `once` is for an action that would make two of something if a double click sent it twice.
        """

        def register(action: PageFunction) -> PageFunction:
            async def handle(request: Request) -> Html:
                return await _answer(request, lambda ctx: _submit(request, ctx, action, on, once=once))

            self.routes.append(post(self.prefix + path, status_code=200)(handle))
            return action

        return register


async def if_allowed(answer: Awaitable[T]) -> T | None:
    """For a part of a page that some roles go without."""
    try:
        return await answer
    except ForbiddenError:
        return None


async def _answer(request: Request, respond: Callable[[PageContext], Awaitable[Html]]) -> Html:
    services, ctx = request.services, None
    session, query = request.cookies.get(cookie_name(services), ""), fields_of(request.scope["query_string"])
    path = quote(request.scope["path"])
    try:
        ctx = PageContext(services, await signed_in_as(services, session), session, path, query)
        tenant = ctx.principal.tenant
        with services.open_requests.serving(tenant.name):
            if damage := await services.store.read(lambda tx: read_damage(tx, tenant)):
                ctx.damage = str(damage)
            answer = await respond(ctx)
    except UnauthenticatedError:
        destination = path if request.method == "GET" else path.rpartition("/")[0]
        destination += f"?{urlencode(query)}" if query else ""
        return redirect(SIGN_IN if destination == "/" else f"{SIGN_IN}?{urlencode({'next': destination})}")
    except Exception as failure:
        error = explain(failure)
        if ctx is None:
            return render("sign_in", status_of(error), error=error, next=path)
        ctx.error = error
        answer = ctx.render("error", status=status_of(error))
        if isinstance(error, TooManyOpenRequestsError):
            answer.set_header("Connection", "close")
    answer.set_header("Factbus-Session", ctx.session_mark)
    return answer


async def _submit(
    request: Request, ctx: PageContext, action: PageFunction, page: PageFunction | None, *, once: bool
) -> Html:
    require_own_origin(request)
    ctx.form = fields_of(await request.body())
    ctx.path = ctx.path.rpartition("/")[0]
    if not hmac.compare_digest(ctx.form.pop("csrf", "").encode(), ctx.csrf_token.encode()):
        raise ForgedRequestError
    nonce = ctx.form.pop("nonce", None)
    guard = only_once(ctx.services, ctx.principal, nonce + request.scope["path"]) if once and nonce else nullcontext()
    ctx.restore_secrets()
    try:
        async with guard:
            return await action(ctx, **request.path_params)
    except AlreadySentError:
        raise  # not shown on the form, which would invite a third
    except FactbusError as error:
        if page is None:
            raise
        ctx.error = error
        return await page(ctx, **request.path_params)
