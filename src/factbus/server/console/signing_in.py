"""Signing in, by token or by link, and signing out."""

import re
from contextlib import suppress
from urllib.parse import urlencode

from litestar import get, post

from factbus.access.principal import Principal
from factbus.errors import FactbusError, UnauthenticatedError
from factbus.server.console.context import PageContext, cookie_name, fields_of, require_own_origin
from factbus.server.console.rendering import HEADERS, Html, redirect, render
from factbus.server.console.routing import SIGN_IN, Pages
from factbus.server.console.sessions import LIFETIMES, LINK_PATH, end_pass, issue_pass, redeem_link, signed_in_as
from factbus.server.http.errors import status_of
from factbus.server.http.request import Request
from factbus.server.services import Services

SSO_START = "/console/sso/start"

_OUR_PAGE = re.compile(r"/(console(/[\w%.~/-]*)?)?(\?[!-~]*)?", re.ASCII)

pages = Pages("/console")


@get(SIGN_IN)
async def show_sign_in(request: Request) -> Html:
    return sign_in_page(request.services, None, request.query_params.get("next"))


@post(SIGN_IN)
async def sign_in(request: Request) -> Html:
    form = fields_of(await request.body())
    try:
        require_own_origin(request)
        principal = await request.services.authenticator.authenticate(f"Bearer {form.get('token', '')}")
        return await start_session(request, principal, form.get("next", "/"))
    except FactbusError as error:
        if isinstance(error, UnauthenticatedError):
            error.hint = "Check that you pasted all of it. A token begins with fb_."
        return sign_in_page(request.services, error, form.get("next"))


@get(LINK_PATH)
async def follow_link(request: Request) -> Html:
    services = request.services
    try:
        return await start_session(request, await redeem_link(services, request.query_params.get("code", "")), "/")
    except FactbusError as error:
        with suppress(FactbusError):  # a second click on the link, by someone whom the first signed in
            await signed_in_as(services, request.cookies.get(cookie_name(services), ""))
            return redirect("/")
        return sign_in_page(services, error, None)


@pages.show("/alive")
async def confirm_session(_ctx: PageContext) -> Html:
    """Open pages ask this, to learn that the server is away or that their session has ended."""
    return Html("", media_type="text/plain", headers=HEADERS)


@pages.act("/sign-out")
async def sign_out(ctx: PageContext) -> Html:
    await end_pass(ctx.services, ctx.session)
    answer = redirect(SIGN_IN)
    answer.delete_cookie(cookie_name(ctx.services))
    return answer


def sign_in_page(services: Services, error: FactbusError | None, destination: str | None) -> Html:
    # The provider sends the browser back to the public address, so the cookie for the trip must be set there too.
    sso = f"{services.public_url}{SSO_START}?{urlencode({'next': destination or '/'})}"
    status = status_of(error) if error else 200
    return render("sign_in", status, error=error, next=destination, sso=services.settings.oidc_issuer and sso)


def has_secure_cookies(services: Services) -> bool:
    return bool(services.settings.tls_cert) or services.public_url.startswith("https:")


async def start_session(request: Request, principal: Principal, destination: str) -> Html:
    services = request.services
    principal.require_event_reader()  # a producer's token would see nothing but refusals
    await end_pass(services, request.cookies.get(cookie_name(services), ""))  # whose cookie is about to be replaced
    answer = redirect(destination if _OUR_PAGE.fullmatch(destination) else "/")
    answer.set_cookie(
        cookie_name(services),
        await issue_pass(services, "session", principal),
        max_age=int(LIFETIMES["session"].total_seconds()),
        httponly=True,
        samesite="lax",  # `strict` would sign out whoever follows a link from a chat message
        secure=has_secure_cookies(services),
    )
    return answer


ROUTES = [show_sign_in, sign_in, follow_link]
