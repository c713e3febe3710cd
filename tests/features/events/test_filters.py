"""Events by actor, execution, session and time."""

import asyncio
import csv
import random
from unittest.mock import Mock

from factbus import Client
from factbus.ledger.index import lookups
from tests.support.approvals import ask
from tests.support.facts import an_event
from tests.support.subjects import a_step, settle, shrink_index

ANA = "ana@example.com"
SAME_FIELDS = ("actor", "actor"), ("execution", "run"), ("source", "source")


async def ids(caller, **query):
    return [event["ID"] for event in await caller.events(**query)]


async def test_an_agent_is_found_whether_the_envelope_or_the_payload_names_it(server, owner):
    hooked = {"OriginKind": "session", "OriginRef": "run-1", "Source": "hook"}
    await owner.publish(
        a_step(id="step"),
        a_step(id="other", actor="agent:billing-2", run="run-2"),
        an_event(id="cost", AgentRef="billing", SessionRef="s1"),
        an_event("edge.observed", id="edge", OriginRef="agent:billing"),
        an_event("edge.observed", id="hooked", source="billing", **hooked),
        an_event("finding.reported", id="finding", SubjectRef="billing"),
        an_event("metric.sampled", id="team", SubjectKind="team", SubjectRef="billing"),
    )
    await settle(server)
    for name in ("billing", "agent:billing"):
        assert await ids(owner, actor=name) == ["step", "cost", "edge", "hooked", "finding"]
    assert await ids(owner, execution="run-1") == await ids(owner, session="run-1") == ["step", "hooked"]
    assert await ids(owner, session="s1", actor="billing") == ["cost"]
    assert await ids(owner, execution="run-2", actor="billing") == await ids(owner, actor="a\0b'%:c") == []
    assert await ids(await server.caller("viewer"), actor="billing") == ["step", "cost", "finding"]
    assert await ids(await server.tenant("other"), actor="billing") == []


async def test_any_filters_give_what_a_plain_scan_would_however_far_the_index_has_got(server, owner, monkeypatch):
    shrink_index(monkeypatch)
    pick = random.Random(1).choice
    times = [f"2026-08-{day}T10:00:0{second}Z" for day in (20, 21, 22) for second in range(3)]
    made = [
        {
            "id": f"e{number}",
            "actor": pick("aab"),
            "run": f"r{number // 25 if number % 9 else 0}",
            "time": times[number // 14] if number % 11 else pick(times),
            "source": pick(["api", "gateway"]),
        }
        for number in range(120)
    ]
    await owner.publish(*(a_step(**each) for each in made))
    await settle(server)
    for _ in range(40):
        monkeypatch.setattr(lookups, "indexed_through", Mock(return_value=pick([0, 50, 120, 120])))
        since, until = sorted([pick(times), pick(times)])
        choices = {
            "actor": pick("ab"),
            "execution": pick(["r0", "r3"]),
            "since": since,
            "until": until,
            "source": "api",
        }
        query = {name: value for name, value in choices.items() if pick([True, False])}
        expected = [
            each["id"]
            for each in made
            if query.get("since", "") <= each["time"] < query.get("until", "9")
            and all(query.get(name, each[own]) == each[own] for name, own in SAME_FIELDS)
        ]
        order, found, position = pick(["asc", "desc"]), [], {}
        while True:
            page = await owner.ok("GET", "/v1/events", type="tool.*", limit=25, order=order, **query, **position)
            found += [event["ID"] for event in page["items"]]
            position = {"from_seq": page["next_seq"]}
            if not page["has_more"]:
                break
        assert found == (expected if order == "asc" else expected[::-1]), query


async def test_a_person_is_found_by_name_only_by_those_who_may_resolve_it(server, owner):
    await owner.publish(a_step(id="hers", actor=ANA))
    approval = await ask(await server.caller("agent"), execution_id="run-9")
    approver = await server.caller("approver", user=ANA)
    await approver.ok("POST", f"/v1/m/governance/approvals/{approval['id']}/decisions", {"decision": "approve"})
    await settle(server)
    auditor = await server.caller("auditor")
    step, vote = await owner.events(actor=ANA)
    assert (step["ID"], vote["Type"]) == ("hers", "approval.recorded")
    assert await ids(auditor, actor=ANA) == [vote["ID"]]
    assert await ids(auditor, actor=step["Context"]["actor"]["id"]) == ["hers"]


async def test_a_reversed_period_is_refused(owner):
    for path in ("/v1/events", "/v1/events/stream", "/v1/m/accessgraph/edges", "/v1/m/accessgraph/drift"):
        answer = await owner.get(path, params={"since": "2026-08-02", "until": "2026-08-01"})
        assert (answer.status_code, "ends before it begins" in answer.text) == (400, True)


async def test_the_stream_follows_one_session(owner):
    async with owner.stream("GET", "/v1/events/stream", params={"session": "s2"}) as stream:
        await owner.publish(an_event(id="no", SessionRef="s1"), an_event(id="yes", SessionRef="s2"))
        async for line in stream.aiter_lines():
            if line.startswith("data:"):
                break
    assert '"ID":"yes"' in line


async def test_the_command_its_csv_and_the_sdk_take_the_filters(server, owner, cli, tmp_path):
    await owner.publish(*(a_step(id=f"e{n}", actor="ab"[n % 2], time=f"2026-08-23T10:00:0{n}Z") for n in range(6)))
    period = "--since", "2026-08-23T10:00:01Z", "--until", "2026-08-23T10:00:05Z"
    shown = await cli("events", "--actor", "b", "--execution", "run-1", "--session", "run-1", *period, "--csv")
    assert [row["ID"] for row in csv.DictReader(shown.out.splitlines())] == ["e1", "e3"]

    def read():
        with Client(server.url, server.owner_token, spool=tmp_path / "spool") as client:
            return [event.id for event in client.events(actor="a", execution="run-1", session="run-1")]

    assert await asyncio.to_thread(read) == ["e0", "e2", "e4"]


async def test_a_run_is_listed_under_each_of_its_actors(owner):
    steps = [("r1", "planner"), ("r1", "agent:coder"), ("r2", "coder"), ("r1", ANA), ("r3", "planner"), ("r1", "coder")]
    for run, actor in steps:
        await owner.publish(a_step(run=run, actor=actor))

    async def runs(actor, **query):
        page = await owner.ok("GET", "/v1/executions", actor=actor, limit=1, **query)
        return [run["id"] for run in page["items"]] + (
            await runs(actor, cursor=page["cursor"]) if page["cursor"] else []
        )

    assert [await runs(actor) for actor in ("planner", "coder", ANA, "%")] == [["r3", "r1"], ["r2", "r1"], ["r1"], []]
