"""Tenants, tokens and policies."""

from litestar import Router, delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody

from factbus.access.succession import TokenFingerprints, find_predecessors
from factbus.api.queries import Page, PageRequest
from factbus.features.policies.service import NewPolicy, Policies, Policy
from factbus.features.tokens.recovery import require_master_key
from factbus.features.tokens.service import IssuedToken, Made, NewToken, Token, Tokens
from factbus.features.tokens.tenants import CreatedTenant, ListedTenant, NewTenant, Tenants
from factbus.server.http.parameters import Cursor, Limit
from factbus.server.http.request import Request


@post()
async def create_tenant(request: Request, data: JSONBody[NewTenant]) -> CreatedTenant:
    """Make a tenant. Its owner's token is shown only here."""
    return await request.services[Tenants].create(request.principal, data)


@get()
async def list_tenants(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[ListedTenant]:
    """The installation's tenants."""
    return await request.services[Tenants].list(request.principal, PageRequest(limit, cursor))


@post()
async def create_token(request: Request, data: JSONBody[NewToken]) -> IssuedToken:
    """Make a token that holds no more than the caller's. It is shown only here."""
    return await request.services[Tokens].create(request.principal, data)


@get()
async def list_tokens(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[Token]:
    """The tokens that have not been revoked."""
    await request.services.authenticator.save_last_seen()
    return await request.services[Tokens].list(request.principal, PageRequest(limit, cursor))


@get("/{id:str}")
async def get_token(request: Request, id: FromPath[str]) -> Token:
    """One token, without its secret."""
    return await request.services[Tokens].get(request.principal, id)


@get("/{id:str}/made")
async def list_made(request: Request, id: FromPath[str], limit: Limit = 100, cursor: Cursor = None) -> Page[Made]:
    """The tokens and subscriptions that a token made, directly or through other tokens, and that still work."""
    return await request.services[Tokens].made_by(request.principal, id, PageRequest(limit, cursor))


@delete("/{id:str}")
async def revoke_token(request: Request, id: FromPath[str], cascade: FromQuery[bool] = False) -> None:
    """Revoke a token, on every server at once. With `cascade`, what it made is revoked or disabled too."""
    await request.services[Tokens].revoke_as(request.principal, id, cascade=cascade)


@post("/predecessors", status_code=200)
async def list_predecessors(request: Request, data: JSONBody[TokenFingerprints]) -> TokenFingerprints:
    """Those of these tokens whose spooled events the caller may send: they are of its tenant and agent."""
    return await request.services.store.read(lambda tx: find_predecessors(tx, request.principal, data))


@post("/recover", include_in_schema=False)
async def recover_owner(request: Request, data: JSONBody[NewTenant]) -> IssuedToken:
    require_master_key(request.services.store.vault, request.headers.get("authorization", ""))
    return await request.services[Tenants].recover(data.name)


@post()
async def create_policy(request: Request, data: JSONBody[NewPolicy]) -> Policy:
    """Add a policy. It is validated first, and applies from the next request or delivery attempt."""
    return await request.services[Policies].create(request.principal, data)


@get()
async def list_policies(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[Policy]:
    """The tenant's policies."""
    return await request.services[Policies].list(request.principal, PageRequest(limit, cursor))


@get("/{id:str}")
async def get_policy(request: Request, id: FromPath[str]) -> Policy:
    """One policy."""
    return await request.services[Policies].get(request.principal, id)


@put("/{id:str}")
async def replace_policy(request: Request, id: FromPath[str], data: JSONBody[NewPolicy]) -> Policy:
    """Replace a policy."""
    return await request.services[Policies].replace(request.principal, id, data)


@delete("/{id:str}")
async def delete_policy(request: Request, id: FromPath[str]) -> None:
    """Delete a policy."""
    await request.services[Policies].delete(request.principal, id)


ROUTES = [
    Router("/v1/tenants", tags=["tenants"], route_handlers=[create_tenant, list_tenants]),
    Router(
        "/v1/tokens",
        tags=["tokens"],
        route_handlers=[
            create_token,
            list_tokens,
            get_token,
            list_made,
            revoke_token,
            list_predecessors,
            recover_owner,
        ],
    ),
    Router(
        "/v1/m/governance/policies",
        tags=["policies"],
        route_handlers=[create_policy, list_policies, get_policy, replace_policy, delete_policy],
    ),
]
