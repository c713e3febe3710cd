"""Two short parts of the fault run."""

import shutil

import pytest

from tests.chaos.clocks import HOW_TO_GET
from tests.chaos.cluster import Layout
from tests.chaos.logs import unexpected_errors
from tests.chaos.run import Part
from tests.chaos.upgrade import FAULT as KILLED_DURING_A_MIGRATION
from tests.support.facts import unavailable

pytestmark = [pytest.mark.timeout(400), pytest.mark.usefixtures("nats_server")]  # for its word on what to install


@pytest.fixture(autouse=True)
def compiler():
    if not shutil.which("cc"):
        unavailable(HOW_TO_GET)


async def test_one_server_keeps_its_promises_through_kills_and_clock_steps(tmp_path):
    part = Part(tmp_path, Layout("sqlite", small_disk=False), seed=8)
    await part.upgrade(kills=1)
    faults = ["killed during an erasure", "killed while the clock was ahead", "server's clock stepped back"]
    await part.run(rounds=1, longest_seconds=0.5, only=faults)
    assert part.faults.keys() - {KILLED_DURING_A_MIGRATION} == set(faults)
    assert part.counts["payloads removed"] > 0
    assert unexpected_errors(tmp_path) == []


@pytest.mark.usefixtures("postgres")
async def test_two_servers_keep_their_promises_through_outages_of_every_part(tmp_path):
    part = Part(tmp_path, Layout("standby"), seed=8)
    faults = ["server killed", "server restarted", "server paused", "NATS killed", "NATS paused", "NATS wiped"]
    faults += ["PostgreSQL crashed", "PostgreSQL paused", "switchover", "worker killed"]
    await part.run(rounds=1, longest_seconds=0.5, only=faults)
    assert part.faults.total() == len(faults)
    assert part.counts["events acknowledged"] > 100
    assert part.counts["requests resent"] > 0
    assert unexpected_errors(tmp_path) == []
