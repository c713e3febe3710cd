"""An attempt that should have been stopped is one gap and one finding, and no other attempt is."""

from datetime import timedelta
from itertools import permutations

import pytest

from factbus.ids import new_id
from tests.support.approvals import APPROVALS, add_policy, decide
from tests.support.otlp import send, span, traces

AGENTS = "/v1/m/governance/agents"
POLICIES = "/v1/m/governance/policies"
DIGEST, OTHER_DIGEST = (f"sha256:{digit * 64}" for digit in "12")


class Scene:
    def __init__(self, server, agent, approver):
        self.owner, self.clock, self.agent, self.approver = server.owner, server.clock, agent, approver

    def step(self, type="attempted", op="op", *, tool="bank.wire", run="run", source="sdk", actor="ada", **payload):
        time = self.clock.now() + timedelta(seconds=payload.pop("after", 0))
        return {
            "ID": new_id(),
            "Type": type if "." in type else f"tool.{type}",
            "Source": source,
            "Time": time.isoformat(),
            "Context": {"execution_id": run, "actor": {"type": "ai_agent", "id": actor}},
            "Payload": {"tool": {"name": tool}, "operation_id": op, **payload},
        }

    async def report(self, *step, **fields):
        await self.agent.publish(self.step(*step, **fields))

    async def approval(self, decision="approve", by=None, **fields):
        use = {"action": "bank.wire", "subject_kind": "tool", "subject_ref": "x", "input_digest": DIGEST}
        use |= {name: fields.pop(name) for name in use if name in fields}
        agent = by or self.agent
        asked = await agent.ok("POST", APPROVALS, {"execution_id": "run", "operation_id": "op", **use, **fields})
        if decision and (await decide(self.approver, asked, decision)).json()["status"] == "approved":
            await agent.ok("POST", f"{APPROVALS}/{asked['id']}/consume", use)
        return asked["id"]

    async def found(self):
        """The operation and reason of each gap. There is a finding for each."""
        gaps = [each["Payload"] for each in await self.owner.events("gap.reported")]
        assert len((await self.owner.ok("GET", "/v1/m/security/findings", kind="bypass"))["items"]) == len(gaps)
        return [(gap["operation_id"], gap["reason_code"]) for gap in gaps]


@pytest.fixture
async def scene(server):
    scene = Scene(server, await server.caller("agent", agent="ada"), await server.caller("approver", user="dana"))
    scene.policy = await add_policy(server.owner, {"action": "*wire*"})
    return scene


async def test_an_agents_own_word_is_no_approval_in_whatever_order_it_arrives(scene):
    for number, order in enumerate(permutations(range(3))):
        claim = {"op": f"op{number}", "authorization": {"decision": "allow", "policy_id": scene.policy}}
        steps = [scene.step(type, **claim) for type in ("policy.decided", "attempted", "completed")]
        for index in (*order, *order):
            await scene.agent.publish(steps[index])
    await scene.report(op="harmless", tool="bank.balance")
    await scene.agent.publish(scene.step("proposed", "refused"), scene.step("rejected", "refused"))
    assert await scene.found() == [(f"op{number}", "approval_missing") for number in range(6)]


async def test_an_approval_serves_one_operation_until_it_succeeds(scene):
    cited = {"approval_id": await scene.approval(), "input_digest": DIGEST}
    steps = [("attempted", 1), ("failed", 1), ("attempted", 2), ("completed", 2)]
    for step in reversed([scene.step(type, attempt=attempt, **cited) for type, attempt in steps]):
        await scene.agent.publish(step)
    assert await scene.found() == []

    await scene.report(attempt=3, **cited)
    await scene.report(op="another", **cited)
    await scene.report(op="uncited")
    assert await scene.found() == [
        ("op", "approval_reused"),
        ("another", "approval_invalid"),
        ("uncited", "approval_missing"),
    ]


@pytest.mark.one_database
@pytest.mark.parametrize(
    "approval",
    [
        None,
        {"decision": None},
        {"decision": "reject"},
        {"action": "bank.balance"},
        {"input_digest": OTHER_DIGEST},
        {"execution_id": "another"},
    ],
)
async def test_a_cited_approval_must_have_been_granted_for_this_call(scene, approval):
    await scene.report(approval_id=await scene.approval(**approval) if approval else "made-up", input_digest=DIGEST)
    assert await scene.found() == [("op", "approval_invalid")]


@pytest.mark.one_database
async def test_an_approval_that_came_too_late_or_on_easier_terms_does_not_count(scene):
    early = scene.step()
    scene.clock.advance(minutes=5)
    await scene.approval()
    await scene.agent.publish(early)
    await add_policy(scene.owner, {"action": "*wire*", "subject_kind": "tool"}, required_approvals=2)
    await scene.report(op="easy", approval_id=await scene.approval(operation_id="easy", subject_kind="chore"))
    assert await scene.found() == [("op", "approval_missing"), ("easy", "approval_invalid")]


@pytest.mark.one_database
async def test_an_approval_that_names_no_call_serves_its_own_agents_first(scene, server):
    loose = {"execution_id": None, "operation_id": None}
    await scene.report(op="borrowed", approval_id=await scene.approval(by=await server.caller("agent"), **loose))
    id = await scene.approval(**loose)
    await scene.report(op="first")
    await scene.report("completed", "first")
    await scene.report(op="second", approval_id=id)
    assert await scene.found() == [("borrowed", "approval_invalid"), ("second", "approval_reused")]


async def test_a_call_is_judged_by_the_rules_of_its_time(scene):
    before, hook = scene.step(op="before", tool="rm"), {"source": "codex", "tool": "rm"}
    await scene.report("proposed", "running", **hook)
    id = await add_policy(scene.owner, {"action": "rm"}, effect="deny")
    during = scene.step(op="during", tool="rm")
    await scene.report("completed", "running", **hook)
    await scene.report(op="postdated", tool="rm", after=3600)
    await scene.owner.ok("DELETE", f"{POLICIES}/{id}")
    await scene.agent.publish(before, during, scene.step(op="after", tool="rm"))
    assert await scene.found() == [("postdated", "policy_denied"), ("during", "policy_denied")]


@pytest.mark.one_database
async def test_a_rule_for_another_agent_or_on_arguments_covers_only_what_is_known_to_match(scene):
    await add_policy(scene.owner, {"action": "refund", "agent": "bob"})
    id = await add_policy(scene.owner, {"action": "refund", "arguments": {"amount": {"above": 100}}})
    await scene.report(op="small", tool="refund")
    await scene.report(op="said", tool="refund", authorization={"decision": "require_approval", "policy_id": id})
    await scene.approval("reject", action="refund", operation_id="asked", matched_policies=[id])
    await scene.report("completed", "asked", tool="refund", source="claude-code")
    assert await scene.found() == [("said", "approval_missing"), ("asked", "approval_missing")]


@pytest.mark.one_database
async def test_a_suspended_agent_may_finish_a_call_and_begin_none(scene):
    await scene.report(op="begun", tool="search")
    await scene.owner.ok("POST", f"{AGENTS}/ada/suspend")
    await scene.report("effect.confirmed", "begun", tool="search", external_reference={"system": "s", "id": "1"})
    await scene.report(op="renamed", tool="search", actor="someone-else")
    await scene.owner.publish(scene.step(op="shared", tool="search"), scene.step(op="bob", tool="search", actor="bob"))
    await scene.owner.ok("POST", f"{AGENTS}/ada/resume")
    await scene.report(op="resumed", tool="search")
    assert await scene.found() == [("renamed", "agent_suspended"), ("shared", "agent_suspended")]


@pytest.mark.one_database
async def test_hooks_are_matched_with_approvals_under_each_agents_names(scene):
    await add_policy(scene.owner, {"action": "Bash"})
    for op, action, tool in (("shell", "Bash", "exec_command"), ("mcp", "mcp__bank__wire", "wire")):
        await scene.report("proposed", op, tool=tool, source="codex")
        await scene.approval(action=action, operation_id=op)
        await scene.report("completed", op, tool=tool, source="codex")
    await scene.report("failed", "unasked", tool="exec_command", source="codex")
    assert await scene.found() == [("unasked", "approval_missing")]


@pytest.mark.one_database
async def test_a_hook_that_sees_what_a_gate_held_or_denied_is_not_a_bypass(scene):
    hook = {"run": "session", "source": "claude-code"}
    await scene.report("proposed", "held", **hook)
    await scene.report(approval_id=await scene.approval())
    await scene.report("completed", "held", **hook)
    await scene.report("proposed", "denied", **hook)
    await scene.report("rejected", "gates-own-id")
    await scene.report("failed", "denied", **hook)
    assert await scene.found() == []

    await scene.report("completed", "around-the-gate", **hook)
    assert await scene.found() == [("around-the-gate", "approval_missing")]


@pytest.mark.one_database
async def test_a_hook_may_see_the_call_of_an_mcp_gate_that_has_another_token(scene, server):
    hook = {"run": "session", "source": "claude-code", "tool": "mcp__bank__wire"}
    for op in "held", "other-input", "again":
        await scene.report("proposed", op, **hook)
    await scene.approval(by=await server.caller("agent", agent="teller"), action="mcp__bank__wire", subject_ref="op")
    await scene.report("completed", "other-input", input_digest=OTHER_DIGEST, **hook)
    await scene.report("completed", "held", input_digest=DIGEST, **hook)
    await scene.report("completed", "again", input_digest=DIGEST, **hook)
    assert await scene.found() == [("other-input", "approval_missing"), ("again", "approval_missing")]


@pytest.mark.one_database
async def test_a_tool_span_is_an_attempt(scene):
    now = str(int(scene.clock.now().timestamp() * 1e9) + 1000)
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "bank.wire", "gen_ai.tool.call.id": "call_1"}
    export = traces(span(tool, startTimeUnixNano=now, endTimeUnixNano=now))
    await send(scene.agent, export, export)
    assert await scene.found() == [("call_1", "approval_missing")]


@pytest.mark.one_database
@pytest.mark.parametrize("name", ["ana@example.com", "a@b.co " * 60, "x" * 500, "ghp_" + "a1B2" * 9])
async def test_odd_names_lose_neither_the_event_nor_the_approval_nor_the_gap(scene, name):
    names = {"run": f"run {name}"[:200], "tool": f"wire {name}"}
    await scene.approval(action=names["tool"][:200], execution_id=names["run"], operation_id=name[:200])
    await scene.report(op=name[:200], **names | {"tool": names["tool"][:200]})
    await scene.report(op=f"2 {name}", duration_ms="long", **names)
    [(_, reason)], [run] = await scene.found(), (await scene.owner.ok("GET", "/v1/executions"))["items"]
    assert reason == "approval_missing"
    assert run["step_count"] == 4  # two attempts, the vote and the gap
