"""The approval policies that a release stored judge calls from the upgrade on."""

from datetime import UTC, datetime, timedelta


async def test_only_a_call_after_the_upgrade_is_a_bypass(upgraded, recorded, clock):
    owner = upgraded.owner
    policies = (await owner.ok("GET", "/v1/m/governance/policies"))["items"]
    match = next(each["spec"]["match"] for each in policies if each["kind"] == "approval" and each["enabled"])
    tool = {"name": match["action"].replace("*", "x")}
    clock.shift = timedelta()

    for operation, time in (("spooled", recorded["at"]), ("new", datetime.now(UTC).isoformat())):
        payload = {"tool": tool, "operation_id": operation}
        await owner.publish({"Type": "tool.attempted", "Source": "sdk", "Time": time, "Payload": payload})

    gaps = await owner.events("gap.reported", source="factbus.governance")
    assert [gap["Payload"]["operation_id"] for gap in gaps] == ["new"]
