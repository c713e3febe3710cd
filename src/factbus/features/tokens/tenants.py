"""Making tenants with their first owners, and giving whoever holds the master key a new owner token."""

import hmac
import ssl
from functools import partial

import httpx
import msgspec
import sqlalchemy as sa
from litestar import Response

from factbus.access.principal import Principal
from factbus.access.roles import SYSTEM_PERMISSIONS
from factbus.api.queries import Page, PageRequest
from factbus.errors import FactbusError, NotFoundError, UnauthenticatedError
from factbus.features.tokens import api
from factbus.features.tokens.api import FIRST_TENANT, IssuedToken
from factbus.features.tokens.service import issue_token
from factbus.ledger import tenants
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tables import tenants as tenants_table
from factbus.operations.handlers import reads, serves, serves_http
from factbus.server.http.request import Request
from factbus.server.services import Services
from factbus.server.settings import Settings
from factbus.store.files import DATABASE_FILE, OWNER_TOKEN_FILE, SERVER_URL_FILE, FolderInUseError, write_private
from factbus.store.key_file import KeyFile
from factbus.store.opening import open_store
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault


async def create_first_tenant(services: Services) -> bool:
    """Make the first tenant and write its owner's token. Returns False if that was done before."""

    def create(tx: Transaction) -> bool:
        tx.lock("tenants")
        if tenants.tenant_names(tx):
            return False
        owner = _create_with_owner(services.ledger, tx, FIRST_TENANT)
        # Written before the commit, or a crash could leave an owner whose token nobody has.
        write_private(services.settings.folder / OWNER_TOKEN_FILE, f"{owner.token}\n".encode())
        return True

    return await services.store.write(create)


@serves(api.CREATE_TENANT)
async def create_tenant(services: Services, principal: Principal, wanted: api.NewTenant) -> api.CreatedTenant:
    """Make a tenant. Its owner's token is shown only here."""

    def create(change: Change) -> api.CreatedTenant:
        change.record_admin("tenant.created", wanted.name)
        owner = _create_with_owner(services.ledger, change.tx, wanted.name, by=principal.id)
        return api.CreatedTenant(wanted.name, owner.token)

    return await services.ledger.change(principal.tenant, create, by=principal.id)


@reads(api.LIST_TENANTS)
def list_tenants(tx: Transaction, principal: Principal, page: PageRequest) -> Page[api.ListedTenant]:
    """The installation's tenants."""
    build = partial(from_row, api.ListedTenant)
    return read_page(tx, sa.select(tenants_table), page, by=tenants_table.c.id, build=build)


@serves_http(api.RECOVER)
async def recover_token(request: Request, _: Principal, tenant: api.NewTenant) -> Response[IssuedToken]:
    """Make a new owner token for a caller who proves that it has the master key."""
    expected = _authorization(request.services.store.vault)
    if not hmac.compare_digest(request.headers.get("authorization", "").encode(), expected.encode()):
        raise UnauthenticatedError("This needs the master key.", hint="Run `factbus tokens recover` beside the server.")
    return Response(await _reissue_owner(request.services.ledger, tenant.name))


async def recover_owner(settings: Settings, tenant: str = FIRST_TENANT) -> IssuedToken:
    """For the command, whether or not the server is running. The first tenant's token also replaces `owner.token`."""
    folder = settings.folder
    if not settings.database and not (folder / DATABASE_FILE).exists():
        raise NotFoundError(f"There is no database in {folder}.", hint="Name the server's --data or --database.")
    vault = KeyFile(settings.master_key_file).read()[0]
    try:
        async with open_store(folder, database=settings.database, key_file=settings.key_file) as store:
            issued = await _reissue_owner(Ledger(store), tenant)
    except FolderInUseError:  # SQLite must have one writer, so the running server does it
        issued = await _ask_server(settings, vault, tenant)
    if tenant == FIRST_TENANT:
        write_private(folder / OWNER_TOKEN_FILE, f"{issued.token}\n".encode())
    return issued


async def _ask_server(settings: Settings, vault: Vault, tenant: str) -> IssuedToken:
    url = (settings.folder / SERVER_URL_FILE).read_text().strip()
    trusted = ssl.create_default_context(cafile=settings.ca_file)
    try:
        async with httpx.AsyncClient(base_url=url, verify=trusted, trust_env=False) as http:
            headers = {"Authorization": _authorization(vault)}
            answer = await http.post(api.RECOVER.path, json={"name": tenant}, headers=headers)
    except httpx.HTTPError as error:
        message = f"The server that holds the database did not answer at {url}: {error}."
        raise FactbusError(message, hint="Stop it and run this again.") from None
    if answer.is_error:
        raise FactbusError(**answer.json()["error"])
    return msgspec.json.decode(answer.content, type=IssuedToken)


def _authorization(vault: Vault) -> str:
    return f"Bearer {vault.derive('recovery').hex()}"


async def _reissue_owner(ledger: Ledger, name: str) -> IssuedToken:
    def reissue(tx: Transaction) -> IssuedToken:
        change = ledger.begin(tx, tenants.find_tenant(tx, ledger.store.vault, name))
        change.record_admin("tenant.recovered", name)
        return _issue_owner(change)

    return await ledger.store.write(reissue)


def _create_with_owner(ledger: Ledger, tx: Transaction, name: str, *, by: str | None = None) -> IssuedToken:
    return _issue_owner(ledger.begin(tx, tenants.create_tenant(tx, ledger.store.vault, name), by=by))


def _issue_owner(change: Change) -> IssuedToken:
    system = SYSTEM_PERMISSIONS if change.tenant.name == FIRST_TENANT else ()
    return issue_token(change, api.NewToken(name="owner", role="owner", user="owner", system_permissions=system))
