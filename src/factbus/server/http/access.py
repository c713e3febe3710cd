"""Tenants, tokens and policies."""

from litestar import Router, delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody

from factbus.access.policies import NewPolicy, Policy
from factbus.access.succession import TokenFingerprints, find_predecessors
from factbus.access.tenants import CreatedTenant, ListedTenant, NewTenant
from factbus.access.tokens import IssuedToken, Made, NewToken, Token
from factbus.server.http.call import Call
from factbus.server.http.parameters import Cursor, Limit
from factbus.server.recovery import require_master_key
from factbus.store.paging import Page, PageRequest


@post()
async def create_tenant(request: Call, data: JSONBody[NewTenant]) -> CreatedTenant:
    """Make a tenant. Its owner's token is shown only here."""
    return await request.hub.tenants.create(request.principal, data)


@get()
async def list_tenants(request: Call, limit: Limit = 100, cursor: Cursor = None) -> Page[ListedTenant]:
    """The installation's tenants."""
    return await request.hub.tenants.list(request.principal, PageRequest(limit, cursor))


@post()
async def create_token(request: Call, data: JSONBody[NewToken]) -> IssuedToken:
    """Make a token that holds no more than the caller's. It is shown only here."""
    return await request.hub.tokens.create(request.principal, data)


@get()
async def list_tokens(request: Call, limit: Limit = 100, cursor: Cursor = None) -> Page[Token]:
    """The tokens that have not been revoked."""
    await request.hub.authenticator.save_last_seen()
    return await request.hub.tokens.list(request.principal, PageRequest(limit, cursor))


@get("/{id:str}")
async def get_token(request: Call, id: FromPath[str]) -> Token:
    """One token, without its secret."""
    return await request.hub.tokens.get(request.principal, id)


@get("/{id:str}/made")
async def list_made(request: Call, id: FromPath[str], limit: Limit = 100, cursor: Cursor = None) -> Page[Made]:
    """The tokens and subscriptions that a token made, directly or through other tokens, and that still work."""
    return await request.hub.tokens.made_by(request.principal, id, PageRequest(limit, cursor))


@delete("/{id:str}")
async def revoke_token(request: Call, id: FromPath[str], cascade: FromQuery[bool] = False) -> None:
    """Revoke a token, on every server at once. With `cascade`, what it made is revoked or disabled too."""
    await request.hub.tokens.revoke(request.principal, id, cascade=cascade)


@post("/predecessors", status_code=200)
async def list_predecessors(request: Call, data: JSONBody[TokenFingerprints]) -> TokenFingerprints:
    """Those of these tokens whose spooled events the caller may send: they are of its tenant and agent."""
    return await request.hub.store.read(lambda tx: find_predecessors(tx, request.principal, data))


@post("/recover", include_in_schema=False)
async def recover_owner(request: Call, data: JSONBody[NewTenant]) -> IssuedToken:
    require_master_key(request.hub.store.vault, request.headers.get("authorization", ""))
    return await request.hub.tenants.recover(data.name)


@post()
async def create_policy(request: Call, data: JSONBody[NewPolicy]) -> Policy:
    """Add a policy. It is validated first, and applies from the next request or delivery attempt."""
    return await request.hub.policies.create(request.principal, data)


@get()
async def list_policies(request: Call, limit: Limit = 100, cursor: Cursor = None) -> Page[Policy]:
    """The tenant's policies."""
    return await request.hub.policies.list(request.principal, PageRequest(limit, cursor))


@get("/{id:str}")
async def get_policy(request: Call, id: FromPath[str]) -> Policy:
    """One policy."""
    return await request.hub.policies.get(request.principal, id)


@put("/{id:str}")
async def replace_policy(request: Call, id: FromPath[str], data: JSONBody[NewPolicy]) -> Policy:
    """Replace a policy."""
    return await request.hub.policies.replace(request.principal, id, data)


@delete("/{id:str}")
async def delete_policy(request: Call, id: FromPath[str]) -> None:
    """Delete a policy."""
    await request.hub.policies.delete(request.principal, id)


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
