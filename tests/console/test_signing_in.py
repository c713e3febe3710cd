"""A session stands for a token, and only the browser that holds it can act."""

import asyncio
from datetime import datetime

import pytest
import sqlalchemy as sa

from factbus.server.console.tables import passes
from factbus.server.http.app import build_app

SIGN_IN = "/console/sign-in"


async def new_link(caller):
    return (await caller.ok("POST", "/v1/console/links"))["url"]


async def is_signed_in(visitor, address=""):
    return (await visitor.get(f"{address}/console/events")).url.path == "/console/events"


async def test_a_link_signs_in_one_browser_however_many_race_for_it(visit, owner):
    link, visitors = await new_link(owner), [await visit() for _ in range(4)]
    answers = await asyncio.gather(*(visitor.get(link) for visitor in visitors))
    assert sorted(answer.status_code for answer in answers) == [200, 401, 401, 401]
    for visitor, answer in zip(visitors, answers, strict=True):
        assert await is_signed_in(visitor) == answer.is_success
        assert (await visitor.get(link)).status_code == answer.status_code


async def test_links_and_sessions_expire_and_are_cleared_away(server, visit, console, owner, clock):
    link = await new_link(owner)
    clock.advance(minutes=61)
    assert "has expired" in (await (await visit()).get(link)).text
    assert await is_signed_in(console)
    clock.advance(hours=11)
    assert not await is_signed_in(console)
    await new_link(owner)
    assert len(await server.services.store.read(lambda tx: tx.rows(sa.select(passes)))) == 1


@pytest.mark.one_database("postgres")
async def test_links_sessions_and_revocations_hold_on_every_server(server, start_server, visit, owner):
    other, viewer, visitor = await start_server(), await server.caller("viewer"), await visit()
    await visitor.get((await new_link(viewer)).replace(server.url, other.url))
    assert [await is_signed_in(visitor, each.url) for each in (server, other)] == [True, True]
    await owner.ok("DELETE", f"/v1/tokens/{viewer.token_id}")
    assert [await is_signed_in(visitor, each.url) for each in (server, other)] == [False, False]


@pytest.mark.one_database
async def test_no_secret_is_stored_and_one_kind_cannot_pass_for_another(server, visit, console, owner):
    [(cookie, session)], code = console.cookies.items(), (await new_link(owner)).partition("=")[2]
    stored = b"".join(path.read_bytes() for path in server.data.glob("factbus.db*"))
    assert [secret for secret in (session, code, server.owner_token) if secret.encode() in stored] == []
    stranger = await visit()
    assert (await stranger.get("/console/enter", params={"code": session})).status_code == 401
    stranger.cookies.set(cookie, code)
    assert not await is_signed_in(stranger)
    assert (await console.get("/v1/events")).status_code == 401


@pytest.mark.one_database
async def test_signing_out_ends_the_session_even_for_a_copy_of_its_cookie(visit, console):
    copy = await visit()
    copy.cookies.update(console.cookies)
    assert await is_signed_in(copy)
    assert (await console.submit("/console/sign-out")).url.path == SIGN_IN
    assert (await is_signed_in(copy), dict(console.cookies)) == (False, {})


@pytest.mark.one_database
async def test_the_cookie_is_kept_from_scripts_and_other_sites_and_from_plain_http_under_tls(server, visit):
    async def attributes():
        answer = await (await visit()).post(SIGN_IN, data={"token": server.owner_token}, follow_redirects=False)
        return set(answer.headers["set-cookie"].lower().split("; ")) & {"httponly", "samesite=lax", "secure"}

    assert await attributes() == {"httponly", "samesite=lax"}
    await server.restart(public_url="https://factbus.example")
    assert await attributes() == {"httponly", "samesite=lax", "secure"}


@pytest.mark.one_database
async def test_signing_in_leads_back_to_our_own_pages_only(server, visit):
    visitor = await visit()

    async def lands(destination):
        form = {"token": f" {server.owner_token}\n", "next": destination}
        return (await visitor.post(SIGN_IN, data=form, follow_redirects=False)).headers["location"]

    assert await lands("/console/events?type=tool.%2A") == "/console/events?type=tool.%2A"
    for elsewhere in ("https://example.com", "//example.com", "/\\example.com", "/console\r\nX: 1", "/v1/events"):
        assert await lands(elsewhere) == "/"


@pytest.mark.one_database
async def test_a_token_that_is_wrong_or_reads_nothing_is_told_why(server, visit):
    visitor, producer = await visit(), await server.caller("producer")
    for token, status, words in [("fb_wrong", 401, "unknown"), ("é", 401, "fb_"), (producer.token, 403, "viewer")]:
        answer = await visitor.post(SIGN_IN, data={"token": token})
        assert (answer.status_code, words in answer.text, dict(visitor.cookies)) == (status, True, {})


@pytest.mark.one_database
async def test_every_form_needs_this_sessions_token_and_our_own_origin(server, visit, console):
    forms = [route.path.replace("{id:str}", "1") for route in build_app().routes if "POST" in route.methods]
    forms = [path for path in forms if path.startswith("/console/") and path != SIGN_IN]
    own, anothers = await console.csrf(), await (await visit(server.owner_token)).csrf()
    assert len(forms) > 15
    for path in forms:
        for csrf, headers in [
            ("", {}),
            (anothers, {}),
            (own, {"Origin": "http://127.0.0.1:1"}),
            (own, {"Sec-Fetch-Site": "same-site"}),
        ]:
            answer = await console.post(path, data={"csrf": csrf}, headers=headers)
            assert (answer.status_code, "nothing was done" in answer.text) == (403, True), path
    stranger = await visit()
    forged = await stranger.post(SIGN_IN, data={"token": server.owner_token}, headers={"Sec-Fetch-Site": "cross-site"})
    assert (forged.status_code, dict(stranger.cookies)) == (403, {})


@pytest.mark.one_database
async def test_signing_in_again_ends_the_old_session_and_a_page_counts_as_a_use(server, visit, owner, clock):
    ana = await server.caller("viewer", name="ana")
    browser, copy = await visit(ana.token), await visit()
    copy.cookies = browser.cookies
    clock.advance(hours=1)
    later = clock.now()
    assert (await copy.get("/")).url.path == "/"
    [listed] = [each for each in (await owner.ok("GET", "/v1/tokens"))["items"] if each["name"] == "ana"]
    assert datetime.fromisoformat(listed["last_seen_at"]) >= later
    await browser.post("/console/sign-in", data={"token": server.owner_token})
    assert (await copy.get("/")).url.path == "/console/sign-in"
