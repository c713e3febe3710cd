"""While the archive cannot be read, what is recent goes on, and no answer that lacks old records looks complete."""

import asyncio
from contextlib import contextmanager

import pytest

from factbus.features.archive import reading
from factbus.features.archive.archiver import Archiver
from tests.features.archive.test_nothing_lost import ids_of, publish, refusal
from tests.features.privacy.test_reach import erase
from tests.features.privacy.test_retention import run_for
from tests.server.test_workers import subscribe
from tests.support.archive import archive_all, run_archive, segment_files
from tests.support.facts import an_event, eventually
from tests.support.inputs import a_step

pytestmark = pytest.mark.one_database


@contextmanager
def taken_away(path):
    path.rename(elsewhere := path.with_name("elsewhere"))
    yield
    elsewhere.rename(path)


async def publish_some_of_each(server, age):
    step = a_step(f"{age}-step", run=f"{age}-run", actor=f"agent:{age}")
    await server.owner.publish(step, an_event("finding.reported", id=f"{age}-finding", Title=f"The {age} finding"))
    return await publish(server, 40)


async def test_lists_end_with_what_is_recent(server, folder, visit):
    await publish_some_of_each(server, "old")
    size = await archive_all(server)
    console = await visit(server.owner_token)
    with taken_away(folder):
        assert "This page lacks the latest findings" in await console.read("/")
        await publish_some_of_each(server, "new")
        assert "The new finding" in await console.read("/")
        assert "refund" in await console.read("/console/executions/run?id=new-run")
        for page in ("events", "executions", "findings", "agents", "spend", "webhooks", "ledger"):
            await console.page(f"/console/{page}")

        for path, id in [("/v1/executions", "new-run"), ("/v1/m/security/findings", "new-finding")]:
            page = await server.owner.ok("GET", path)
            assert ([item["id"] for item in page["items"]], page["has_more"]) == ([id], True)
            assert await refusal(server, path, cursor=page["cursor"]) == (503, "archive_unavailable")
        events = await server.owner.ok("GET", "/v1/events", order="desc")
        assert (events["items"][-1]["Seq"], events["next_seq"], events["has_more"]) == (size + 1, size, True)
        agents = await server.owner.ok("GET", "/v1/m/governance/agents")
        assert ("new" in [agent["name"] for agent in agents["items"]], agents["stale"]) == (True, True)
        assert (agents["damaged"], (await server.owner.ok("GET", "/v1/ledger"))["damaged"]) == ([], [])


async def test_a_page_waits_once_for_an_archive_that_hangs(server, monkeypatch):
    await publish(server)
    await archive_all(server)
    monkeypatch.setattr(reading, "FETCH_SECONDS", 0.2)
    monkeypatch.setattr(reading, "PROBE_SECONDS", 0.05)
    place = server.services[Archiver].place
    with monkeypatch.context() as patch:
        for method in ("read", "version_of"):
            patch.setattr(place, method, lambda *_, **__: asyncio.Event().wait())
        assert await refusal(server, "/v1/events") == (503, "archive_unavailable")
        monkeypatch.setattr(reading, "FETCH_SECONDS", 3600)
        assert await refusal(server, "/v1/events") == (503, "archive_unavailable")
    monkeypatch.setattr(reading, "PROBE_SECONDS", 60)
    assert len(await server.owner.events("cost.sampled")) == 100


async def test_the_first_answer_after_a_file_is_lost_says_so(server, folder, cli, tmp_path, monkeypatch):
    await publish_some_of_each(server, "old")
    await archive_all(server)
    monkeypatch.setattr("factbus.ledger.damage.DAMAGE_NOTICED", "unheard")  # so that no check has run yet
    [file] = segment_files(folder)
    with taken_away(file):
        for path, query in [
            ("/v1/executions", {}),
            ("/v1/executions/old-run", {}),
            ("/v1/search", {"q": "old-step"}),
            ("/v1/m/governance/agents", {}),
        ]:
            assert (await server.owner.ok("GET", path, **query))["damaged"], path
        for request, query in [
            (["/v1/events"], {"type": "cost.sampled"}),
            (["/v1/events/sealed"], {"execution": "old-run"}),
            (["/v1/m/security/findings"], {}),
            (["/v1/ledger/records"], {"from_seq": 2}),
            (["/v1/privacy/erasures", "POST", {"subject": "kim", "dry_run": True}], {}),
        ]:
            assert await refusal(server, *request, **query) == (409, "ledger_damaged"), request
        assert (await cli("events", "--parquet", tmp_path / "events.parquet")).code == 1
        assert not (tmp_path / "events.parquet").exists()


@pytest.mark.parametrize("lost", ["archive", "file"])
async def test_a_replay_waits_and_live_deliveries_go_on(server, folder, receiver, lost):
    old = await publish(server, 40)
    await archive_all(server)
    await server.restart()  # so that none is in memory
    hook = await subscribe(server.owner, receiver)
    with taken_away(folder if lost == "archive" else segment_files(folder)[0]):
        await hook.do("replay", from_seq=1)
        for count in (1, 2):
            await publish(server, 1)
            await receiver.received(count)
        status = await hook.status()
        assert (status["replays"][0]["status"], status["lag_seconds"] > 30 * 86400) == ("running", True)
    await eventually(lambda: server.clock.advance(seconds=5) or len(receiver.events) == 42)
    assert sorted(ids_of(receiver.events[2:])) == sorted(ids_of(old))


async def test_a_redelivery_waits_and_live_deliveries_go_on(server, folder, receiver):
    hook = await subscribe(server.owner, receiver, retry_delays=[])
    receiver.answers(500, 200)
    await server.owner.publish(old := an_event(), *(an_event("metric.sampled") for _ in range(40)))
    await hook.reaches(dead=1)
    await archive_all(server)
    with taken_away(folder):
        await hook.do("redeliver")
        await publish(server, 1)
        await hook.reaches(delivered=1, dead=0, lag=1)
    await eventually(lambda: server.clock.advance(seconds=5) or len(receiver.events) == 3)
    assert receiver.events[-1]["ID"] == old["ID"]


@pytest.mark.settings(retain="90d")
async def test_retention_forgets_nobody_in_a_held_record_that_it_cannot_read(server, folder):
    await server.owner.publish(a_step("hers", actor="user:kim"))
    await publish(server, 40)
    pseudonym = (await erase(server, "user:kim", dry_run=True))["pseudonym"]
    await server.owner.ok("POST", "/v1/privacy/holds", {"name": "case", "execution": "run-1"})
    await run_for(server, days=31)
    await run_archive(server)
    with taken_away(segment_files(folder)[0]):
        await run_for(server, days=60)
        await run_for(server, days=2)
    assert "kim" in (await server.owner.ok("GET", f"/v1/privacy/pseudonyms/{pseudonym}"))["identity"]
