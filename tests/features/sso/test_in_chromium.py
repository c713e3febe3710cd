import asyncio
import os
import shutil
import stat
import sys
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.cli import run_cli
from tests.support.console import OFFLINE, press
from tests.support.facts import an_event, unavailable

pytestmark = pytest.mark.one_database


@pytest.fixture
async def page(server, provider):
    """As the usual tab, except that it may also visit the provider."""
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not on PATH; on Debian, `apt-get install chromium`")
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = await (await browser.new_context(base_url=server.url)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda it: it.url.startswith((server.url, provider.issuer)) or faults.append(it.url))
        yield page
        await browser.close()
    assert faults == []


async def choose(page, subject):
    await page.get_by_label("Account").fill(subject)
    await press(page, "Continue")


async def test_only_an_answer_to_this_browsers_own_request_signs_it_in(server, provider, page, owner):
    provider.add("dana", "eng")
    callbacks = []
    page.on("request", lambda request: "/sso/callback?" in request.url and callbacks.append(request.url))

    async def is_refused(words):
        await expect(page.locator("main")).to_contain_text(words)
        assert (await page.request.get("/console/alive", max_redirects=0)).status == 303

    async def start_trip():
        """The provider's address, once the browser holds the cookie for a trip."""
        return (await page.request.get("/console/sso/start", max_redirects=0)).headers["location"]

    await page.goto("/console/events?type=cost.sampled")
    await press(page, "Continue with single sign-on", "link")
    await choose(page, "dana")
    await expect(page.locator(".account")).to_contain_text("dana@example.com viewer in default")
    assert page.url == f"{server.url}/console/events?type=cost.sampled"
    await press(page, "Sign out")
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

    used = callbacks[-1]
    await page.goto(used)
    await is_refused("has already been used")
    state = dict(parse_qsl(urlsplit(await start_trip()).query))["state"]
    await page.goto(used.replace(dict(parse_qsl(urlsplit(used).query))["state"], state))
    await is_refused("invalid_grant")

    await page.goto((await start_trip()).replace("state=", "state=x"))
    await is_refused("was not started here")
    await page.goto((await start_trip()).replace("nonce=", "nonce=x"))
    await is_refused("`nonce` claim is wrong")
    state = dict(parse_qsl(urlsplit(await start_trip()).query))["state"]
    await page.goto(f"/console/sso/callback?state={state}&code=x&iss=https://other.example")
    await is_refused("came from another issuer")

    for tamper, words in [
        ({"claims": {"aud": "another-client"}}, "`aud` claim is wrong"),
        ({"claims": {"iss": "https://other.example"}}, "`iss` claim is wrong"),
        ({"claims": {"exp": 1}}, "`exp` claim is wrong"),
        ({"claims": {"sub": "sam"}}, "about different people"),
        ({"forged": True}, "not valid under the provider's keys"),
    ]:
        provider.set(tamper=tamper)
        await page.goto("/console/sso/start")
        await is_refused(words)

    provider.set(tamper=None, rotateKeys=True)
    await press(page, "Continue with single sign-on", "link")
    await expect(page.locator(".account")).to_contain_text("dana@example.com")
    assert [token["user"] for token in (await owner.ok("GET", "/v1/tokens"))["items"]].count("dana@example.com") == 2


async def test_an_engineer_logs_in_from_a_machine_without_a_browser_and_connects_an_agent(
    server, provider, page, tmp_path
):
    provider.add("dana", "eng")
    laptop = {"FACTBUS_DATA": str(tmp_path / "laptop")}

    async def factbus(*arguments):
        return await asyncio.to_thread(run_cli, *arguments, env=laptop)

    command = sys.executable, "-X", "importtime", "-m", "factbus", "login", server.url
    env = {name: value for name, value in os.environ.items() if not name.startswith("FACTBUS_")} | laptop
    login = await asyncio.create_subprocess_exec(*command, env=env, stdout=-1, stderr=-1)
    try:
        printed = ""
        while not (line := (await login.stderr.readline()).decode()).startswith("http"):
            assert line, printed
            printed += line
        await page.goto(line.strip())
        await choose(page, "dana")
        assert f"confirm the code {await page.locator('h2').inner_text()}:" in printed
        await press(page, "Confirm")
        await expect(page.get_by_text("Go back to your terminal.")).to_be_visible()
        out, err = await login.communicate()
    finally:
        if login.returncode is None:
            login.kill()
    assert out.startswith(b"Signed in as dana@example.com, viewer in default, until")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in (printed + err.decode()).splitlines()}
    assert "httpx" in imported
    assert not imported & {"authlib", "joserfc", "httpx2", "litestar", "sqlalchemy"}
    assert stat.S_IMODE((tmp_path / "laptop/login.json").stat().st_mode) == 0o600

    made = (await factbus("connect", "claude-code", "--gate", "--json")).json
    assert (made["role"], made["agent"], made["user"]) == ("agent", "claude-code", "dana@example.com")
    assert (await factbus("connect", "otel", "--json")).json["user"] == "dana@example.com"
    assert "tokens:admin" in (await factbus("connect", "claude-code", "--user", "sam@example.com")).err
    elsewhere = await asyncio.to_thread(run_cli, "events", env=laptop | {"FACTBUS_URL": provider.issuer})
    assert "FACTBUS_TOKEN is not" in elsewhere.err

    saved = (tmp_path / "laptop/login.json").read_bytes()
    assert (await factbus("logout")).out == f"Signed out of {server.url}.\n"
    assert (await factbus("logout")).out == "You were not signed in.\n"
    (tmp_path / "laptop/login.json").write_bytes(saved)
    assert "has been revoked" in (await factbus("events")).err
    await server.using(made["token"]).publish(an_event())
