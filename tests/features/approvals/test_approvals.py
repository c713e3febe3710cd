"""An approval is decided by the right people, ends once, and is used once."""

import asyncio
import json
from base64 import b64encode
from hashlib import sha256

import pytest

from factbus.features.approvals.api.approvals import LIFECYCLE
from tests.support.approvals import APPROVALS, DEPLOY, add_policy, ask, check_against_catalog, decide, read, refusal
from tests.support.facts import eventually
from tests.support.manual import manual_page

DIGEST = "sha256:" + "ab" * 32
KEY = "sk-ant-api03-" + "x" * 40


async def consume(caller, approval, **changes):
    return await caller.post(f"{APPROVALS}/{approval['id']}/consume", json=DEPLOY | changes)


async def recorded(owner):
    return [event["Type"] for event in await owner.events() if event["Type"] != "ledger.checkpointed"]


async def test_the_whole_story_is_on_the_record_and_none_of_its_words_are(owner, agent, dana, clock, shared):
    await add_policy(owner, {"action": "deploy"}, escalate_in_seconds=60, expires_in_seconds=600)
    approval = await ask(agent, subject_ref="CANARY", reason="CANARY", preview="CANARY", execution_id="run-1")
    await ask(agent)
    clock.advance(seconds=100)
    assert (await read(dana, approval))["escalated_at"]
    assert (await decide(dana, approval, note="CANARY")).json()["status"] == "approved"
    assert (await consume(agent, approval, subject_ref="CANARY")).json()["consumed_at"]
    clock.advance(seconds=600)
    await eventually(lambda: owner.ok("GET", APPROVALS, status="expired"))

    events = await owner.events(source="factbus.governance")
    assert [event["Type"].rpartition(".")[2] for event in events] == [
        "changed", "requested", "requested", "reported", "reported", "recorded", "resolved", "resolved",
    ]  # fmt: skip
    assert len(check_against_catalog(events, shared)) == 4
    everything = json.dumps(await owner.events())
    assert "CANARY" not in everything
    assert "dana" not in everything
    vote = events[5]["Context"]
    assert (vote["execution_id"], vote["actor"]["id"][:4]) == ("run-1", "tok_")


@pytest.mark.parametrize("state", ["pending", "approved", "consumed", "rejected", "canceled", "expired"])
@pytest.mark.one_database
async def test_a_command_that_the_table_lacks_is_refused_and_changes_nothing(owner, agent, dana, eli, clock, state):
    def commands(approval, person):
        return {
            "approve": lambda: decide(person, approval),
            "reject": lambda: decide(person, approval, "reject"),
            "cancel": lambda: agent.post(f"{APPROVALS}/{approval['id']}/cancel"),
            "consume": lambda: consume(agent, approval),
        }

    ways = {"approved": ["approve"], "consumed": ["approve", "consume"], "rejected": ["reject"], "canceled": ["cancel"]}
    for command in commands(None, None):
        approval = await ask(agent, expires_in_seconds=60)
        for earlier in ways.get(state, []):
            await commands(approval, dana)[earlier]()
        if state == "expired":
            clock.advance(seconds=61)
        before = await read(owner, approval), len(await recorded(owner))
        answer = await commands(approval, eli)[command]()
        if LIFECYCLE.allows(state, command):
            assert answer.status_code == 200
            assert LIFECYCLE.moves[command].event in (await recorded(owner))[before[1] :]
        else:
            assert refusal(answer) == (409, "illegal_transition")
            assert f"is {state}" in answer.text
            assert (await read(owner, approval), len(await recorded(owner))) == before


async def test_a_critical_action_needs_two_other_people(server, owner, agent, dana, eli):
    await add_policy(owner, {"action": "dep*"}, risk_tier="critical", required_approvals=1)
    approval = await ask(agent, required_approvals=1, risk_tier="low")
    assert (approval["risk_tier"], approval["required_approvals"]) == ("critical", 2)
    assert refusal(await decide(await server.caller("approver", user="ana"), approval)) == (403, "own_request")
    assert (await decide(dana, approval)).json()["status"] == "pending"
    assert refusal(await decide(await server.caller("admin", user="Dana"), approval)) == (409, "already_voted")
    decided = (await decide(eli, approval)).json()
    assert (decided["status"], [vote["user"] for vote in decided["decisions"]]) == ("approved", ["dana", "eli"])


@pytest.mark.one_database
async def test_only_a_person_decides_and_for_their_agent_but_not_for_themselves(server, agent):
    approval = await ask(agent)
    for role, names in ("admin", {}), ("admin", {"user": "fay", "agent": "bot"}):
        assert refusal(await decide(await server.caller(role, **names), approval)) == (403, "not_a_person")
    assert refusal(await decide(await server.caller("editor", user="fay"), approval)) == (403, "forbidden")
    ana = await server.caller("approver", user="ana")
    assert refusal(await decide(ana, await ask(await server.caller("editor", user="ana")))) == (403, "own_request")
    assert (await decide(ana, approval)).json()["status"] == "approved"


@pytest.mark.one_database
async def test_one_rejection_outweighs_the_approvals_before_it(agent, dana, eli):
    approval = await ask(agent, required_approvals=2)
    await decide(dana, approval)
    ended = (await decide(eli, approval, "reject")).json()
    assert (ended["status"], ended["approve_count"], ended["reject_count"]) == ("rejected", 1, 1)


@pytest.mark.one_database
async def test_the_strictest_of_each_term_wins_and_a_caller_can_only_tighten(owner, agent):
    await add_policy(owner, {"action": "*"}, risk_tier="low", required_approvals=3, expires_in_seconds=60)
    strictest = await add_policy(owner, {"subject_kind": "serv*"}, risk_tier="medium", expires_in_seconds=3600)
    by_input = await add_policy(owner, {"input": "git push*--force*"}, risk_tier="critical")
    lax = await ask(agent, required_approvals=1, expires_in_seconds=9999)
    assert (lax["risk_tier"], lax["required_approvals"], lax["policy_ref"]) == ("medium", 3, strictest)
    assert lax["expires_at"] < (await ask(agent, escalate_in_seconds=61))["escalate_at"]
    assert (await ask(agent, required_approvals=5))["required_approvals"] == 5
    for told in {"matched_policies": [by_input]}, {"preview": '{"command": "git push --force"}'}:
        assert (await ask(agent, **told))["policy_ref"] == by_input


@pytest.mark.one_database
async def test_a_policy_tightened_meanwhile_applies_and_one_deleted_still_does(server, owner, agent, dana, eli):
    approval = await ask(agent, required_approvals=2)
    await decide(await server.caller("approver", user="ana"), approval)
    policy = await add_policy(owner, {"action": "deploy"}, risk_tier="critical")
    waiting = (await decide(dana, approval)).json()
    assert (waiting["status"], waiting["approve_count"], waiting["policy_ref"]) == ("pending", 1, policy)
    await owner.ok("DELETE", f"/v1/m/governance/policies/{policy}")
    ended = (await decide(eli, approval)).json()
    assert (ended["status"], ended["risk_tier"]) == ("approved", "critical")


async def test_of_many_at_once_one_decides_and_one_uses_it(server, owner, agent):
    approval = await ask(agent, input_digest=DIGEST)
    people = [await server.caller("approver", user=f"person-{number}") for number in range(6)]
    votes = await asyncio.gather(*(decide(person, approval) for person in people))
    assert sorted(vote.status_code for vote in votes) == [200] + [409] * 5
    for wrong in {}, {"input_digest": DIGEST, "action": "drop"}, {"input_digest": DIGEST, "subject_ref": "other"}:
        assert refusal(await consume(agent, approval, **wrong)) == (409, "approval_mismatch")
    uses = await asyncio.gather(*(consume(agent, approval, input_digest=DIGEST) for _ in range(10)))
    assert sorted(use.status_code for use in uses) == [200] + [409] * 9
    assert len(await owner.events("approval.resolved")) == 1


async def test_a_preview_is_scrubbed_bounded_for_deciders_and_gone_at_the_end(server, agent, dana):
    approval = await ask(agent, preview=f"curl -H 'x-api-key: {KEY}' \0" + "y" * 100_000)
    preview = (await read(dana, approval))["preview"]
    assert preview.startswith("curl -H 'x-api-key: [redacted:")
    assert (len(preview), "[… shortened …]" in preview) == (8000, True)
    assert len(preview) < 8100
    assert (await read(await server.caller("auditor"), approval))["preview"] is None
    await decide(dana, approval)
    assert (await read(dana, approval))["preview"] is None


@pytest.mark.one_database
async def test_agents_and_tenants_see_only_their_own(server, owner, agent):
    approval, other = await ask(agent), await server.caller("agent", agent="other")
    for stranger in other, await server.tenant("acme"):
        assert (await stranger.ok("GET", APPROVALS))["items"] == []
        assert (await stranger.get(f"{APPROVALS}/{approval['id']}")).status_code == 404
        assert (await stranger.post(f"{APPROVALS}/{approval['id']}/cancel")).status_code == 404
    assert (await (await server.caller("producer")).get(APPROVALS)).status_code == 403
    assert (await (await server.caller("editor")).post(f"{APPROVALS}/{approval['id']}/cancel")).status_code == 403
    assert (await owner.ok("POST", f"{APPROVALS}/{approval['id']}/cancel"))["status"] == "canceled"


async def test_a_long_poll_ends_with_the_decision_or_the_deadline(agent, dana, clock):
    decided, lapsing = await ask(agent), await ask(agent, expires_in_seconds=300)
    assert (await read(agent, decided, wait=0.05))["status"] == "pending"
    polls = asyncio.gather(read(agent, decided, wait=50), read(agent, lapsing, wait=50))
    await decide(dana, decided)
    clock.advance(seconds=301)
    assert [approval["status"] for approval in await asyncio.wait_for(polls, 20)] == ["approved", "expired"]


async def test_deadlines_that_pass_while_the_server_is_down_are_announced_once(server, agent, clock):
    approval = await ask(agent, escalate_in_seconds=60, expires_in_seconds=120)
    await ask(agent, escalate_in_seconds=130, expires_in_seconds=120)
    await server.stop()
    clock.advance(seconds=500)
    await server.restart()
    await eventually(lambda: server.owner.events("approval.resolved"))
    await server.restart()
    assert (await read(server.owner, approval))["decided_at"] == approval["expires_at"]
    assert [len(await server.owner.events(type)) for type in ("finding.reported", "approval.resolved")] == [1, 2]


@pytest.mark.one_database
async def test_a_repeat_gets_the_first_answer_and_a_stale_version_is_refused(agent, dana):
    keyed = {"Idempotency-Key": "k"}
    first, again = [await agent.post(APPROVALS, json=DEPLOY, headers=keyed) for _ in range(2)]
    assert (first.status_code, first.json()) == (201, again.json())
    assert (await agent.post(APPROVALS, json=DEPLOY | {"action": "drop"}, headers=keyed)).status_code == 409
    cancel = f"{APPROVALS}/{first.json()['id']}/cancel"
    assert (await agent.post(cancel, headers={"If-Match": '"7"'})).status_code == 412
    assert (await agent.post(cancel, headers={"If-Match": first.headers["ETag"]})).status_code == 200


@pytest.mark.one_database
async def test_a_digest_is_taken_in_any_form_and_logged_in_one(owner, agent, dana):
    digest = sha256(b"input").digest()
    logged = f"sha256:{digest.hex()}"
    forms = digest.hex(), f"SHA-256:{digest.hex().upper()}", f"sha256-{b64encode(digest).decode()}"
    for given, repeated in [*((form, logged) for form in forms), ("build 7", "build 7")]:
        approval = await ask(agent, input_digest=given)
        await decide(dana, approval)
        consume = f"{APPROVALS}/{approval['id']}/consume"
        for other in None, "build 8", "0" * 64:
            assert refusal(await agent.post(consume, json=DEPLOY | {"input_digest": other}))[1] == "approval_mismatch"
        assert (await agent.ok("POST", consume, DEPLOY | {"input_digest": repeated}))["input_digest"] == given
    votes = await owner.events("approval.recorded")
    assert [vote["Payload"].get("input_digest") for vote in votes] == [logged, logged, logged, None]


@pytest.mark.one_database
async def test_a_preview_may_be_the_input_itself(owner, agent, dana):
    await add_policy(owner, {"input": "rm *"}, risk_tier="critical")
    approval = await read(dana, await ask(agent, preview={"command": "rm -r build"}))
    assert (approval["risk_tier"], approval["preview"]) == ("critical", "command: rm -r build")


@pytest.mark.one_database
async def test_bad_input_names_its_field(owner, agent):
    for field, value in ("action", ""), ("required_approvals", 0), ("expires_in_seconds", 10**20), ("expires_in", 5):
        answer = await agent.post(APPROVALS, json=DEPLOY | {field: value})
        assert (answer.status_code, answer.json()["error"]["field"]) == (400, field)
    for spec, field in (
        ({"match": {}, "risk_tier": "extreme"}, "spec.risk_tier"),
        ({"match": {"tool": "Bash"}}, "spec.match.tool"),
        ({}, "spec.match"),
    ):
        answer = await owner.post("/v1/m/governance/policies", json={"name": "p", "kind": "approval", "spec": spec})
        assert (answer.status_code, answer.json()["error"]["field"]) == (400, field)


async def test_an_erased_person_leaves_no_name_and_gains_no_vote(server, owner, agent, dana):
    approval = await ask(agent, required_approvals=2, reason="dana asked for it", preview="to: dana")
    await decide(dana, approval, note="fine by dana")
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": "dana"})
    kept = await read(owner, approval)
    assert "dana" not in json.dumps(kept)
    assert kept["approve_count"] == 1
    assert refusal(await decide(await server.caller("approver", user="dana"), approval)) == (409, "already_voted")


def test_the_docs_print_the_lifecycle():
    assert LIFECYCLE.markdown() in manual_page("approvals")
