"""Searching and filtering in the console."""

import asyncio
import csv

import pytest
from playwright.async_api import expect

from factbus.features.events import pages
from tests.support.console import follow_link, press
from tests.support.facts import an_event
from tests.support.subjects import a_step, an_effect


async def test_an_investigator_goes_from_a_credit_note_to_what_its_agent_did_that_second(page, owner):
    await owner.publish(
        a_step("request.accepted", name="Refund <b>order</b> 7", time="2026-08-23T10:00:00Z"),
        an_effect("CN-2026-0042", time="2026-08-23T10:00:01Z"),
        an_event(AgentRef="billing", OccurredAt="2026-08-23T10:00:02Z"),
        an_event(AgentRef="other", OccurredAt="2026-08-23T10:00:02Z"),
    )
    await follow_link(page, owner)

    async def search(text):
        await page.get_by_role("searchbox").fill(text)
        await page.keyboard.press("Enter")

    await search("cn-2026-0042")
    await press(page, "credit_note CN-2026-0042 in erp", "link")
    await expect(page.locator("h1")).to_contain_text("Refund <b>order</b> 7")
    await search("billing")
    await press(page, "Agent billing", "link")
    await expect(page.locator(".events li")).to_have_count(3)
    await page.get_by_label("From (UTC)").fill("2026-08-23T10:00:01")
    await page.get_by_label("Before (UTC)").fill("2026-08-23T10:00:02")
    await press(page, "Filter")
    await expect(page.locator(".events .type")).to_have_text(["effect.confirmed"])
    async with page.expect_download() as download:
        await press(page, "Download CSV", "link")
    [row] = csv.DictReader((await (await download.value).path()).read_text("utf-8-sig").splitlines())
    assert (row["Time"], row["Actor"], "CN-2026-0042" in row["Payload"]) == (
        "2026-08-23T10:00:01Z",
        "agent:billing",
        True,
    )


@pytest.mark.one_database
async def test_a_filter_that_can_show_nothing_says_why(server, visit):
    viewer = await visit((await server.caller("viewer")).token)
    for query, reason in {
        "type=edge.observed": "The role viewer cannot read edge.observed events",
        "type=cost.sampled,edge.*": "The role viewer cannot read edge.* events",
        "type=nothing.*": "No type of event begins with nothing.",
        "since=2026-08-23T10:00:01&until=2026-08-23": "The period ends before it begins",
    }.items():
        shown = (await viewer.get(f"/console/events?{query}")).text
        assert reason in shown
        assert "No events match" not in shown
    assert "Your role cannot read edge.observed" in await viewer.read("/console/events?session=s1")
    assert "files and tables were not searched" in await viewer.read("/console/search?q=config.py")


async def test_a_tab_that_waits_for_events_gets_none_after_a_sign_out(server, owner, console, monkeypatch):
    waiting, poll = asyncio.Event(), pages.poll_events
    monkeypatch.setattr(pages, "poll_events", lambda *given, **named: waiting.set() or poll(*given, **named))
    feed = asyncio.create_task(console.get("/console/events/live?type=cost.sampled", follow_redirects=False))
    await waiting.wait()
    await console.submit("/console/sign-out")
    await owner.publish(an_event())
    answer = await feed
    assert answer.headers["location"].startswith("/console/sign-in")
    assert "data-seq" not in answer.text
