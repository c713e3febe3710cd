"""`POST /v1/events`, as a producer meets it."""

import asyncio
import gzip
import json

import pytest

from factbus.events.catalog import EVIDENCE_TYPES
from factbus.intake.body_limiter import MAX_BYTES_IN_FLIGHT
from factbus.store.sharing import working_for
from tests.support.facts import TIME, an_event

NDJSON = {"Content-Type": "application/x-ndjson"}
KEY = "sk-ant-api03-" + "Zq7" * 14


def statuses(answer):
    return [result["status"] for result in answer.json()["results"]]


async def test_bad_events_in_a_batch_use_no_sequence_number_and_spare_their_neighbours(owner):
    bad = [an_event(ModelRef="\ud83d"), an_event(InputTokens=float("nan")), an_event(InputTokens=2**53 + 1), 7]
    body = json.dumps([an_event(), *bad, an_event(ModelRef="a\0b")])
    answer = await owner.post("/v1/events", content=body)
    first, *refused, last = answer.json()["results"]
    assert (answer.status_code, answer.json()["accepted"], answer.json()["rejected"]) == (207, 2, 4)
    fields = [result["error"].get("field") for result in refused]
    assert fields == ["Payload.ModelRef", "Payload.InputTokens", "Payload.InputTokens", None]
    assert last["seq"] == first["seq"] + 1
    assert (await owner.events("cost.sampled"))[-1]["Payload"]["ModelRef"] == "a\0b"


async def test_fifty_senders_of_one_id_make_one_event_and_another_use_of_it_is_refused(owner):
    event = an_event(id="once")
    results = [result for batch in await asyncio.gather(*[owner.publish(event) for _ in range(50)]) for result in batch]
    assert sorted(result["status"] for result in results) == ["accepted"] + ["duplicate"] * 49
    assert len({result["seq"] for result in results}) == len(await owner.events("cost.sampled")) == 1
    reused = await owner.post("/v1/events", json=an_event(id="once", OutputTokens=1))
    assert (reused.status_code, reused.json()["error"]["code"]) == (409, "event_id_reused")


@pytest.mark.one_database
async def test_a_restarted_connector_that_sends_no_ids_adds_nothing(server):
    events = [an_event(OutputTokens=count) | {"ID": None} for count in range(3)]
    first = await server.owner.publish(*events)
    await server.restart()
    assert await server.owner.publish(*events) == [result | {"status": "duplicate"} for result in first]


@pytest.mark.one_database
async def test_the_first_report_of_a_claude_code_tool_call_is_the_one_kept(owner):
    hook, otel = (an_event("edge.observed", id="claude-code:tool:t1", Source=source) for source in ("hook", "otel"))
    assert [result["status"] for result in await owner.publish(hook, otel)] == ["accepted", "duplicate"]


@pytest.mark.one_database
async def test_gzipped_json_lines_are_taken_around_a_broken_line(owner):
    lines = "\r\n".join([json.dumps(an_event()), "", '{"Type": "cost', json.dumps(an_event())])
    headers = NDJSON | {"Content-Encoding": "gzip"}
    answer = await owner.post("/v1/events", content=gzip.compress(lines.encode()), headers=headers)
    assert statuses(answer) == ["accepted", "rejected", "accepted"]


@pytest.mark.one_database
async def test_a_single_event_gets_the_plain_error(server):
    producer, viewer = await server.caller("producer"), await server.caller("viewer")
    cases = [
        (producer, an_event(OccurredAt="2026-08-23 10:42:31"), 400),
        (producer, an_event("edge.observed", Source="policy"), 403),
        (producer, an_event(source="factbus.work"), 403),
        (producer, an_event(Actor="x" * 70_000), 413),
        (viewer, an_event(), 403),
    ]
    for caller, event, status in cases:
        answer = await caller.post("/v1/events", json=event)
        assert (answer.status_code, list(answer.json())) == (status, ["error"])
    assert await server.owner.events("cost.sampled") == []


@pytest.mark.one_database
async def test_a_request_past_its_limits_is_refused_whole(owner):
    assert (await owner.post("/v1/events", content=b"{}\n" * 10_001, headers=NDJSON)).status_code == 413
    bomb = gzip.compress(b" " * (17 * 2**20))
    assert (await owner.post("/v1/events", content=bomb, headers={"Content-Encoding": "gzip"})).status_code == 413


@pytest.mark.one_database
async def test_a_gzip_body_may_have_a_few_members_but_must_be_whole(owner):
    member = gzip.compress(json.dumps(an_event()).encode() + b"\n")
    headers = NDJSON | {"Content-Encoding": "gzip"}
    assert statuses(await owner.post("/v1/events", content=member * 2, headers=headers)) == ["accepted", "duplicate"]
    for body in (member[:-4], member + b"x", member * 33, b"plain"):
        assert (await owner.post("/v1/events", content=body, headers=headers)).status_code == 400


@pytest.mark.one_database
async def test_a_server_that_holds_all_it_can_says_when_to_return(server):
    with working_for("default"), server.services.body_limiter.borrowing() as borrow:
        borrow(MAX_BYTES_IN_FLIGHT)
        answer = await server.owner.post("/v1/events", json=an_event())
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
    assert await server.owner.publish(an_event())


@pytest.mark.one_database
async def test_a_secret_reaches_no_answer_and_no_file(server):
    unsupported = {"schema_version": "2.0.0", "event_id": "later", "note": KEY}
    answer = await server.owner.post("/v1/events", json=[an_event(APIKeyRef=KEY), an_event(**{KEY: 1}), unsupported])
    assert statuses(answer) == ["accepted", "rejected", "quarantined"]
    [event] = await server.owner.events("cost.sampled")
    assert event["Payload"]["APIKeyRef"].startswith("[redacted:anthropic_key]#")
    held = await server.owner.get("/v1/quarantine/event", params={"id": "later"})
    files = [path.read_bytes() for path in server.data.glob("factbus.db*")]
    assert not [content for content in (answer.content, held.content, *files) if b"Zq7Zq7" in content]


@pytest.mark.one_database
async def test_a_policy_narrows_what_even_an_admin_may_send(server):
    cedar = 'forbid (principal, action == Action::"ingest:admin", resource) when { resource.type == "edge.observed" };'
    await server.owner.ok("POST", "/v1/m/governance/policies", {"name": "p", "kind": "abac", "spec": {"cedar": cedar}})
    events = [an_event("edge.observed", Source="policy"), an_event("edge.observed"), an_event(CostMicroUSD=-1)]
    assert statuses(await server.owner.post("/v1/events", json=events)) == ["rejected", "accepted", "accepted"]


async def test_the_published_example_is_accepted_in_its_own_tenant_only(server, shared):
    text = next((shared / "spec").glob("002_*")).read_text()
    example = text[text.index("{") : text.rindex("}") + 1]
    acme = await server.tenant("tenant_acme")
    assert (await server.owner.post("/v1/events", content=example)).status_code == 403
    assert statuses(await acme.post("/v1/events", content=example)) == ["accepted"]
    [event] = await acme.events("tool.completed")
    sent = json.loads(example)
    assert (event["Payload"], event["Context"]["actor"]) == (sent["payload"], sent["actor"])


@pytest.mark.one_database
async def test_each_evidence_type_is_taken_and_checked(owner):
    step = {"tool": {"name": "erp.pay"}, "operation_id": "op1"}
    payloads = {
        "request.accepted": {},
        "policy.decided": {"authorization": {"decision": "allow"}},
        "model.called": {"model": {"name": "claude-sonnet-4-5"}},
        "approval.recorded": {"decision": "approve"},
        "effect.confirmed": step | {"external_reference": {"system": "erp", "id": "P-1"}},
        **{type: step for type in EVIDENCE_TYPES if type.startswith("tool.")},
    }

    def events(**change):
        return [
            {"schema_version": "1.0.0", "event_type": t, "event_time": TIME, "payload": p | change}
            for t, p in payloads.items()
        ]

    assert statuses(await owner.post("/v1/events", json=events())) == ["accepted"] * 11
    assert statuses(await owner.post("/v1/events", json=events(input_digest="the input itself"))) == ["rejected"] * 11
