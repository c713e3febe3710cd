"""The archive with worker processes, and across a change of master key."""

import asyncio
import sys

import pytest

from tests.features.archive.test_removal import KIM, costs_in, costs_of, publish
from tests.features.keys.conftest import rotate
from tests.features.privacy.test_reach import erase
from tests.server.test_workers import subscribe
from tests.support.archive import archive_all, damage_found
from tests.support.facts import an_event, eventually
from tests.support.servers import Caller, ServerProcess

pytestmark = pytest.mark.one_database


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")
async def test_a_worker_replays_archived_events_and_none_that_was_erased(tmp_path, folder, receiver):
    options = "--workers", 2, "--allow-endpoint", "127.0.0.1/32", "--archive", folder, "--hot", "1s"
    with ServerProcess(tmp_path / "data", *options) as server:
        async with Caller(server.url, server.owner_token) as owner:
            await eventually(server.workers)
            hook = await subscribe(owner, receiver, ordered=True)
            others = (an_event("metric.sampled") for _ in range(20))
            await owner.publish(an_event(id="hers", Actor=KIM), an_event(id="other"), *others)
            await hook.reaches(delivered=2)  # so the worker has both in memory
            await eventually(lambda: costs_in(folder) == ["hers", "other"])
            await owner.ok("POST", "/v1/privacy/erasures", {"subject": KIM, "vacuum": False})

            folder.rename(elsewhere := folder.with_name("elsewhere"))
            await hook.do("replay", from_seq=1)
            await owner.publish(an_event(id="live"))
            await hook.reaches(delivered=3)
            elsewhere.rename(folder)
            await hook.reaches(delivered=4, redacted=1, lag=0)
            assert [event["ID"] for event in receiver.events] == ["hers", "other", "live", "other"]
            assert await asyncio.to_thread(server.terminate) == 0
        assert '"level": "error"' not in server.log.read_text()


async def test_segments_outlive_the_master_key_that_they_were_written_under(server, folder, cli):
    await publish(server, an_event(id="hers", Actor=KIM), first := an_event(id="first"))
    await archive_all(server)
    await server.stop()
    await rotate(server)
    await server.restart()
    assert (await server.owner.publish(first))[0]["status"] == "duplicate"
    await publish(server, an_event(id="second"))
    await archive_all(server)
    await erase(server, KIM, vacuum=False)
    assert costs_in(folder) == await costs_of(server) == ["first", "second"]
    assert await damage_found(server) == []
    key = (await server.owner.ok("GET", "/v1/ledger/key"))["verifier_key"]
    verified = await cli("verify", folder, "--key", key)
    assert verified.code == 0, verified
