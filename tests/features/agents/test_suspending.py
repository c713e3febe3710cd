"""A suspended agent can still report, and gets nothing else."""

import pytest
from playwright.async_api import expect

from tests.support.approvals import APPROVALS, DEPLOY, ask, decide, refusal
from tests.support.console import follow_link, press
from tests.support.facts import an_event
from tests.support.work import ITEMS, ROOT, Worker

AGENTS = "/v1/m/governance/agents"
RULEBOOK = "/v1/m/governance/rulebook"
SUSPENDED = 403, "agent_suspended"


async def stop_of(caller):
    return ((await caller.ok("GET", RULEBOOK))["stop"] or {}).get("code")


async def test_a_suspension_covers_every_token_of_the_agent_and_those_that_they_made(server, owner):
    billing, other = await server.caller("admin", agent="billing"), await server.caller("agent", agent="other")
    child = server.using((await billing.ok("POST", "/v1/tokens", {"name": "helper", "role": "admin"}))["token"])
    await owner.ok("POST", f"{AGENTS}/agent:billing/suspend", {"reason": "It loops"})
    renamed = await child.ok("POST", "/v1/tokens", {"name": "new", "role": "agent", "agent": "innocent"})
    family = billing, child, server.using(renamed["token"]), await server.caller("agent", name="billing")

    for caller in family:
        assert await stop_of(caller) == "agent_suspended"
        assert refusal(await caller.post(APPROVALS, json=DEPLOY)) == SUSPENDED
        await caller.publish(an_event())
    assert await stop_of(other) is None
    for caller in (billing, child):
        assert refusal(await caller.post(f"{AGENTS}/billing/resume")) == SUSPENDED

    await owner.ok("POST", f"{AGENTS}/billing/suspend")
    assert not (await owner.ok("POST", f"{AGENTS}/billing/resume"))["suspended"]
    assert [await stop_of(caller) for caller in family] == [None] * 4
    acts = [each["Payload"] for each in await owner.events("admin.recorded")]
    assert [
        (act["action"], act["subject_id"], act.get("details")) for act in acts if act["subject_kind"] == "agent"
    ] == [
        ("agent.suspended", "billing", {"reason": "It loops"}),
        ("agent.resumed", "billing", None),
    ]


@pytest.mark.one_database
async def test_what_was_granted_before_cannot_be_used_or_renewed(server, owner):
    caller, boss = await server.caller("agent", agent="ada"), Worker(owner)
    ada, approval = Worker(caller), await ask(caller)
    await decide(await server.caller("approver", user="dana"), approval)
    held, waiting, offered = await boss.ready(), await boss.ready(), await boss.ready()
    fence = (await ada.lease(held))["fence"]
    handoff = await boss.post("/handoffs", work_item_id=offered, target="agent:ada")

    await owner.ok("POST", f"{AGENTS}/*/suspend")

    for path, body in {
        f"{APPROVALS}/{approval['id']}/consume": DEPLOY,
        f"{ITEMS}/{held}/lease/renew": {"holder_sid": "s1", "fence": fence},
        f"{ITEMS}/{waiting}/lease/acquire": {"holder_sid": "s1"},
        f"{ITEMS}/claim": {"holder_sid": "s1"},
        f"{ROOT}/handoffs/{handoff['id']}/accept": None,
    }.items():
        assert refusal(await caller.post(path, json=body)) == SUSPENDED, path
    await ada.lease(held, "release", fence=fence)
    await boss.lease(held)


@pytest.mark.one_database("postgres")
async def test_another_server_knows_at_once_and_another_tenant_is_left_alone(server, start_server, owner):
    ada = (await start_server()).using((await server.caller("agent", agent="ada")).token)
    neighbour = await server.tenant("neighbour")
    assert await stop_of(ada) is None
    await owner.ok("POST", f"{AGENTS}/*/suspend")
    assert (await stop_of(ada), await stop_of(neighbour)) == ("agent_suspended", None)


@pytest.mark.one_database
async def test_all_agents_and_one_agent_are_lifted_separately(server, owner, cli):
    ada, bob = await server.caller("agent", agent="ada"), await server.caller("agent", agent="team/bob")
    for name in ("*", "ada", "team/bob"):
        assert (await cli("agents", "suspend", name, "--json")).json["known"]
    assert "stays suspended" in (await cli("agents", "resume", "team/bob")).out
    await cli("agents", "resume", "*")
    assert (await stop_of(ada), await stop_of(bob)) == ("agent_suspended", None)
    assert "No token names adda" in (await cli("agents", "suspend", "adda")).err
    listed = (await cli("agents", "list", "--json")).json
    assert [(it["name"], it["state"]) for it in listed] == [
        ("ada", "suspended"),
        ("adda", "suspended"),
        ("team/bob", "running"),
    ]


@pytest.mark.one_database
@pytest.mark.parametrize("name", ["ada-*", "%20", "a%00b", "x" * 201])
async def test_a_name_that_no_agent_can_have_is_refused(owner, name):
    assert (await owner.post(f"{AGENTS}/{name}/suspend")).json()["error"]["field"] == "name"


async def test_the_list_says_who_is_gated_what_they_spent_and_what_they_ran(server, owner, clock):
    gated, watched = await server.caller("agent", agent="ada"), await server.caller("producer", agent="bob")
    await stop_of(gated)
    await watched.publish(
        an_event(AgentRef="bob", CostMicroUSD=700, OccurredAt=clock.now().isoformat()),
        {"Type": "request.accepted", "Source": "app", "Payload": {}, "Context": {"execution_id": "run-1"}},
    )
    await server.restart()
    viewer = await server.caller("viewer")
    first = await viewer.ok("GET", AGENTS, limit=1)
    [ada], [bob] = first["items"], (await viewer.ok("GET", AGENTS, cursor=first["cursor"]))["items"]
    assert (ada["gated"], ada["spend_micro_usd"], ada["recent_runs"]) == (True, 0, [])
    assert (bob["gated"], bob["spend_micro_usd"], bob["recent_runs"][0]["id"]) == (False, 700, "run-1")
    assert None not in (ada["last_seen_at"], bob["last_seen_at"])
    assert (await viewer.post(f"{AGENTS}/ada/suspend")).status_code == 403


@pytest.mark.one_database
async def test_an_admin_suspends_and_resumes_in_the_console(server, owner, page, clock):
    ada = await server.caller("agent", agent="ada")
    bob = await server.caller("producer", agent="<b>bob</b>")
    await bob.publish(
        an_event(AgentRef="<b>bob</b>", CostMicroUSD=10_200_000, OccurredAt=clock.now().isoformat()),
        {"Type": "request.accepted", "Source": "app", "Payload": {}, "Context": {"execution_id": "run-1"}},
    )
    await stop_of(ada)
    page.on("dialog", lambda dialog: dialog.accept())
    await follow_link(page, owner)
    await press(page, "Agents", "link")
    await expect(page.get_by_role("row", name="<b>bob</b>")).to_contain_text("only observed")
    await expect(page.get_by_role("row", name="<b>bob</b>")).to_contain_text("$10.20")

    await page.get_by_label("Agent", exact=True).fill("ada")
    await page.get_by_label("Reason").fill("It loops")
    await press(page, "Suspend this agent")
    await expect(page.get_by_role("row", name="ada")).to_contain_text("It loops")
    assert await stop_of(ada) == "agent_suspended"
    await press(page, "Suspend all")
    await expect(page.get_by_text("Every agent is suspended.")).to_be_visible()
    await press(page, "Resume all")
    await expect(page.get_by_role("row", name="<b>bob</b>")).to_contain_text("running")
    await press(page, "Resume")
    await expect(page.get_by_role("row", name="ada")).to_contain_text("running")
    assert await stop_of(ada) is None
