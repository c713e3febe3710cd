"""Only the person who was asked can choose, and only until the deadline."""

import asyncio

import pytest

from tests.support.work import Worker, announced, facts, person, refusal, refused

ILLEGAL = 409, "illegal_transition"


def ask(asker, item, **fields):
    usual = {"key": "currency", "question": "Which currency?", "options": ["In euros", "In dollars"]}
    return asker.post("/decision-requests", work_item_id=item, **{"decider": "user:erin", **usual, **fields})


def respond(who, request, transition, **fields):
    return who.post(f"/decision-requests/{request['id']}/responses", transition=transition, **fields)


async def test_persons_choice_becomes_the_items_decision(server, clock, admin, ada, bob, editor):
    item = await admin.ready()
    request = await ask(ada, item)
    assert await refused(ask(ada, item)) == (409, "request_open")
    assert [message["decision_request_id"] for message in await editor.list("/inbox")] == [request["id"]]
    assert await bob.list("/decision-requests") == []
    erins_agent = Worker(await server.caller("editor", user="erin", agent="helper"))
    for other in (ada, admin, erins_agent):
        assert await refused(respond(other, request, "resolve", choice="In euros")) == (403, "not_recipient")

    waiting = asyncio.create_task(ada.get(f"/decision-requests/{request['id']}", wait=30))
    await respond(editor, request, "block", note="I need the contract")
    await respond(editor, request, "accept")
    assert await refused(respond(editor, request, "accept")) == ILLEGAL
    assert (await refusal(respond(editor, request, "resolve", choice="In yen"))).error["field"] == "choice"
    await respond(editor, request, "resolve", choice="In euros")
    outcome = await waiting
    assert (outcome["state"], outcome["choice"]) == ("resolved", "In euros")
    assert [it["state"] for it in await facts(server, "decision.request.responded")] == ["blocked", "accepted"]
    assert [it["result_id"] for it in await facts(server, "decision.recorded")] == [outcome["decision_id"]]

    await respond(editor, await ask(ada, item), "resolve", choice="In dollars")
    decisions = await editor.list(f"/work-items/{item}/decisions")
    assert [it["statement"] for it in decisions if it["effective"]] == ["In dollars"]
    clock.advance(days=2)
    assert await editor.list("/inbox") == await facts(server, "message.expired") == []


async def test_request_ends_by_refusal_cancellation_retraction_or_deadline(server, clock, admin, ada, editor):
    item = await admin.ready()
    await respond(editor, await ask(ada, item), "reject")
    canceled = await ask(ada, item)
    assert await refused(respond(editor, canceled, "cancel")) == (403, "not_sender")
    await respond(ada, canceled, "cancel")
    await ada.post(f"/messages/{(await ask(ada, item))['message_id']}/retract")
    expired = await ask(ada, item, expires_in_seconds=60)
    await respond(editor, expired, "accept")
    clock.advance(seconds=61)
    await announced(server, "decision.request.expired")

    assert await refused(respond(editor, expired, "resolve", choice="In euros")) == ILLEGAL
    states = [it["state"] for it in await facts(server, "decision.request.*")]
    assert states == ["rejected", "canceled", "canceled", "accepted", "expired"]
    assert await editor.list("/inbox") == await facts(server, "decision.recorded") == []


@pytest.mark.one_database
async def test_request_is_over_the_instant_its_deadline_passes(clock, admin, ada, editor, slow_timers):
    item = await admin.ready()
    request = await ask(ada, item, expires_in_seconds=60)
    clock.advance(seconds=60)
    assert await refused(respond(editor, request, "resolve", choice="In euros")) == ILLEGAL
    assert (await ask(ada, item))["state"] == "pending"


@pytest.mark.one_database
async def test_asking_is_no_way_round_needing_an_editor(server, admin, ada):
    item = await admin.ready()
    assert (await refusal(ask(ada, item, decider="agent:ada"))).error["field"] == "decider"
    request = await ask(ada, item, decider="user:pat")
    pat = await person(server, "pat", "agent")
    assert await refused(respond(pat, request, "resolve", choice="In euros")) == (403, "forbidden")
