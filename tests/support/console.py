"""Visitors to the console: one without scripts, and a tab of Chromium."""

import html
import re
import shutil
from contextlib import AsyncExitStack

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from tests.support.facts import unavailable

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=20_000)


class Visitor(httpx.AsyncClient):
    """A browser without scripts: it keeps cookies, follows redirects and sends forms."""

    def __init__(self, url):
        super().__init__(base_url=url, follow_redirects=True, timeout=60, verify=False, trust_env=False)

    async def page(self, address):
        answer = await self.get(address)
        assert answer.status_code == 200, answer.text
        return answer.text

    async def read(self, address):
        """The words on a page."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", await self.page(address))).split())

    async def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', await self.page("/console/events"))[1]

    async def submit(self, address, **fields):
        return await self.post(address, data={"csrf": await self.csrf(), **fields})


@pytest.fixture
async def visit(server):
    """`await visit(token)` is a visitor who has signed in with it, and `await visit()` one who has not."""
    async with AsyncExitStack() as stack:

        async def arrive(token=None):
            visitor = await stack.enter_async_context(Visitor(server.url))
            if token:
                assert (await visitor.post("/console/sign-in", data={"token": token})).url.path == "/"
            return visitor

        yield arrive


@pytest.fixture
async def console(visit, server):
    """The owner, signed in."""
    return await visit(server.owner_token)


@pytest.fixture
async def page(server):
    """A tab, which must end the test with no script error, no breach of policy and no request to another host."""
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not on PATH; on Debian, `apt-get install chromium`")
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = await (await browser.new_context(base_url=server.url)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        yield page
        await browser.close()
    assert faults == []


async def follow_link(page, caller):
    await page.goto((await caller.ok("POST", "/v1/console/links"))["url"])


async def press(page, name, role="button"):
    await page.get_by_role(role, name=name, exact=True).click()
