import asyncio
import json

import pytest
import sqlalchemy as sa

from factbus.access.tables import people
from factbus.ledger.tables import heads
from tests.support.cli import run_cli
from tests.support.facts import an_event, eventually

ADMINS = "cn=admins,ou=groups"
APPROVALS = "/v1/m/governance/approvals"


async def working(*callers):
    """Whether each caller's token is still accepted."""
    return [(await caller.get("/v1/tokens")).status_code != 401 for caller in callers]


async def findings(owner):
    return [event["Payload"]["Kind"] for event in await owner.events("finding.reported")]


async def stored_people(server):
    return await server.services.store.read(lambda tx: tx.rows(sa.select(people)))


async def vote(caller, approval):
    answer = (await caller.post(f"{APPROVALS}/{approval['id']}/decisions", json={"decision": "approve"})).json()
    return answer.get("status") or answer["error"]["code"]


@pytest.mark.one_database
async def test_a_leavers_own_tokens_end_and_what_they_made_as_an_admin_goes_on(
    server, provider, browser, login, connect, recheck, owner, receiver
):
    provider.add("dana", ADMINS)
    provider.add("sam", "eng")
    dana, colleague = await login("dana"), await connect(await login("sam"))
    agent = await connect(dana)
    service = await dana.ok("POST", "/v1/tokens", {"name": "ci", "role": "producer"})
    script = await dana.ok("POST", "/v1/tokens", {"name": "script", "role": "admin", "user": "dana@example.com"})
    wanted = {"name": "sync", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
    await dana.ok("POST", "/v1/m/eventing/subscriptions", wanted)
    by_hand = await server.caller("viewer", user="Dana")
    assert service["expires_at"] is None
    service, script = server.using(service["token"]), server.using(script["token"])

    for _ in range(2):
        await recheck(days=6)
    assert await working(dana, agent, script) == [False, True, True]

    dana, tab = await login("dana"), await browser()
    await tab.sign_in("dana")
    provider.remove("dana")
    await recheck()
    assert await working(dana, agent, script) == [False, False, False]
    assert (await tab.get("/console/events")).url.path == "/console/sign-in"
    assert await working(service, colleague, by_hand) == [True, True, True]
    assert await findings(owner) == ["token_outlives_access"]
    await service.publish(an_event())
    await eventually(lambda: receiver.requests)

    provider.add("dana", ADMINS)
    await login("dana")
    assert await working(agent, script) == [False, False]
    assert "dana" not in json.dumps(await owner.events()).lower()


@pytest.mark.one_database
async def test_tokens_follow_a_change_of_groups_or_of_the_mapping(server, provider, browser, login, connect, recheck):
    provider.add("dana", ADMINS, "finance")
    provider.add("sam", "devs")
    provider.add("kim", "eng")
    dana, sam, kim = await login("dana"), await login("sam"), await login("kim")
    agent = await connect(dana)
    own = {"name": "script", "role": "admin", "user": "dana@example.com"}
    script = server.using((await dana.ok("POST", "/v1/tokens", own))["token"])
    for refused in ({"role": "admin"}, {"role": "agent", "agent": "billing"}, {"role": "agent"}):
        assert (await kim.post("/v1/tokens/own", json={"name": "x", **refused})).is_client_error
    assert (await agent.post("/v1/tokens/own", json={"name": "x", "role": "producer"})).status_code == 403

    provider.add("dana", "eng")
    await recheck()
    assert (await dana.get("/v1/tokens")).status_code == 403
    assert await working(agent, script) == [True, False]

    provider.add("kim", "sales")
    await (await browser()).sign_in("kim")
    assert await working(kim) == [False]

    await server.restart(oidc_role=("eng=viewer",))

    async def is_out():
        return await working(sam, dana) == [False, True]

    await eventually(is_out)
    provider.add("dana", "eng", email_verified=False)
    await recheck()
    assert await working(dana, agent) == [False, False]


@pytest.mark.one_database
async def test_tokens_work_while_the_provider_is_down(server, provider, browser, login, connect, recheck, clock, owner):
    provider.add("dana", "eng")
    dana = await login("dana")
    agent = await connect(dana)
    provider.set(down="/me")  # so a refresh token is spent, and the rest of the exchange fails
    clock.advance(hours=2)
    assert await eventually(lambda: findings(owner)) == ["sso_unconfirmed"]
    provider.set(down="/")
    await server.restart()
    assert await working(dana, agent) == [True, True]
    assert "The provider answered HTTP 503." in (await (await browser()).sign_in("dana")).text
    clock.advance(days=6)
    assert await working(agent) == [True]
    clock.advance(days=2)
    assert await working(agent) == [False]
    provider.set(down=None, rotateKeys=True)
    await recheck()
    assert await working(agent) == [True]


@pytest.mark.one_database
async def test_without_refresh_tokens_access_lasts_twelve_hours_from_each_sign_in(
    provider, browser, login, connect, clock
):
    provider.set(refreshTokens=False)
    provider.add("dana", "eng")
    agent = await connect(await login("dana"))
    clock.advance(hours=11)
    assert await working(agent) == [True]
    clock.advance(hours=1)
    assert "factbus login" in (await agent.get("/v1/events")).json()["error"]["hint"]
    await (await browser()).sign_in("dana")
    assert await working(agent) == [True]


@pytest.mark.one_database("postgres")
async def test_a_person_has_one_vote_under_any_address_or_token(server, provider, login, connect, recheck, owner):
    provider.add("dana", "finance")
    provider.add("sam", "finance")
    provider.add("kim", ADMINS)
    spec = {"match": {"action": "pay"}, "approvers": ["group:finance"], "required_approvals": 2}
    await owner.ok("POST", "/v1/m/governance/policies", {"name": "pay", "kind": "approval", "spec": spec})
    dana, sam, kim = await login("dana"), await login("sam"), await login("kim")
    names = "Dana@Example.com", "dana", "d.ruiz@example.com"
    old, short, new = [await server.caller("approver", user=name, groups=["finance"]) for name in names]
    request = {"action": "pay", "subject_kind": "invoice", "subject_ref": "7"}
    payment = await (await server.caller("agent")).ok("POST", APPROVALS, request)
    own = await (await connect(dana)).ok("POST", APPROVALS, request | {"risk_tier": "critical"})

    assert await vote(kim, payment) == "not_an_approver"
    assert await vote(dana, payment) == "pending"
    assert [await vote(token, payment) for token in (old, short)] == ["already_voted"] * 2
    provider.add("dana", "finance", email="d.ruiz@example.com")
    provider.add("sam", "eng", "devs", ADMINS)
    await recheck()
    assert [await vote(token, payment) for token in (dana, new)] == ["already_voted"] * 2
    assert [await vote(token, own) for token in (dana, old, new)] == ["own_request"] * 3
    assert await vote(sam, payment) == "not_an_approver"
    provider.add("sam", "finance")
    assert await vote(await login("sam"), payment) == "approved"


@pytest.mark.one_database
async def test_the_next_holder_of_an_address_inherits_no_token(provider, login, connect, recheck, owner):
    provider.add("first", ADMINS, email="dana@example.com")
    provider.add("second", "eng", email="dana@example.com")
    first = await login("first")
    agent = await connect(first)
    provider.remove("first")
    second = await login("second")
    assert (await second.get("/v1/tokens")).status_code == 403
    await recheck()
    assert await working(first, agent, second) == [False, False, True]
    assert await findings(owner) == ["address_reused"]


async def test_erasure_forgets_the_account_and_its_refresh_token(server, provider, login, connect, owner):
    provider.add("dana", "eng")
    provider.add("sam", "eng")
    dana, sam = await login("dana"), await login("sam")
    agent = await connect(dana)
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": "Dana@example.com"})
    assert await working(dana, agent, sam) == [False, False, True]
    assert [person.address for person in await stored_people(server)] == ["sam@example.com"]
    assert not any(b"dana" in file.read_bytes() for file in server.data.glob("factbus.db*"))


@pytest.mark.one_database
async def test_a_restore_revives_no_leaver_and_costs_the_others_only_a_sign_in(
    server, provider, login, connect, recheck, tmp_path
):
    provider.add("dana", "eng")
    provider.add("sam", "eng")
    leavers, stayers = await connect(await login("dana")), await connect(await login("sam"))
    backup = await asyncio.to_thread(run_cli, "backup", tmp_path / "backup", "--data", server.data)
    assert backup.code == 0, backup.err
    provider.remove("dana")
    await recheck()  # which also spends the refresh token that the backup holds for the other

    await server.stop()
    options = "--data", server.data, "--replace", "--accept"
    restore = await asyncio.to_thread(run_cli, "restore", tmp_path / "backup", *options)
    assert restore.code == 0, restore.err
    await server.restart()
    assert await working(leavers) == [False]
    await recheck()
    await login("sam")
    assert await working(leavers, stayers) == [False, True]


@pytest.mark.one_database
async def test_a_halted_log_does_not_keep_a_leaver_in(server, provider, login, clock):
    provider.add("dana", "eng")
    dana = await login("dana")
    await server.services.store.write(lambda tx: tx.execute(sa.update(heads).values(halted="It went back.")).close())
    provider.remove("dana")
    clock.advance(minutes=6)

    async def is_out():
        return await working(dana) == [False]

    await eventually(is_out)


@pytest.mark.one_database("postgres")
async def test_one_server_finishes_what_another_began_and_both_refuse_a_leaver(
    server, start_server, provider, browser, connect, recheck
):
    other = await start_server(**provider.settings, public_url=server.url)
    provider.add("dana", "eng")
    tab, nobody = await browser(), other.using(None)
    pending = await nobody.ok("POST", "/v1/logins")
    await tab.answer(await tab.sign_in("dana", pending["url"].replace(server.url, other.url)))
    progress = await nobody.ok("POST", "/v1/logins/collect", {"ticket": pending["ticket"]})
    agent = await connect(other.using(progress["signed_in"]["token"]))
    everywhere = agent, other.using(agent.token)
    await recheck()
    assert await working(*everywhere) == [True, True]
    provider.remove("dana")
    await recheck()
    assert await working(*everywhere) == [False, False]
