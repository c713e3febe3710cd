"""The access map says when it cannot tell whether an access drifts."""

import pytest
from playwright.async_api import expect

from tests.support.console import follow_link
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
