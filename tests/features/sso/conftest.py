"""A real OpenID Connect provider, a server that trusts it, and people who sign in."""

import html
import re
import shutil
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa

from factbus.access.tables import people
from tests.support.console import Visitor
from tests.support.facts import eventually, unavailable

SECRET = "s3cret+with/odd=characters%"
ROLES = "eng=viewer", "devs=editor", "finance=approver", "cn=admins,ou=groups=admin", "bots=agent", "ops=acme/admin"


@pytest.fixture(scope="session")
def issuer():
    script = Path(__file__).with_name("provider.js")
    if not (shutil.which("node") and (script.parents[2] / "node_modules/oidc-provider").exists()):
        unavailable("oidc-provider is not installed; run `npm install --prefix tests`")
    with subprocess.Popen(["node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield next(line for line in process.stdout if line.startswith("http://")).strip()


class Provider:
    def __init__(self, issuer):
        self.issuer = issuer
        self.accounts = {}
        self.callbacks = []
        self.http = httpx.Client(base_url=issuer, trust_env=False, verify=False)

    def set(self, **changes):
        self.http.post("/control", json={"accounts": self.accounts, **changes}).raise_for_status()

    def add(self, subject, *groups, **claims):
        """Make an account, or replace what is known of it."""
        usual = {"email": f"{subject}@example.com", "email_verified": True, "groups": groups}
        self.accounts[subject] = usual | claims
        self.set()

    def remove(self, subject):
        del self.accounts[subject]
        self.set()

    def register(self, server):
        self.callbacks.append(f"{server.services.public_url}/console/sso/callback")
        self.set(callbacks=self.callbacks, secret=SECRET, refreshTokens=True, down=None, tamper=None)
        return server

    @property
    def settings(self):
        client = {"oidc_client_id": "factbus", "oidc_client_secret": SECRET}
        return {"oidc_issuer": self.issuer, "oidc_role": ROLES, **client}


@pytest.fixture
def provider(issuer):
    provider = Provider(issuer)
    with provider.http:
        yield provider


@pytest.fixture
async def server(start_server, provider):
    return provider.register(await start_server(**provider.settings))


class Browser(Visitor):
    async def sign_in(self, subject, address="/console/sso/start"):
        """The page on which the trip to the provider ends."""
        page = await self.get(address)
        return await self.post(page.url, data={"account": subject}) if "/interaction/" in page.url.path else page

    async def answer(self, page, answer="yes"):
        sealed = re.search(r'name="confirmation" value="([^"]+)"', page.text)
        assert sealed, html.unescape(page.text)
        return await self.post("/console/sso/confirm", data={"confirmation": sealed[1], "answer": answer})


@pytest.fixture
async def browser(server):
    """`await browser()` is a new one, without scripts."""
    async with AsyncExitStack() as stack:
        yield lambda: stack.enter_async_context(Browser(server.url))


@pytest.fixture
def login(server, browser):
    """`await login("dana")` does what `factbus login` does, and gives a caller with its token."""

    async def login(subject, **wanted):
        nobody, tab = server.using(None), await browser()
        pending = await nobody.ok("POST", "/v1/logins", wanted)
        await tab.answer(await tab.sign_in(subject, pending["url"]))
        progress = await nobody.ok("POST", "/v1/logins/collect", {"ticket": pending["ticket"]})
        return server.using(progress["signed_in"]["token"])

    return login


@pytest.fixture
def connect(server):
    """`await connect(person)` is a caller with the token of their own agent."""

    async def connect(person):
        wanted = {"name": "claude-code", "role": "agent", "agent": "claude-code"}
        return server.using((await person.ok("POST", "/v1/tokens/own", wanted))["token"])

    return connect


@pytest.fixture
def recheck(server, clock):
    """Let time pass, until the provider has been asked about everyone."""

    async def recheck(**duration):
        moved_to = clock.now()
        clock.advance(**duration or {"minutes": 6})
        waiting = sa.select(people).where(people.c.refresh_token.is_not(None), people.c.confirmed_at <= moved_to)

        async def is_done():
            return not await server.services.store.read(lambda tx: tx.rows(waiting))

        await eventually(is_done)
        await server.services.store.write(lambda tx: None)  # by which time earlier writes have emptied the caches

    return recheck
