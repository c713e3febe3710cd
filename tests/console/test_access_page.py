"""The access map says when it cannot tell whether an access drifts."""

import pytest
from playwright.async_api import expect

from tests.support.console import follow_link, press
from tests.support.facts import an_event


def an_edge(resource, mode="read", source="pg_audit", **payload):
    return an_event("edge.observed", ResourceRef=resource, Mode=mode, Source=source, **payload)


@pytest.mark.one_database
async def test_no_drift_is_said_only_when_it_is_known(console, owner):
    for edge, verdict in [
        (an_edge("invoices"), "Drift is not known"),
        (an_edge("*", source="policy"), "No drift"),
        (an_edge("salaries", "unknown"), "Drift cannot be ruled out"),
    ]:
        await owner.publish(edge)
        page = await console.read("/console/access?show=drift")
        assert (verdict in page, "No drift" in page) == (True, verdict == "No drift")
    assert "salaries" in page


async def test_an_auditor_finds_the_undetermined_access(page, server, owner):
    await owner.publish(an_edge("*", source="policy"), an_edge("invoices"), an_edge("salaries", "unknown"))
    await follow_link(page, await server.caller("auditor"))
    await page.goto("/console/access")
    await expect(page.locator(".graph path.undetermined")).to_have_count(1)
    await page.get_by_role("link", name="Undetermined 1").click()
    await expect(page.locator("table").first.locator("tbody tr")).to_contain_text(["salaries"])


async def test_an_auditor_sees_what_was_touched_between_two_times(page, server, owner):
    seconds = {"before": 29, "during": 30, "after": 40}
    await owner.publish(*(an_edge(name, ObservedAt=f"2026-08-23T10:42:{at}Z") for name, at in seconds.items()))
    await follow_link(page, await server.caller("auditor"))
    await page.goto("/console/access?since=2026-08-23T10:42:30Z&until=2026-08-23")
    await expect(page.get_by_role("alert")).to_contain_text("The period ends before it begins.")
    await page.get_by_label("Before (UTC)").fill("2026-08-23T10:42:40")
    await press(page, "Focus")
    resources = page.locator("tbody td:nth-child(2) a")
    await expect(resources).to_have_text(["during"])
    await page.locator(".nodes a").first.click()
    await expect(page.get_by_label("Agent, identity or session")).to_have_value("invoice-reviewer")
    await expect(resources).to_have_text(["during"])
