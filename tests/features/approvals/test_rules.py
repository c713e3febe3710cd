"""What rules match, what is refused when saved, and what the server enforces by itself."""

import json
from decimal import Decimal

import pytest

from factbus.errors import InvalidError
from factbus.features.approvals.api.checks import check_spec
from factbus.features.approvals.api.decisions import GateRule, decide, read_rules
from factbus.tooluse.calls import ToolUse
from tests.support import approvals
from tests.support.approvals import APPROVALS, DEPLOY, add_policy, ask, refusal

RULEBOOK = "/v1/m/governance/rulebook"
WIRE = {"action": "wire", "subject_kind": "tool", "subject_ref": "1"}
LARGE = {"action": "wire", "arguments": {"amount": {"above": 1000}}}


def verdict(match, input, effect="approve", agent=None):
    rules = read_rules([GateRule(id="1", name="rule", match=match, effect=effect)])
    return decide(rules, None, agent, ToolUse("wire", input)).verdict


@pytest.mark.parametrize(
    ("tests", "matching", "others"),
    [
        ({"a": {"above": 1000}}, [1001, 10**400, "5", None, True, [1], float("nan")], [1000, -1, Decimal("999.5")]),
        ({"a": {"above": 0.1, "below": 5}}, [1], [Decimal("0.1"), 5]),
        ({"a": "/etc/*"}, ["/etc/x", "/srv/../etc/x", 7, ["/srv"]], ["/srv/x"]),
        ({"a.b": "x"}, [{"b": "x"}, "text", [{"b": "y"}]], [{"b": "y"}, {}]),
        ({"a.1.b.c": "x"}, [[0, {"b.c": "x"}]], [[{"b.c": "x"}], [0, {"b": {"c": "y"}}]]),
        ({"a.b": "x", "a.c": "y"}, [{"b": "x", "c": "y"}], [{"b": "x", "c": "z"}]),
    ],
)
def test_arguments_match_by_value_and_a_wrong_type_matches(tests, matching, others):
    assert {verdict({"arguments": tests}, {"a": value}) for value in matching} == {"hold"}
    assert {verdict({"arguments": tests}, {"a": value}) for value in others} == {"allow"}


def test_a_rule_can_be_for_some_agents():
    found = [verdict({"agent": "bill*"}, {}, agent=name) for name in ("billing", "agent:billing", "search", None)]
    assert found == ["hold", "hold", "allow", "allow"]


def test_what_a_client_cannot_read_makes_it_stricter():
    assert verdict({"action": "wire", "weekday": "sunday"}, {}) == "hold"
    assert verdict({"action": "other", "weekday": "sunday"}, {}) == "allow"
    assert verdict({"action": ["other", "wire"]}, {}) == "hold"
    assert verdict({"arguments": {"a": {"among": [1]}, "b": "x"}}, {"a": 2, "b": "x"}) == "hold"
    assert verdict({"action": "wire"}, {}, effect="throttle") == "deny"


@pytest.mark.parametrize(
    ("match", "terms", "field"),
    [
        *(
            ({"action": glob}, {}, "match.action")
            for glob in ("Bash|Write", "Bash, Write", "Bash(git *)", "mcp__db", ".*wire.*", "{a,b}", "[z-a]")
        ),
        ({"agent": "billing "}, {}, "match.agent"),
        ({"input": "^git"}, {}, "match.input"),
        *(
            ({"arguments": {"a": test}}, {}, "match.arguments.a")
            for test in ({}, {"above": 5, "below": 5}, {"over": 1}, {"above": "1e4"}, 5, True, ">1000")
        ),
        ({"arguments": {"a[0]": "x"}}, {}, "match.arguments.a[0]"),
        ({}, {"approvers": []}, "approvers"),
        ({}, {"approvers": ["dana", "Dana"], "risk_tier": "critical"}, "approvers"),
        ({}, {"approvers": ["group:"]}, "approvers[0]"),
        ({}, {"effect": "deny", "approvers": ["dana"]}, "approvers"),
        ({}, {"effect": "block"}, "effect"),
    ],
)
def test_a_rule_that_could_never_work_is_refused(match, terms, field):
    with pytest.raises(InvalidError) as refused:
        check_spec({"match": match, **terms})
    assert refused.value.field == f"spec.{field}"


async def test_the_rulebook_is_sent_again_only_when_it_has_changed(owner, agent):
    first = await agent.ok("GET", RULEBOOK)
    assert (first["rules"], first["agent"], first["stop"]) == ([], "deployer", None)
    assert (await agent.ok("GET", RULEBOOK, known=first["version"]))["rules"] is None
    id = await add_policy(owner, LARGE, approvers=["dana"])
    changed = await agent.ok("GET", RULEBOOK, known=first["version"])
    assert [rule["id"] for rule in changed["rules"]] == [id]
    assert "dana" not in json.dumps(changed)


async def test_what_is_denied_can_be_neither_asked_for_nor_approved_nor_used(server, owner, agent, dana):
    granted, pending = await ask(agent), await ask(agent)
    await approvals.decide(dana, granted)
    await add_policy(owner, {"action": "deploy", "agent": "deploy*"}, effect="deny")
    denied = (403, "policy_denied")
    assert refusal(await agent.post(APPROVALS, json=DEPLOY)) == denied
    assert refusal(await approvals.decide(dana, pending)) == denied
    assert refusal(await agent.post(f"{APPROVALS}/{granted['id']}/consume", json=DEPLOY)) == denied
    assert (await approvals.decide(dana, pending, "reject")).json()["status"] == "rejected"
    assert (await ask(await server.caller("agent", agent="other")))["status"] == "pending"


async def test_a_caller_that_cannot_judge_arguments_is_told_to_ask_and_is_then_refused(owner, agent):
    id = await add_policy(owner, LARGE, effect="deny")
    await add_policy(owner, {"agent": "other"})
    told = await agent.ok("GET", "/v1/m/governance/approval-rules")
    assert told["items"] == [{"id": id, "match": {"action": "wire", "subject_kind": "*", "input": None}}]
    summed_up = {"preview": {"amount": 5}, "input_digest": "ab" * 32}
    for said in {}, {"preview": "amount: 5"}, {"preview": {"amount": 5000}}, summed_up, {"matched_policies": [id]}:
        assert refusal(await agent.post(APPROVALS, json=WIRE | said)) == (403, "policy_denied")
    await ask(agent, **WIRE, preview={"amount": 5})
    await ask(agent, **WIRE, rules_version=(await agent.ok("GET", RULEBOOK))["version"])


async def test_each_policy_needs_its_own_approvers(server, owner, agent, dana, eli):
    await add_policy(owner, {"action": "deploy"}, approvers=["group:Finance"])
    await add_policy(owner, {"action": "dep*"}, approvers=["D*"])
    request = await ask(agent)
    for outsider in eli, await server.caller("approver", user="group:finance"):
        assert refusal(await approvals.decide(outsider, request, "reject")) == (403, "not_an_approver")
    assert (await approvals.decide(dana, request)).json()["status"] == "pending"
    fay = await server.caller("approver", user="fay", groups=["finance"])
    assert (await approvals.decide(fay, request)).json()["status"] == "approved"


async def test_approvers_bind_a_waiting_request_when_added_and_still_when_removed(owner, agent, dana, eli):
    early = await ask(agent, required_approvals=2)
    await approvals.decide(eli, early)
    id = await add_policy(owner, {"action": "deploy"}, approvers=["dana"])
    assert (await approvals.decide(dana, early)).json()["approve_count"] == 1
    late = await ask(agent)
    await owner.delete(f"/v1/m/governance/policies/{id}")
    assert refusal(await approvals.decide(eli, late)) == (403, "not_an_approver")


async def test_an_independent_request_is_not_decided_by_the_agents_own_user(server, owner, agent, dana):
    await add_policy(owner, {"action": "deploy"}, independent=True, risk_tier="low")
    request = await ask(agent)
    assert refusal(await approvals.decide(await server.caller("approver", user="Ana"), request)) == (403, "own_request")
    assert (await approvals.decide(dana, request)).json()["status"] == "approved"


@pytest.mark.parametrize("role", ["admin", "owner"])
async def test_a_token_cannot_join_a_group_through_a_child(server, role):
    maker = await server.caller(role, user="ana", groups=["ops"])
    child = {"name": "child", "role": "approver", "user": "ana"}
    assert (await maker.post("/v1/tokens", json=child | {"groups": ["finance"]})).status_code == 403
    assert (await maker.ok("POST", "/v1/tokens", child | {"groups": ["ops"]}))["groups"] == ["ops"]
