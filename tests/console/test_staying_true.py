"""In Chromium, on both databases: pages that would go stale, forms that would lose something, and sessions that end."""

from playwright.async_api import expect

from tests.support.approvals import ask, decide
from tests.support.console import follow_link, press
from tests.support.facts import an_event

SUBSCRIPTIONS, POLICIES = "/v1/m/eventing/subscriptions", "/v1/m/governance/policies"
WORK_ITEMS = "/v1/m/sessions/work-items"


async def until(page, locator):
    """Move the page's clock on, a check at a time, until this is visible."""
    for _ in range(200):
        await page.clock.fast_forward(4000)
        await page.request.get("/console/alive")
        if await locator.is_visible():
            return
    await expect(locator).to_be_visible()


async def test_pages_keep_up_or_say_that_they_have_not_and_no_button_moves(page, server, owner):
    agent = await server.caller("agent", agent="deployer")
    await owner.publish(an_event())
    await page.clock.install()
    await follow_link(page, await server.caller("approver", user="dana"))
    first = await ask(agent, action="first")
    await until(page, page.get_by_role("link", name="first"))

    await press(page, "Inbox", "link")
    approve, news = page.get_by_role("button", name="Approve"), page.get_by_text("There is something new")
    await approve.hover()
    box = await approve.bounding_box()
    await ask(agent, action="second")
    await until(page, news)
    assert await approve.bounding_box() == box
    await press(page, "Show it", "link")
    await expect(approve).to_have_count(2)
    await decide(await server.caller("approver", user="eli"), first)
    await until(page, news)

    needed, item = [await owner.ok("POST", WORK_ITEMS, {"title": title}) for title in ("Fetch", "Reconcile")]
    await page.goto(f"/console/work/{item['id']}")
    for command in ({"command": "item.ready"}, {"command": "dependency.add", "depends_on": needed["id"]}):
        await owner.ok("POST", f"{WORK_ITEMS}/{item['id']}/transitions", command)
    await until(page, page.get_by_text("It waits for “Fetch” (draft)."))
    await expect(page.get_by_role("link", name="Fetch")).to_be_visible()

    await page.goto("/console/ledger")
    await server.stop()
    away = page.get_by_text("The server is not answering")
    await page.clock.fast_forward(4000)
    await expect(away).to_be_visible()
    await server.restart()
    await page.clock.fast_forward(4000)
    await expect(away).to_be_hidden()


async def test_a_request_does_not_appear_under_the_pointer_in_an_empty_inbox(page, server):
    agent, approver = await server.caller("agent", agent="deployer"), await server.caller("approver", user="dana")
    await ask(agent)
    await page.clock.install()
    await follow_link(page, approver)
    await page.goto("/console/approvals")
    await page.get_by_role("button", name="Approve").hover()
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.get_by_text("The agent may go ahead")).to_be_visible()
    await page.goto("/console/approvals")
    await expect(page.get_by_text("Nothing to decide")).to_be_visible()
    await page.mouse.down()
    await page.mouse.up()
    await ask(agent)
    await until(page, page.get_by_text("There is something new"))
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    await page.mouse.move(5, 5)
    await until(page, page.get_by_role("button", name="Approve"))


async def test_a_webhooks_form_loses_neither_a_colleagues_change_nor_a_credential(page, owner, subscribe, receiver):
    awkward = {
        "match_sources": ["billing, EU", "api"],
        "description": "One\r\nTwo\u200b\n",
        "retry_delays": [1234567.5],
    }
    id = await subscribe(**awkward, auth_type="bearer", auth_value="old")
    await follow_link(page, owner)
    await page.goto(f"/console/webhooks/{id}/edit")
    await press(page, "Save")
    await expect(page.get_by_text("You changed nothing")).to_be_visible()

    await press(page, "Edit", "link")
    await owner.ok("PATCH", f"{SUBSCRIPTIONS}/{id}", {"name": "theirs", "ordered": True})
    await page.get_by_text("Credentials, retries and pacing").click()
    await page.get_by_label("Credential", exact=True).fill("brand-new")
    await page.get_by_label("Timeout in seconds").fill("500")
    await press(page, "Save")
    await expect(page.get_by_role("alert")).to_contain_text("someone changed “Name”, “Deliver in order, one at a time”")
    await press(page, "Save")
    await expect(page.get_by_role("alert")).to_contain_text("“Timeout in seconds” must be at most 120.")
    assert "brand-new" not in await page.content()
    await page.get_by_label("Timeout in seconds").fill("50")
    await press(page, "Save")
    await press(page, "Send a test")
    assert (await receiver.received(1))[0].headers["authorization"] == "Bearer brand-new"
    expected = awkward | {"name": "theirs", "ordered": True, "timeout_seconds": 50}
    assert expected.items() <= (await owner.ok("GET", f"{SUBSCRIPTIONS}/{id}")).items()


async def test_a_policys_form_shows_what_it_would_overwrite_and_a_double_click_makes_one_token(page, owner):
    def policy(action):
        return {"name": "rule", "kind": "approval", "spec": {"match": {"action": action}}}

    id = (await owner.ok("POST", POLICIES, policy("first")))["id"]
    await follow_link(page, owner)
    await page.goto(f"/console/settings/policies/{id}")
    await owner.ok("PUT", f"{POLICIES}/{id}", policy("theirs") | {"enabled": False})
    await page.get_by_label("Terms").fill('{"match": {"action": "mine"}}')
    await press(page, "Save")
    await expect(page.locator(".theirs")).to_contain_text('"action": "theirs"')
    assert (await owner.ok("GET", f"{POLICIES}/{id}"))["spec"] == policy("theirs")["spec"]
    await press(page, "Save")
    await expect(page.get_by_text("Saved.")).to_be_visible()
    assert (policy("mine") | {"enabled": False}).items() <= (await owner.ok("GET", f"{POLICIES}/{id}")).items()

    await press(page, "Tokens", "link")
    await page.get_by_label("Name", exact=True).fill("twice")
    box = await page.get_by_role("button", name="Create the token").bounding_box()
    await page.mouse.dblclick(box["x"] + 5, box["y"] + 5)
    await expect(page.get_by_text("Copy the token for twice")).to_be_visible()
    assert [each["name"] for each in (await owner.ok("GET", "/v1/tokens"))["items"]].count("twice") == 1


async def test_another_tab_follows_a_change_of_person_and_a_sign_out(page, server, owner):
    await page.clock.install()
    await follow_link(page, owner)
    await page.goto("/console/ledger")
    other = await page.context.new_page()
    await follow_link(other, await server.caller("viewer", user="vic"))
    await until(page, page.get_by_text("viewer in default"))
    await press(other, "Sign out")
    await until(page, page.get_by_role("heading", name="Sign in"))
