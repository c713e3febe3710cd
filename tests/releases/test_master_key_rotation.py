"""What a release stored still opens after the master key has been replaced."""

from tests.features.keys.conftest import rotate
from tests.releases import test_stored as stored


async def test_a_releases_data_outlasts_a_rotation(upgraded, recorded, receiver, clock, tmp_path):
    tenant = await upgraded.services.ledger.tenant("default")
    await upgraded.stop()
    rotated = await rotate(upgraded)
    assert (rotated["secrets"]["subscriptions"] > 0, rotated["unreadable"]) == (True, {})
    assert not list(upgraded.data.glob("*.backup"))
    await upgraded.start()
    upgraded.owner = upgraded.using(recorded["token"])
    assert await upgraded.services.ledger.tenant("default") == tenant
    await stored.test_the_log_still_follows_the_releases_checkpoint(upgraded, recorded, tmp_path)
    await stored.test_waiting_deliveries_and_new_spans_go_out_under_the_old_secret(upgraded, recorded, receiver, clock)
