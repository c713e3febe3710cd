"""The main journeys, in Chromium."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from tests.support.approvals import add_policy, ask, read
from tests.support.console import follow_link, press
from tests.support.facts import an_event

pytestmark = pytest.mark.one_database


async def test_someone_signs_in_by_keyboard_and_lands_where_they_were_going(page, server, owner):
    [sealed] = await owner.publish(an_event())
    await page.goto(f"/console/events/{sealed['seq']}")
    for token, outcome in [("fb_mistyped", "This token is unknown"), (server.owner_token, "Included in the ledger")]:
        await expect(page.get_by_label("Token")).to_be_focused()
        await page.keyboard.type(token)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text(outcome)).to_be_visible()
    await page.wait_for_load_state()
    await page.keyboard.press("Tab")
    await expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    assert await page.evaluate("document.cookie") == ""
    await press(page, "Sign out")
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


async def test_events_arrive_while_someone_watches_until_their_token_is_revoked(page, server, owner):
    viewer = await server.caller("viewer")
    await follow_link(page, viewer)
    await expect(page.get_by_text("Connect your first agent")).to_be_visible()
    await owner.publish(an_event())
    await expect(page.get_by_role("heading", name="Events received")).to_be_visible()

    await page.goto("/console/events?type=finding.reported")
    await expect(page.get_by_text("No events match")).to_be_visible()
    title, rows = "<img src=x onerror=alert(1)>", page.locator(".events li")
    await owner.publish(an_event(), an_event("finding.reported", Title=title))
    await expect(rows).to_contain_text([title])
    await expect(page.locator(".events img, .empty")).to_have_count(0)

    await press(page, "Pause")
    await owner.publish(an_event("finding.reported", Title="Meanwhile"))
    await press(page, "Resume")
    await expect(rows).to_contain_text(["Meanwhile", title])
    await expect(rows).to_have_count(2)
    await owner.ok("DELETE", f"/v1/tokens/{viewer.token_id}")
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


async def test_a_failing_webhook_is_fixed_and_its_dead_letters_redelivered(page, owner, subscribe, receiver):
    receiver.decides(lambda request: 200 if request.path == "/hook" else 400)
    kept = {"retry_delays": [], "ordered": True, "match_sources": ["api"], "rate_per_second": 50.5, "role": "auditor"}
    id = await subscribe(endpoint=f"{receiver.url}-old", **kept)
    await follow_link(page, owner)
    await owner.publish(an_event(id="first"), an_event(id="second"))
    await press(page, "Webhooks", "link")
    await press(page, "billing-sync", "link")
    await expect(page.get_by_text("The endpoint is failing")).to_be_visible()

    await press(page, "Edit", "link")
    await page.get_by_label("Endpoint").fill(receiver.url)
    await press(page, "Save")
    await press(page, "Send a test")
    await expect(page.get_by_text("The test arrived")).to_be_visible()
    await press(page, "Redeliver 2 dead letters")
    await expect(page.get_by_role("link", name="Delivered 2")).to_be_visible()
    assert [each.json()["ID"] for each in receiver.requests if each.path == "/hook"][1:] == ["first", "second"]

    page.once("dialog", lambda dialog: dialog.dismiss())
    await press(page, "Delete the subscription")
    assert kept.items() <= (await owner.ok("GET", f"/v1/m/eventing/subscriptions/{id}")).items()


async def test_a_blocked_tool_call_is_approved_from_a_phone(page, server, owner, cli, tmp_path):
    await add_policy(owner, {"action": "Bash", "input": "git push*--force*"})
    await page.set_viewport_size({"width": 360, "height": 740})
    await follow_link(page, await server.caller("approver", user="dana"))
    await press(page, "Approvals", "link")
    await expect(page.get_by_text("Nothing to decide")).to_be_visible()

    call = {"hook_event_name": "PreToolUse", "session_id": "session-1", "tool_use_id": "toolu_1", "tool_name": "Bash"}
    stdin = json.dumps(call | {"tool_input": {"command": "git push --force"}})
    agent = await server.caller("agent", agent="deployer")
    held = asyncio.create_task(cli("hook", "--gate", token=agent.token, stdin=stdin, env={"XDG_STATE_HOME": tmp_path}))
    await expect(page.get_by_text("command: git push --force")).to_be_visible()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    assert not held.done()
    await press(page, "Approve")
    await expect(page.get_by_text("The agent may go ahead")).to_be_visible()
    assert (await held).code == 0


async def test_a_second_click_on_approve_cannot_reach_the_next_request(page, server, owner):
    agent = await server.caller("agent", agent="deployer")
    waiting, first = [await ask(agent, subject_ref=ref, preview="git push") for ref in ("a", "b")]
    await follow_link(page, await server.caller("approver", user="dana"))
    await press(page, "Approvals", "link")
    box = await page.get_by_role("button", name="Approve").first.bounding_box()
    await page.mouse.dblclick(box["x"] + 5, box["y"] + 5)
    await expect(page.get_by_text("The agent may go ahead")).to_be_visible()
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    await page.mouse.click(box["x"] + 5, box["y"] + 5)
    assert [(await read(owner, each))["status"] for each in (first, waiting)] == ["approved", "pending"]


async def test_nothing_in_a_preview_is_out_of_sight(page, server):
    preview = f"body: {'word ' * 300}\nto: eve@example.net\u202e\U000e0041\ntoken: {'x' * 300}"
    await ask(await server.caller("agent", agent="mailer"), preview=preview)
    await follow_link(page, await server.caller("approver", user="dana"))
    await press(page, "Approvals", "link")
    await expect(page.get_by_text("to: eve@example.net\\u202e\\udb40\\udc41", exact=True)).to_be_visible()
    fits = "box => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight"
    assert await page.locator(".preview").evaluate(fits)


async def test_a_viewer_is_offered_no_controls_and_is_refused_anyway(page, server, owner):
    approval = await ask(await server.caller("agent", agent="deployer"), preview="the private input")
    await follow_link(page, await server.caller("viewer", user="vic"))
    await expect(page.get_by_role("link", name="Access map")).to_have_count(0)
    assert (await page.goto("/console/access")).status == 403
    await expect(page.get_by_role("alert")).to_contain_text("such as auditor")

    await press(page, "Approvals", "link")
    await expect(page.get_by_text("An approver or an admin decides this")).to_be_visible()
    await expect(page.get_by_role("button", name="Approve").or_(page.get_by_text("private input"))).to_have_count(0)
    form = {"csrf": await page.locator("[name=csrf]").input_value(), "decision": "approve"}
    assert (await page.request.post(f"/console/approvals/{approval['id']}/decide", form=form)).status == 403
    assert (await read(owner, approval))["status"] == "pending"


async def test_tabbing_to_an_agent_on_the_map_dims_what_it_does_not_touch(page, owner):
    await owner.publish(*(an_event("edge.observed", OriginRef=name, ResourceRef=f"{name}.db") for name in ("a", "b")))
    await follow_link(page, owner)
    await page.goto("/console/access")
    await page.locator("[data-node=origin-0]").focus()
    await expect(page.locator(".graph a.dim b")).to_have_text(["b", "b.db"])
    await page.keyboard.press("Enter")
    await expect(page.locator(".graph a b")).to_have_text(["a", "a.db"])
