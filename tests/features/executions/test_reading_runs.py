import pytest

from factbus.events.payloads import GapReported
from factbus.events.record import Context
from factbus.features.executions import service
from tests.features.executions.test_executions import ALLOW, effect, gaps, step, timeline
from tests.support.facts import an_event

pytestmark = pytest.mark.one_database

PAGE = "/console/executions/run?id=run-1"


def a_whole_run(**more):
    return [step("request.accepted"), effect(type="tool.completed", authorization=ALLOW, **more)]


@pytest.mark.parametrize(
    ("lone", "kind"),
    [
        (lambda: step("tool.proposed"), "attempt_without_outcome"),
        (lambda: step("tool.completed", attempt=2), "unrecorded_steps"),
        (lambda: step("tool.completed") | {"parent_event_id": "never-arrived"}, "unrecorded_steps"),
    ],
)
async def test_a_step_that_never_arrived_is_a_gap(owner, console, lone, kind):
    await owner.publish(lone())
    assert await gaps(owner) == [kind]
    assert "No gaps" not in await console.read(PAGE)


async def test_a_step_that_is_erased_before_anyone_looked_is_a_gap(owner, console):
    await owner.publish(*a_whole_run(actor={"type": "human", "id": "dana"}))
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": "dana", "vacuum": False})
    assert await gaps(owner) == ["unreadable_step"]
    assert "No gaps" not in await console.read(PAGE)


async def test_a_hidden_child_a_limit_and_a_stale_index_each_take_away_no_gaps(server, visit, console, monkeypatch):
    await server.owner.publish(*a_whole_run(), step("request.accepted", "child", parent="run-1", source="secret"))
    cedar = 'forbid (principal, action, resource) when { principal.role == "viewer" && resource.source == "secret" };'
    await server.owner.ok("POST", "/v1/m/governance/policies", {"name": "hide", "spec": {"cedar": cedar}})
    assert "No gaps" in await console.read(PAGE)
    viewer = await visit((await server.caller("viewer")).token)
    assert "1 child run cannot be shown" in await viewer.read(PAGE)

    async def behind(*_):
        return False

    for patched in ((service, "MAX_STEPS", 1), (server.services.views, "catch_up", behind)):
        with monkeypatch.context() as patch:
            patch.setattr(*patched)
            assert "No gaps" not in await console.read(PAGE)


async def test_a_runs_cost_leaves_out_reversals_and_keeps_bills_and_unknowns_apart(owner, console):
    same = {"InputTokens": 0, "OutputTokens": 0, "OccurredAt": "2026-08-23T10:00:00Z"}

    def cost(micro_usd, **more):
        return an_event(SessionRef="run-1", AgentRef="explorer", CostMicroUSD=micro_usd, **same, **more)

    calls = [step("model.called", model={"name": "m"}) for _ in range(3)]
    wrong, *_ = await owner.publish(cost(9_000_000), cost(2_000_000), cost(0, Unpriced=True), *calls)
    await owner.publish(cost(-9_000_000, Reverses=wrong["id"]), cost(2_500_000, Provenance="billed"))
    text = await console.read(PAGE)
    assert "$2.00 estimated, and $2.50 billed, and 1 call with no price, and 1 call not counted" in text
    assert "Actors agent:reviewer , explorer" in text
    assert 'href="/console/events?actor=explorer"' in await console.page(PAGE)


async def test_a_run_that_waits_for_a_person_links_to_the_request(owner, console):
    await owner.publish(step("tool.proposed"))
    wanted = {"action": "erp.credit", "subject_kind": "tool", "subject_ref": "x", "execution_id": "run-1"}
    asked = await owner.ok("POST", "/v1/m/governance/approvals", wanted)
    assert f'href="/console/approvals/{asked["id"]}"' in await console.page(PAGE)


async def test_a_call_that_was_unchecked_or_stopped_is_not_told_as_a_policys_decision(owner):
    unchecked = step("policy.decided", authorization={"decision": "unchecked"}, reason_code="rules_unknown")
    stopped = step(
        "policy.decided", operation_id="b", authorization={"decision": "deny"}, reason_code="agent_suspended"
    )
    await owner.publish(unchecked, effect(type="tool.completed"), stopped)
    first, last, _ = (each["description"] for each in (await timeline(owner))["steps"])
    assert "was not checked against the rules" in first
    assert last.endswith("was forbidden, because the agent was suspended")
    assert await gaps(owner) == ["effect_without_authorization"]


async def test_a_decision_is_put_down_only_to_a_policy_that_it_names(owner, console):
    rule = {"name": "Big credits", "kind": "approval", "spec": {"match": {"action": "erp.*"}}}
    policy = await owner.ok("POST", "/v1/m/governance/policies", rule)
    await owner.publish(
        step("policy.decided", authorization={"decision": "allow"}, reason_code="no_rule_matched"),
        step("policy.decided", operation_id="b", authorization={"decision": "deny", "policy_id": policy["id"]}),
    )
    text = await console.read(PAGE)
    assert "the use of “erp.credit” was allowed, because no rule applied to it" in text
    assert "the policy now called “Big credits” forbade" in text


async def test_a_bypass_takes_away_the_authority_that_an_attempt_claims(server, owner):
    await owner.publish(*a_whole_run())
    found = GapReported(reason_code="policy_denied", subject="erp.credit", operation_id="op-1", attempt=1)
    await server.services.ledger.change(
        await server.services.ledger.tenant("default"),
        lambda change: change.record(
            "gap.reported", found, source="factbus.governance", context=Context(execution_id="run-1")
        ),
    )
    await owner.publish(step("gap.reported", reason_code="policy_denied", subject="erp.credit", missing_tokens=0))
    assert await gaps(owner) == ["effect_without_authorization", "bypass"]
    assert "ran although a policy denies it" in (await timeline(owner))["gaps"][1]["message"]
