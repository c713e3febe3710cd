"""Whatever is asked, an installation that archives answers as one that does not."""

import io
import json
import random
import shutil
import zipfile
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock

import pytest

from factbus.features.archive import planning, reading
from tests.support.archive import archive_all, damage_found, grow_old, rows_in, rows_in_database, run_archive
from tests.support.facts import an_event, eventually
from tests.support.inputs import a_step

START = datetime(2026, 8, 1, tzinfo=UTC)
AGENTS, PEOPLE = ("billing", "support", "rare"), ("ana@example.test", "bo@example.test", "Kim Canary")
VIEWS = "spend", "access", "metrics", "executions", "search"


def some_time(chance):
    return (START + timedelta(minutes=chance.randrange(5000))).isoformat()


def some_events(chance, count):
    def one():
        id, time, run = f"e-{chance.getrandbits(64):x}", some_time(chance), f"run-{chance.randrange(10)}"
        [agent], [person] = chance.choices(AGENTS, (20, 10, 1)), chance.choices(PEOPLE, (10, 10, 1))
        source = chance.choice(["gateway", "batch"])
        kinds = [
            an_event(id=id, source=source, AgentRef=agent, SessionRef=run, Actor=person, OccurredAt=time),
            an_event("edge.observed", id=id, source=source, OriginRef=agent, ObservedAt=time),
            an_event("finding.reported", id=id, SubjectRef=agent, Title=f"Asked by {person}", OccurredAt=time),
            an_event("metric.sampled", id=id, Additive=True, OccurredAt=time),
            a_step(id, run=run, actor=f"agent:{agent}", time=time),
        ]
        return chance.choices(kinds, (20, 4, 1, 1, 6))[0]

    return [one() for _ in range(count)]


def some_questions(chance, events, size):
    def listing():
        since, until = sorted([some_time(chance), some_time(chance)])
        options = {
            "type": chance.choice(["cost.sampled", "finding.reported", "tool.*", "edge.observed,metric.sampled"]),
            "source": chance.choice(["gateway", "billing"]),
            "since": since,
            "until": until,
            "actor": chance.choice(AGENTS),
            "session": f"run-{chance.randrange(10)}",
            "order": "desc",
        }
        chosen = dict(chance.sample(sorted(options.items()), chance.randrange(4)))
        return "/v1/events", {"from_seq": chance.randint(1, size), "limit": chance.choice([1, 7, 100]), **chosen}

    event, seq = chance.choice(events), chance.randint(1, size)
    return [
        *(listing() for _ in range(16)),
        *((f"/v1/executions/run-{chance.randrange(10)}", {}) for _ in range(2)),
        ("/v1/executions", {"actor": "agent:rare"}),
        *(("/v1/search", {"q": text}) for text in ("rare", "run-3", "invoices", event.get("ID") or event["event_id"])),
        ("/v1/m/security/findings", {"limit": 20}),
        ("/v1/m/finops/spend", {"group_by": "day,agent"}),
        ("/v1/m/accessgraph/edges", {}),
        ("/v1/m/adoption/metrics", {}),
        ("/v1/ledger/records", {"from_seq": seq, "limit": min(size - seq + 1, 300)}),
        ("/v1/ledger/proofs/inclusion", {"seq": seq, "size": chance.randint(seq, size)}),
        ("/v1/ledger/proofs/consistency", {"from": seq, "to": chance.randint(seq, size)}),
        ("/v1/ledger/export", {"from_seq": seq, "to_seq": min(seq + 200, size)}),
        ("/v1/ledger/export", {"actor": "agent:rare", "to_seq": size}),
        ("/v1/ledger/report", {"execution": "run-7"}),
    ]


async def answer_to(server, path, query, size):
    """Less the records past `size`, which each installation has sealed for itself."""
    answer = await server.owner.get(path, params=query)
    assert answer.is_success, answer.text
    if answer.content.startswith(b"PK"):
        zipped = zipfile.ZipFile(io.BytesIO(answer.content))
        if "evidence.zip" in zipped.namelist():
            zipped = zipfile.ZipFile(zipped.open("evidence.zip"))
        lines = [
            line for name in zipped.namelist() if name.startswith("events") for line in zipped.read(name).splitlines()
        ]
        assert lines
        return [line for line in lines if json.loads(line)["sequence"] <= size]
    if path == "/v1/events":
        return [event for event in answer.json()["items"] if (event.get("Seq") or event["sequence"]) <= size]
    if path.endswith("spend"):
        return answer.json()["totals"], answer.json()["groups"]
    return answer.text


async def publish(server, events):
    return [
        result for at in range(0, len(events), 500) for result in await server.owner.publish(*events[at : at + 500])
    ]


async def log_size(server):
    return (await server.owner.ok("GET", "/v1/ledger"))["size"]


@pytest.mark.one_database("postgres")
async def test_moving_records_changes_no_answer(server, folder, monkeypatch):
    monkeypatch.setattr(planning, "MAX_SECTIONS", 1)
    chance, events = random.Random(1), []
    for count in (5, 450, 601, 40):  # so that segments end inside sections and blocks, and some records stay
        grow_old(server, 11)
        await publish(server, more := some_events(chance, count))
        events += more
    size = await log_size(server)
    questions = some_questions(chance, events, size)
    before = [await answer_to(server, *question, size) for question in questions]
    receipts = await publish(server, again := events[::10])

    for days in (10, 11):
        grow_old(server, days)
        assert await run_archive(server)
    for question, answer in zip(questions, before, strict=True):
        assert await answer_to(server, *question, size) == answer, question
    assert [row["sequence"] for row in rows_in(folder)] == list(range(1, size - 40 + 1))
    assert await rows_in_database(server) < 40 + 16
    assert await publish(server, again) == receipts
    reused = await server.owner.post("/v1/events", json=[an_event(id=receipts[10]["id"], InputTokens=1)])
    assert reused.json()["results"][0]["error"]["code"] == "event_id_reused"
    assert await damage_found(server) == []


@pytest.mark.one_database
async def test_twins_agree_after_erasures_and_rebuilds(start_server, tmp_path, folder):
    chance, plain = random.Random(2), await start_server()
    await publish(plain, events := some_events(chance, chance.randrange(200, 400)))
    grow_old(plain, 10)
    await publish(plain, some_events(chance, chance.randrange(40)))
    size = await log_size(plain)
    await plain.stop()
    shutil.copytree(plain.data, tmp_path / "twin")
    await plain.start()
    archiving = await start_server(data=tmp_path / "twin", archive=str(folder))

    async def both(method, path, body=None):
        return [await each.owner.ok(method, path, body) for each in (plain, archiving)]

    await both("POST", "/v1/privacy/holds", {"name": "case", "execution": "run-7"})
    first, second = chance.sample(PEOPLE, 2)
    await both("POST", "/v1/privacy/erasures", {"subject": first, "vacuum": False})
    grow_old(plain, 21)
    assert await run_archive(archiving) > len(events)
    expected, erased = await both("POST", "/v1/privacy/erasures", {"subject": second, "vacuum": False})
    assert erased["records"]
    assert erased | {"holds": None} == expected | {"holds": None}
    for view in VIEWS:
        await both("POST", f"/v1/views/{view}/rebuild")
    for question in some_questions(chance, events, size):
        assert await answer_to(archiving, *question, size) == await answer_to(plain, *question, size), question
    assert await damage_found(archiving) == []


@pytest.mark.one_database
async def test_a_subscription_replays_archived_events(server, receiver):
    events = [an_event(), an_event("edge.observed"), an_event(), *(an_event("metric.sampled") for _ in range(20))]
    await publish(server, events)
    await archive_all(server)
    await server.restart()
    wanted = {"name": "late", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
    path = (
        f"/v1/m/eventing/subscriptions/{(await server.owner.ok('POST', '/v1/m/eventing/subscriptions', wanted))['id']}"
    )
    await server.owner.ok("POST", f"{path}/replay", {"from_seq": 1})
    await eventually(lambda: len(receiver.requests) == 2)
    assert {request.json()["ID"] for request in receiver.requests} == {events[0]["ID"], events[2]["ID"]}


@pytest.mark.one_database
async def test_a_report_fetches_its_runs_together(server, monkeypatch):
    monkeypatch.setattr(reading, "_MAX_SPARE_ROWS", 0)
    for run in range(12):
        await publish(server, [a_step(f"step-{run}", run=f"run-{run}"), *(an_event() for _ in range(15))])
    await archive_all(server)
    store = server.services.store
    store.fetch = AsyncMock(wraps=store.fetch)
    lines = await answer_to(server, "/v1/ledger/report", {"actor": "agent:billing"}, await log_size(server))
    assert (len(lines), store.fetch.await_count < 8) == (12, True)


@pytest.mark.one_database
async def test_an_archived_cost_can_be_reversed(server):
    await publish(server, [an_event(id="mistake"), *(an_event() for _ in range(20))])
    await archive_all(server)
    await publish(server, [an_event(Reverses="mistake", InputTokens=-1200, OutputTokens=-300, CostMicroUSD=-8100)])
    assert (await server.owner.ok("GET", "/v1/m/finops/spend"))["totals"]["cost_micro_usd"] == 20 * 8100
