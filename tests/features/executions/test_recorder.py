import asyncio
import hashlib
import json
import subprocess
import time
from contextlib import suppress
from decimal import Decimal

import httpx
import pytest

from factbus import ApprovalDeniedError, AsyncClient, Client, ExternalReference, InvalidError, ToolDeniedError, digest
from tests.support.facts import eventually

pytestmark = pytest.mark.one_database

NOTE = {"invoice": "a-private-canary", "amount": 12.5}


@pytest.fixture
async def facts(server, tmp_path):
    async with AsyncClient(server.url, server.owner_token, spool=tmp_path / "spool.db") as client:
        yield client


async def recorded(server, facts):
    assert (await facts.flush(timeout=30)).refused == 0, facts.refused()
    return await server.owner.events(source="sdk")


def types(events):
    return [event["Type"] for event in events]


async def test_each_decision_and_effect_is_its_own_event_with_digests_and_no_content(server, facts, tmp_path):
    def review():
        with (
            Client(server.url, server.owner_token, spool=tmp_path / "own.db") as blocking,
            blocking.execution(actor="agent:reviewer", input=NOTE) as run,
            run.tool("erp.credit", input=NOTE, idempotency_key="k1", policy="finance-v4") as call,
        ):
            call.confirm(system="erp", type="credit_note", id=1042)
            call.result(NOTE)
        return run.id

    run_id = await asyncio.to_thread(review)
    events = await recorded(server, facts)
    steps = ["request.accepted", "tool.proposed", "policy.decided", "tool.attempted", "effect.confirmed"]
    assert types(events) == [*steps, "tool.completed"]
    assert {event["Context"]["execution_id"] for event in events} == {run_id}
    assert [event["Context"]["parent_event_id"] for event in events[1:]] == [event["ID"] for event in events[:-1]]
    outcome = events[-1]["Payload"]
    expected = "sha256:" + hashlib.sha256(b'{"amount":12.5,"invoice":"a-private-canary"}').hexdigest()
    assert outcome["input_digest"] == outcome["result_digest"] == expected
    assert outcome["external_reference"] == {"system": "erp", "type": "credit_note", "id": "1042"}
    assert "canary" not in json.dumps(events)


async def test_a_retry_shares_its_operation_and_is_not_decided_again(server, facts):
    async with facts.execution(actor="agent:reviewer") as run:
        try:
            async with run.tool("erp.credit", input=NOTE, idempotency_key="k1", policy="p"):
                raise TimeoutError
        except TimeoutError:
            with pytest.raises(ValueError, match="canary"):
                async with run.tool("erp.credit", input=NOTE, idempotency_key="k1", policy="p") as second:
                    raise ValueError("a-private-canary") from None
        async with run.tool("erp.credit", input=NOTE, retry_of=second, policy="p") as third:
            pass
        async with run.tool("erp.credit", input={"amount": 99}, retry_of=third) as other:
            pass

    events = await recorded(server, facts)
    own = [event for event in events if event["Payload"].get("operation_id") == third.operation_id]
    assert [(event["Type"], event["Payload"].get("attempt")) for event in own] == [
        ("tool.proposed", None),
        ("policy.decided", None),
        ("tool.attempted", 1),
        ("tool.outcome_unknown", 1),
        ("tool.attempted", 2),
        ("tool.failed", 2),
        ("tool.attempted", 3),
        ("tool.completed", 3),
    ]
    assert {event["Payload"]["idempotency_key"] for event in own} == {"k1"}
    assert (other.operation_id != third.operation_id, other.attempt) == (True, 1)
    assert "canary" not in json.dumps(events)


async def test_timeouts_and_cancellations_leave_the_outcome_unknown(server, facts):
    wrapped = RuntimeError()
    wrapped.__cause__ = ConnectionResetError()
    errors = [httpx.ReadTimeout(""), subprocess.TimeoutExpired("x", 1), ExceptionGroup("", [TimeoutError()]), wrapped]
    async with facts.execution(actor="agent:reviewer") as run:
        for error in (*errors, KeyboardInterrupt()):
            with pytest.raises(type(error)):
                async with run.tool("slow"):
                    raise error
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit, run.tool("slow"):
                limit.reschedule(0)
                await asyncio.Event().wait()

    events = await recorded(server, facts)
    reasons = [event["Payload"]["reason_code"] for event in events if event["Type"] == "tool.outcome_unknown"]
    assert reasons == ["timeout", "timeout", "timeout", "connection_lost", "canceled", "canceled"]


async def test_a_tool_that_the_callers_policy_denies_never_runs(server, facts):
    async with facts.execution(actor="agent:reviewer") as run:
        with pytest.raises(ToolDeniedError, match="no-weekends"):
            async with run.tool("erp.credit", policy="no-weekends", allowed=False):
                pytest.fail("it ran")
    assert types(await recorded(server, facts))[1:] == ["tool.proposed", "policy.decided", "tool.rejected"]


async def test_one_approval_covers_the_retries_of_an_operation_and_not_a_second_success(server, facts, tmp_path):
    agent, dana = await server.caller("agent", agent="reviewer"), await server.caller("approver", user="dana")
    approvals = "/v1/m/governance/approvals"

    async def decide(decision):
        async def pending():
            return (await dana.ok("GET", approvals, status="pending"))["items"]

        [asked] = await eventually(pending)
        await dana.ok("POST", f"{approvals}/{asked['id']}/decisions", {"decision": decision})

    async def work():
        async with (
            AsyncClient(server.url, agent.token, spool=tmp_path / "agent.db") as own,
            own.execution(actor="agent:reviewer", id="review") as run,
        ):
            for erp_answers in (False, True, True):
                with suppress(TimeoutError):
                    async with run.tool("erp.credit", input=NOTE, idempotency_key="k1", approval=True) as call:
                        if not erp_answers:
                            raise TimeoutError
                        call.confirm(system="erp", id="CN-1")

    working = asyncio.ensure_future(work())
    await decide("approve")
    await decide("reject")
    with pytest.raises(ApprovalDeniedError):
        await working

    run = await facts.http.get("/v1/executions/review")
    [operation] = run["operations"]
    assert [(each["status"], each["claimed"]) for each in operation["approvals"]] == [
        ("approved", False),
        ("rejected", False),
    ]
    assert [(each["outcome"], each["authorized"]) for each in operation["attempts"]] == [
        ("unknown", True),
        ("succeeded", True),
    ]
    assert (operation["approvals"][0]["decisions"][0]["actor"]["id"], operation["outcome"]) == ("dana", "rejected")
    assert run["gaps"] == []
    assert "canary" not in json.dumps(await server.owner.events())


async def test_runs_nest_and_tasks_side_by_side_keep_to_their_own(server, facts):
    @facts.tool()
    async def search(term, pages=1):
        await asyncio.sleep(0)
        return term.upper()

    async def helper(name):
        async with facts.execution(actor=f"agent:{name}", id=name):
            return await search(name)

    async with facts.execution(actor="agent:lead", id="lead", environment="staging") as run:
        assert await asyncio.gather(helper("a"), helper("b")) == ["A", "B"]
        async with run.execution(id="c"):
            pass

    events = await recorded(server, facts)
    runs = {(each["execution_id"], each.get("parent_execution_id")) for each in (event["Context"] for event in events)}
    assert runs == {("lead", None), ("a", "lead"), ("b", "lead"), ("c", "lead")}
    assert {event["Context"]["environment"] for event in events} == {"staging"}
    done = {e["Context"]["execution_id"]: e["Payload"]["input_digest"] for e in events if e["Type"] == "tool.completed"}
    assert done == {name: digest({"term": name, "pages": 1}) for name in "ab"}


async def test_a_decorated_function_outside_any_run_gets_one_of_its_own(server, facts):
    @facts.tool(
        "erp.credit",
        idempotency_key=lambda invoice: invoice,
        confirm=lambda made: ExternalReference(system="erp", id=made),
    )
    def credit(invoice):
        return f"CN-{invoice}"

    assert (credit("7"), credit.__name__) == ("CN-7", "credit")
    *_, confirmed, completed = await recorded(server, facts)
    assert confirmed["Payload"]["external_reference"] == {"system": "erp", "id": "CN-7"}
    assert (completed["Payload"]["idempotency_key"], completed["Payload"]["result_digest"]) == ("7", digest("CN-7"))


async def test_a_model_call_is_evidence_and_a_priced_cost(server, facts):
    async with facts.execution(actor="agent:reviewer") as run:
        async with run.model("claude-sonnet-4-5", provider="anthropic", input="a-private-canary") as call:
            call.usage(input_tokens=10_060, cache_read_tokens=10_000, output_tokens=300, call_ref="msg_1")
        with suppress(TimeoutError):
            async with run.model("claude-sonnet-4-5", provider="anthropic"):
                raise TimeoutError

    _, called, cost, lost = (event["Payload"] for event in await recorded(server, facts))
    assert (called["call_ref"], called["input_digest"]) == ("msg_1", digest("a-private-canary"))
    assert (cost["CostMicroUSD"], cost["CallRef"], cost["AgentRef"]) == (7680, "msg_1", "reviewer")
    assert (lost["outcome"], "input_tokens" in lost) == ("unknown", False)


async def test_a_model_call_that_opentelemetry_also_reports_is_counted_once(server, facts):
    async with (
        facts.execution(actor="agent:reviewer") as run,
        run.model("claude-sonnet-4-5", provider="anthropic") as call,
    ):
        call.usage(input_tokens=1200, output_tokens=300, call_ref="msg_1")
    await facts.flush(timeout=30)
    told = {"operation.name": "chat", "request.model": "claude-sonnet-4-5", "usage.input_tokens": "1200"}
    told |= {"provider.name": "anthropic", "usage.output_tokens": "300"}

    async def calls_after_a_span_for(call_ref, span_id):
        pairs = (told | {"response.id": call_ref}).items()
        attributes = [{"key": f"gen_ai.{name}", "value": {"stringValue": value}} for name, value in pairs]
        span = {
            "traceId": "ab" * 16,
            "spanId": span_id * 8,
            "endTimeUnixNano": time.time_ns(),
            "attributes": attributes,
        }
        await server.owner.ok("POST", "/v1/traces", {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
        return (await facts.http.get("/v1/m/finops/spend"))["totals"]["calls"]

    assert await calls_after_a_span_for("msg_1", "01") == 1
    assert await calls_after_a_span_for("msg_2", "02") == 2


def test_anything_has_a_digest_and_equal_things_have_equal_ones():
    loop = []
    loop.append(loop)
    awkward = [loop, float("nan"), 2**80, "\ud800", {1: Decimal("1.10")}, {(1, 2): 3}, {1, "a"}, object(), b"\xff"]
    assert len({digest(value) for value in awkward}) == len(awkward)
    assert digest({"a": 1, "b": {2, 1}}) == digest({"b": {1, 2}, "a": 1.0})


async def test_a_tool_whose_evidence_would_be_refused_does_not_run_and_a_number_will_do_as_a_key(server, facts):
    async with facts.execution(id=77) as run:
        with pytest.raises(InvalidError, match="idempotency_key is longer"):
            async with run.tool("erp.credit", idempotency_key="k" * 600):
                pytest.fail("It ran.")
        async with run.tool("erp.credit", idempotency_key=1042):
            pass
    last = (await recorded(server, facts))[-1]
    assert (last["Context"]["execution_id"], last["Payload"]["idempotency_key"]) == ("77", "1042")


@pytest.mark.parametrize("confirm", [lambda made: None, lambda made: made.misspelt])
async def test_a_function_that_returned_has_not_failed_whatever_confirm_does(server, facts, confirm):
    assert facts.tool("erp.credit", confirm=confirm)(lambda: 7)() == 7
    assert types(await recorded(server, facts))[-2:] == ["tool.attempted", "tool.completed"]


async def test_an_actor_given_as_an_address_is_a_person(server, facts):
    async with facts.execution(actor="ana@example.test"), facts.execution(actor="agent:reviewer@2"):
        pass
    person, agent = (event["Context"]["actor"]["id"] for event in await recorded(server, facts))
    assert (person[:4], agent) == ("tok_", "agent:reviewer@2")
