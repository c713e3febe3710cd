import json
import re
from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import quote

import pytest
import sqlalchemy as sa

from factbus.events.payloads import ApprovalRecorded, ApprovalResolution
from factbus.events.record import Actor, Context
from factbus.ledger.tables import records

one_database = pytest.mark.one_database

DIGEST = "sha256:" + "ab" * 32
ALLOW = {"decision": "allow", "policy_id": "finance-v4"}
_ticks = count()


def step(type, run="run-1", *, ago=timedelta(), source="agent-runtime", actor=None, parent=None, **payload):
    if type.startswith(("tool.", "effect.", "policy.")):
        payload = {"tool": {"name": "erp.credit"}, "operation_id": "op-1", "input_digest": DIGEST} | payload
    return {
        "schema_version": "1.0.0",
        "event_type": type,
        "event_time": (datetime.now(UTC) - ago + timedelta(microseconds=next(_ticks))).isoformat(),
        "execution_id": run,
        "parent_execution_id": parent,
        "actor": actor or {"type": "ai_agent", "id": "agent:reviewer"},
        "source": {"service": source},
        "payload": payload,
    }


def effect(id="CN-1", type="effect.confirmed", system="erp", **more):
    return step(type, external_reference={"system": system, "type": "note", "id": id}, **more)


def a_clean_run():
    return [
        step("request.accepted", name="Review"),
        step("tool.proposed", idempotency_key="k1"),
        step("policy.decided", authorization=ALLOW),
        step("tool.attempted", attempt=1),
        step("tool.outcome_unknown", attempt=1),
        step("tool.attempted", attempt=2),
        effect(attempt=2),
        effect(type="tool.completed", attempt=2),
    ]


async def timeline(caller, run="run-1"):
    return await caller.ok("GET", f"/v1/executions/{quote(run, safe='')}")


async def gaps(caller, run="run-1"):
    return [gap["kind"] for gap in (await timeline(caller, run))["gaps"]]


async def govern(server, outcome="approved", run="run-1", **bound):
    """Record a decision as the approvals module does."""

    def decide(change):
        context = Context(execution_id=run, actor=Actor(type="human", id="dana"))
        vote = ApprovalRecorded(decision="approve", approval_id="ap-1", **bound)
        change.record("approval.recorded", vote, source="factbus.governance", context=context)
        if outcome:
            resolved = ApprovalResolution(approval_id="ap-1", action="erp.credit", outcome=outcome)
            change.record("approval.resolved", resolved, source="factbus.governance")

    await server.services.ledger.change(await server.services.ledger.tenant("default"), decide)


async def test_a_run_that_arrives_backwards_and_in_pieces_is_told_in_order(owner):
    steps = a_clean_run()
    await owner.publish(*reversed(steps[4:]), step("request.accepted", "child/1", parent="run-1"))
    await timeline(owner)
    await owner.publish(*reversed(steps[:4]))

    run = await timeline(owner)
    assert [each["type"] for each in run["steps"]] == [each["event_type"] for each in steps]
    assert (run["started_at"], run["last_step_at"]) == (run["steps"][0]["time"], run["steps"][-1]["time"])
    [operation] = run["operations"]
    assert [(each["attempt"], each["outcome"]) for each in operation["attempts"]] == [(1, "unknown"), (2, "succeeded")]
    assert (run["gaps"], run["step_count"], [child["id"] for child in run["children"]]) == ([], 8, ["child/1"])
    assert (await timeline(owner, "child/1"))["parent_execution_id"] == "run-1"


async def test_one_command_traces_an_effect_to_its_attempt_approval_decision_and_input(server, cli):
    await server.owner.publish(step("policy.decided", authorization=ALLOW | {"decision": "require_approval"}))
    await govern(server, operation_id="op-1", input_digest=DIGEST)
    await server.owner.publish(step("tool.attempted", approval_id="ap-1"), effect(), effect(type="tool.completed"))

    [found] = (await cli("executions", "find", "erp", "CN-1", "--json")).json
    assert (found["attempt"], found["input_digest"], found["authorized"], found["gaps"]) == (1, DIGEST, True, [])
    assert (found["policy_decision"]["policy_id"], found["approval"]["claimed"]) == ("finance-v4", False)
    assert "ap-1, approved, approve by dana" in (await cli("executions", "find", "erp", "CN-1")).out
    assert (await cli("executions", "find", "erp", "CN-2")).code == 1

    viewer = await server.caller("viewer")
    shown = (await cli("executions", "show", "run-1", token=viewer.token)).out
    assert "approve by dana" in shown
    assert "tok_" not in shown


async def test_a_viewer_cannot_tie_a_deciders_name_to_their_pseudonym(server):
    await server.owner.publish(step("request.accepted", actor={"type": "human", "id": "dana"}))
    await govern(server)
    viewer = await server.caller("viewer")
    own, vote = (each["actor"]["id"] for each in (await timeline(viewer))["steps"])
    assert (own[:4], vote) == ("tok_", "dana")
    assert own not in json.dumps(await viewer.ok("GET", "/v1/events", type="approval.recorded"))
    erased = await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": "dana", "vacuum": False})
    assert erased["types"] == {"request.accepted": 1, "approval.recorded": 1}
    assert "dana" not in json.dumps(await timeline(viewer))
    assert await gaps(viewer) == ["unreadable_step"]


async def test_runs_named_by_addresses_stay_apart_and_are_found_by_those_names(owner):
    await owner.publish(*(step("request.accepted", f"{who}@example.com", name=who) for who in ("ana", "ben")))
    run = await timeline(owner, "ben@example.com")
    assert (run["name"], run["step_count"], run["id"][:17]) == ("ben", 1, "[redacted:email]#")
    assert await timeline(owner, run["id"]) == run


async def test_a_step_stays_in_its_run_when_masking_lengthens_a_field(owner):
    await owner.publish(step("tool.attempted", tool={"name": "x" * 495 + " password=hunter2"}))
    assert await gaps(owner) == ["attempt_without_outcome"]


async def test_a_damaged_step_is_a_gap_and_hides_no_run(server, owner, cli):
    first, *_ = await owner.publish(*a_clean_run())
    assert await gaps(owner) == []
    await server.services.store.write(lambda tx: tx.execute(sa.delete(records).filter_by(seq=first["seq"])))
    assert await gaps(owner) == ["damaged_records"]
    assert "No gaps" not in (await cli("executions", "show", "run-1")).out


@one_database
async def test_the_long_envelopes_own_example_is_traced_and_its_approval_is_only_claimed(server, cli, shared):
    [page] = shared.glob("spec/002*")
    example = json.JSONDecoder().raw_decode(re.search(r"^\{$.*", page.read_text(), re.MULTILINE | re.DOTALL)[0])[0]
    acme = await server.tenant("tenant_acme")
    await acme.publish(example)
    [found] = (await cli("executions", "find", "erp", "CN-2026-1042", "--json", token=acme.token)).json
    assert found["input_digest"] == example["payload"]["input_digest"]
    assert (found["approval"]["id"], found["approval"]["claimed"], found["authorized"]) == ("approval_7842", True, True)
    assert (await server.owner.get(f"/v1/executions/{example['execution_id']}")).status_code == 404


@one_database
async def test_each_kind_of_gap_is_pointed_out_and_its_innocent_twin_is_not(owner, cli):
    allowed = {"type": "tool.completed", "authorization": ALLOW}
    unauthorized, twice = ["effect_without_authorization"], ["duplicate_effect"]
    stories = {
        "dangling": ([step("tool.attempted")], ["attempt_without_outcome"]),
        "in doubt": ([step("tool.attempted"), step("tool.outcome_unknown")], ["outcome_unknown"]),
        "refused": ([step("tool.proposed"), step("tool.rejected")], []),
        "undecided": ([effect(type="tool.completed")], unauthorized),
        "denied": ([step("policy.decided", authorization={"decision": "deny"}), effect(**allowed)], unauthorized),
        "decided after": ([effect(type="tool.completed"), step("policy.decided", authorization=ALLOW)], unauthorized),
        "bare approval id": ([effect(type="tool.completed", approval_id="x")], unauthorized),
        "twice": ([effect(f"CN-{n}", attempt=n, idempotency_key="a", **allowed) for n in (1, 2)], twice),
        "same thing twice": ([effect(attempt=n, idempotency_key="b", **allowed) for n in (1, 2)], []),
        "note and mail": ([effect(system=name, idempotency_key="c", **allowed) for name in ("erp", "mail")], []),
        "here": ([effect("CN-8", idempotency_key="d", **allowed)], twice),
        "and there": ([effect("CN-9", idempotency_key="d", **allowed)], twice),
        "late": ([step("request.accepted", ago=timedelta(hours=1))], ["late_arrival"]),
    }
    await owner.publish(*(each | {"execution_id": run} for run, (steps, _) in stories.items() for each in steps))
    expected = {run: kinds for run, (_, kinds) in stories.items()}
    assert {run: await gaps(owner, run) for run in stories} == expected
    assert {run["id"] for run in (await cli("executions", "list", "--gaps", "--json")).json} == {
        run for run, kinds in expected.items() if kinds
    }
    assert "Gap: Attempt 1 of erp.credit has no outcome." in (await cli("executions", "show", "dangling")).out


@one_database
@pytest.mark.parametrize(
    ("decision", "status", "claimed"),
    [
        ({"outcome": None}, "pending", False),
        ({"outcome": "rejected"}, "rejected", False),
        ({"input_digest": "sha256:" + "cd" * 32}, "unrecorded", True),
        ({"run": "another-run"}, "unrecorded", True),
    ],
)
async def test_an_approval_that_is_unfinished_or_for_something_else_authorises_nothing(
    server, decision, status, claimed
):
    await govern(server, **decision)
    await server.owner.publish(effect(type="tool.completed", approval_id="ap-1"))
    [approval] = (await timeline(server.owner))["operations"][0]["approvals"]
    assert (approval["status"], approval["claimed"]) == (status, claimed)
    assert await gaps(server.owner) == ["effect_without_authorization"]


@one_database
async def test_a_producers_own_approval_counts_but_is_marked_claimed(owner, cli):
    vote = step("approval.recorded", actor={"type": "human", "id": "dana"}, decision="approve", operation_id="op-1")
    await owner.publish(vote, effect(type="tool.completed"))
    assert await gaps(owner) == []
    assert "approved, approve by dana, claimed" in (await cli("executions", "show", "run-1")).out


@one_database
async def test_roles_and_policies_hold_on_every_route(server):
    await server.owner.publish(
        step("request.accepted"), effect(source="secret"), step("tool.proposed", "b", source="secret")
    )
    cedar = 'forbid (principal, action, resource) when { principal.role == "viewer" && resource.source == "secret" };'
    await server.owner.ok("POST", "/v1/m/governance/policies", {"name": "hide", "spec": {"cedar": cedar}})
    viewer, agent = await server.caller("viewer"), await server.caller("agent")

    run = await timeline(viewer)
    assert ([each["type"] for each in run["steps"]], run["missing_steps"]) == (["request.accepted"], 1)
    assert [each["id"] for each in (await viewer.ok("GET", "/v1/executions"))["items"]] == ["run-1"]
    assert (await viewer.ok("GET", "/v1/effects", system="erp", id="CN-1"))["items"] == []
    assert (await viewer.get("/v1/executions/b")).status_code == 404
    for path in ("/v1/executions", "/v1/executions/run-1", "/v1/effects?system=erp&id=CN-1"):
        assert (await agent.get(path)).status_code == 403


async def test_awkward_text_is_indexed_found_and_shown_as_text(owner, cli):
    await owner.publish(effect("a\x00b", run="../x y?[red]", tool={"name": "\x1b[2J[bold]"}, idempotency_key="\x00"))
    shown = await cli("executions", "show", "../x y?[red]")
    assert r"\x1b[2J[bold]" in shown.out
    assert (await owner.get("/v1/executions/%00")).status_code in (400, 404)
    assert (await owner.get("/v1/executions?actor=%00")).status_code in (200, 400)


async def test_runs_are_listed_by_actor_and_time_and_survive_a_rebuild(server, cli):
    await server.owner.publish(
        step("request.accepted", "old", ago=timedelta(days=3)),
        step("request.accepted", "hers", actor={"type": "human", "id": "dana"}),
        *a_clean_run(),
    )
    before = await timeline(server.owner)
    tenant = await server.services.ledger.tenant("default")
    await server.services.views.rebuild(tenant, "executions")
    assert await timeline(server.owner) == before

    async def listed(*options):
        return [run["id"] for run in (await cli("executions", "list", "--json", *options)).json]

    assert await listed() == ["run-1", "hers", "old"]
    assert (await listed("--actor", "dana"), await listed("--until", "1d")) == (["hers"], ["old"])


async def test_erasing_a_person_takes_their_steps_and_references_out_of_every_answer(server, cli):
    hers = {"actor": {"type": "human", "id": "dana@corp.example"}}
    await server.owner.publish(step("request.accepted", name="canary", **hers), effect("canary", **hers), effect())
    assert (await cli("executions", "find", "erp", "canary")).code == 0
    assert (await cli("erase", "dana@corp.example")).code == 0

    run = await timeline(server.owner)
    assert (len(run["steps"]), run["missing_steps"]) == (1, 2)
    assert not re.search("canary|dana", json.dumps([run, await server.owner.ok("GET", "/v1/executions")]))
    assert (await cli("executions", "find", "erp", "canary")).code == 1
