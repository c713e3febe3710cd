"""A browser's trip to the provider and back: the code flow, with PKCE.

The trip's state, nonce and verifier travel in an encrypted cookie, so any server can finish what another began.
"""

import secrets
from hashlib import sha256
from urllib.parse import urlencode

import structlog
from litestar import get, post
from msgspec import Struct, field
from msgspec.structs import replace

from factbus.access.roles import permissions_of
from factbus.errors import FactbusError, ForbiddenError, InvalidError
from factbus.features.sso.logins import CODE, answer_login, single_sign_on
from factbus.features.sso.profiles import NotAdmittedError, Profile, error_code, refusal_for
from factbus.features.sso.sealing import TIME_TO_SIGN_IN, SignInExpiredError, seal, unseal
from factbus.ledger.tenants import tenant_names
from factbus.server.console.context import cookie_name, fields_of, require_own_origin
from factbus.server.console.rendering import Html, redirect, render
from factbus.server.console.routing import Pages
from factbus.server.console.signing_in import SSO_START, has_secure_cookies, sign_in_page, start_session
from factbus.server.http.errors import explain, status_of
from factbus.server.http.request import Request
from factbus.server.services import Services
from factbus.store.transaction import Transaction

CALLBACK = "/console/sso/callback"
CONFIRM = "/console/sso/confirm"
MAX_ADDRESS_BYTES = 1500  # of the page to return to, which must fit in a cookie

log = structlog.get_logger()


class _Purpose(Struct, omit_defaults=True):
    """Why somebody signs in: to see the page `next`, or to confirm the code of a `login`."""

    next: str = "/"
    tenant: str | None = None
    login: str | None = None

    @property
    def start_url(self) -> str:
        query = {"next": self.next, "tenant": self.tenant, "login": self.login}
        return f"{SSO_START}?{urlencode({name: value for name, value in query.items() if value})}"


class _Trip(Struct):
    purpose: _Purpose
    state: str = field(default_factory=secrets.token_urlsafe)
    nonce: str = field(default_factory=secrets.token_urlsafe)
    verifier: str = field(default_factory=secrets.token_urlsafe)


class _Confirmation(Struct):
    code: str
    person_id: str
    tenant: str


@get(SSO_START)
async def start_trip(request: Request) -> Html:
    query = fields_of(request.scope["query_string"])
    destination = query.get("next", "/")
    destination = destination if len(destination.encode()) <= MAX_ADDRESS_BYTES else "/"
    purpose = _Purpose(destination, query.get("tenant", "")[:63] or None, query.get("login", "").upper() or None)
    try:
        if purpose.login and not CODE.fullmatch(purpose.login):
            raise InvalidError("This is not the whole address.", hint="Copy it from `factbus login` again.")
        return await _send_to_provider(request.services, _Trip(purpose))
    except Exception as failure:
        return _failed(request.services, explain(failure), purpose)


@get(CALLBACK)
async def finish_trip(request: Request) -> Html:
    services, query = request.services, fields_of(request.scope["query_string"])
    cookie, purpose = _cookie_for(services, query.get("state", "")), _Purpose()
    try:
        trip = unseal(services, request.cookies.get(cookie, ""), _Trip)
        if trip.state != query.get("state"):
            raise SignInExpiredError("This sign-in was not started here.")
        purpose = trip.purpose
        answer = await _finish(request, trip, query)
    except Exception as failure:
        answer = _failed(services, explain(failure), purpose)
    answer.delete_cookie(cookie, path=CALLBACK)
    return answer


@post(CONFIRM)
async def confirm_login(request: Request) -> Html:
    services, form = request.services, fields_of(await request.body())
    try:
        require_own_origin(request)
        given = unseal(services, form.get("confirmation", ""), _Confirmation)
        if is_confirmed := form.get("answer") == "yes":
            await answer_login(services, given.code, person_id=given.person_id, tenant=given.tenant)
        else:
            refusal = NotAdmittedError("The sign-in was cancelled in the browser.", code="cancelled")
            await answer_login(services, given.code, refusal=refusal.describe())
    except Exception as failure:
        error = explain(failure)
        return render("sso_refused", status_of(error), error=error, profile=None, again=None)
    return render("sso_answered", 200, is_confirmed=is_confirmed)


async def _send_to_provider(services: Services, trip: _Trip) -> Html:
    url = await single_sign_on(services).provider.authorization_url(
        services.public_url + CALLBACK, state=trip.state, nonce=trip.nonce, verifier=trip.verifier
    )
    answer = redirect(url)
    answer.set_cookie(
        _cookie_for(services, trip.state),
        seal(services, trip),
        max_age=int(TIME_TO_SIGN_IN.total_seconds()),
        path=CALLBACK,
        httponly=True,
        samesite="lax",
        secure=has_secure_cookies(services),
    )
    return answer


async def _finish(request: Request, trip: _Trip, query: dict[str, str]) -> Html:
    services, purpose = request.services, trip.purpose
    provider, people = (sso := single_sign_on(services)).provider, sso.people
    if "code" not in query:
        message = f"The provider did not sign you in ({error_code(query.get('error'))})."
        raise ForbiddenError(message, code="provider_refused", hint="Ask its admin whether you may use factbus.")
    callback = services.public_url + CALLBACK
    tokens = await provider.redeem(callback, code=query["code"], verifier=trip.verifier, issuer=query.get("iss"))
    profile = await provider.profile(tokens, nonce=trip.nonce)
    existing = await services.store.read(tenant_names)
    roles = {name: people.roles.roles_in(name, profile.groups or ()) for name in existing}
    tenants = [name for name in existing if roles[name] and purpose.tenant in {None, name}]
    if not (profile.address and tenants):
        return await _refuse(services, profile, purpose)
    if len(tenants) > 1:
        choices = [(name, roles[name], replace(purpose, tenant=name).start_url) for name in tenants]
        return render("sso_tenants", 200, address=profile.address, choices=choices)
    [tenant] = tenants
    person_id = await services.store.write(lambda tx: people.admit(tx, profile, tokens.refresh_token))
    if code := purpose.login:
        sealed = seal(services, _Confirmation(code, person_id, tenant))
        who = {"address": profile.address, "tenant": tenant, "roles": roles[tenant]}
        return render("sso_confirm", 200, code=code, confirmation=sealed, **who)
    if "audit:read" not in permissions_of(roles[tenant][0]):
        message = f"Your role, {roles[tenant][0]}, can connect agents but has nothing to see in the console."
        raise ForbiddenError(message, hint=f"Run `factbus login {services.public_url}`, then `factbus connect`.")
    token_id, _ = await services.store.write(lambda tx: people.sign_in(tx, person_id, tenant, to="console"))
    return await start_session(request, await services.authenticator.token(token_id), purpose.next)


async def _refuse(services: Services, profile: Profile, purpose: _Purpose) -> Html:
    people = single_sign_on(services).people
    error = refusal_for(profile, purpose.tenant, services.settings.oidc_groups_claim)

    def take_away_what_was_lost(tx: Transaction) -> None:
        if known := people.lock(tx, profile.subject):
            people.confirm(tx, known, profile)

    await services.store.write(take_away_what_was_lost)
    if purpose.login:
        await answer_login(services, purpose.login, refusal=error.describe())
    log.info("sso_refused", code=error.code)
    return render("sso_refused", 403, error=error, profile=profile, again=None if purpose.login else purpose.start_url)


def _failed(services: Services, error: FactbusError, purpose: _Purpose) -> Html:
    log.warning("sso_failed", code=error.code, reason=error.message)
    if not purpose.login:
        return sign_in_page(services, error, purpose.next)
    again = purpose.start_url if CODE.fullmatch(purpose.login) else None
    return render("sso_refused", status_of(error), error=error, profile=None, again=again)


def _cookie_for(services: Services, state: str) -> str:
    """One for each trip, so that two tabs can sign in at once."""
    return f"{cookie_name(services)}_{sha256(state.encode()).hexdigest()[:12]}"


pages = Pages("/console/sso")
pages.routes += [start_trip, finish_trip, confirm_login]  # These come before a session, so they have no context.
