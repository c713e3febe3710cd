"""Findings are listed newest first."""

from tests.support.facts import an_event

FINDINGS = "/v1/m/security/findings"


async def test_findings_are_filtered_and_paged_from_the_newest(owner):
    severities = ["low", "critical", "info", "high", "high"]
    await owner.publish(
        *(an_event("finding.reported", Severity=each, Title=str(n)) for n, each in enumerate(severities))
    )

    first = await owner.ok("GET", FINDINGS, severity="high", limit=2)
    second = await owner.ok("GET", FINDINGS, severity="high", limit=2, cursor=first["cursor"])
    assert [[each["title"] for each in page["items"]] for page in (first, second)] == [["4", "3"], ["1"]]
    assert (first["has_more"], second["has_more"]) == (True, False)
    assert (await owner.ok("GET", FINDINGS, subject="nobody\x00"))["items"] == []
