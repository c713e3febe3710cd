"""A new owner token for whoever holds the master key, whether or not the server is running."""

import hmac
import ssl

import httpx
import msgspec

from factbus.errors import FactbusError, NotFoundError, UnauthenticatedError
from factbus.features.tokens.service import IssuedToken
from factbus.features.tokens.tenants import FIRST_TENANT, Tenants
from factbus.ledger.log import Ledger
from factbus.server.settings import Settings
from factbus.store.files import DATABASE_FILE, OWNER_TOKEN_FILE, SERVER_URL_FILE, FolderInUseError, write_private
from factbus.store.opening import open_store
from factbus.store.vault import Vault

RECOVERY_PATH = "/v1/tokens/recover"


async def recover_owner(settings: Settings, tenant: str = FIRST_TENANT) -> IssuedToken:
    """For the first tenant, the token also replaces the one in the data folder."""
    folder = settings.folder
    if not settings.database and not (folder / DATABASE_FILE).exists():
        raise NotFoundError(f"There is no database in {folder}.", hint="Name the server's --data or --database.")
    vault = Vault.load(settings.master_key_file)
    try:
        async with open_store(folder, database=settings.database, key_file=settings.key_file) as store:
            issued = await Tenants(Ledger(store)).recover(tenant)
    except FolderInUseError:  # SQLite must have one writer, so the running server does it
        issued = await _ask_server(settings, vault, tenant)
    if tenant == FIRST_TENANT:
        write_private(folder / OWNER_TOKEN_FILE, f"{issued.token}\n".encode())
    return issued


def require_master_key(vault: Vault, authorization: str) -> None:
    if not hmac.compare_digest(authorization.encode(), _authorization(vault).encode()):
        raise UnauthenticatedError("This needs the master key.", hint="Run `factbus tokens recover` beside the server.")


def _authorization(vault: Vault) -> str:
    return f"Bearer {vault.derive('recovery').hex()}"


async def _ask_server(settings: Settings, vault: Vault, tenant: str) -> IssuedToken:
    url = (settings.folder / SERVER_URL_FILE).read_text().strip()
    trusted = ssl.create_default_context(cafile=settings.ca_file)
    try:
        async with httpx.AsyncClient(base_url=url, verify=trusted, trust_env=False) as http:
            headers = {"Authorization": _authorization(vault)}
            answer = await http.post(RECOVERY_PATH, json={"name": tenant}, headers=headers)
    except httpx.HTTPError as error:
        message = f"The server that holds the database did not answer at {url}: {error}."
        raise FactbusError(message, hint="Stop it and run this again.") from None
    if answer.is_error:
        raise FactbusError(**answer.json()["error"])
    return msgspec.json.decode(answer.content, type=IssuedToken)
