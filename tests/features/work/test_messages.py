"""A message reaches one recipient, who alone can acknowledge it, and its deadlines each act once."""

import asyncio
from hashlib import sha256

import pytest

from tests.support.work import Worker, announced, facts, person, refusal, refused, types

ILLEGAL = 409, "illegal_transition"
UNMET = {"state": "unmet_terminal", "required": 1, "acknowledged": 0, "viable": 0, "unmet": 1, "quorum": 1}


async def test_notice_waits_in_an_inbox_until_it_is_acknowledged(server, ada, bob):
    waiting = asyncio.create_task(bob.list("/inbox", wait=30))
    id = await ada.send("agent:bob", "The batch is in", ack_within_seconds=60)
    [message] = await waiting
    assert (message["id"], message["content"], message["sender"]["ref"]) == (id, "The batch is in", "ada")
    assert await ada.list("/inbox") == []
    assert await refused(ada.post(f"/messages/{id}/ack")) == (403, "not_recipient")

    sender_waits = asyncio.create_task(ada.get(f"/messages/{id}", wait=30))
    await bob.post(f"/messages/{id}/ack")
    assert (await sender_waits)["fulfillment"]["state"] == "met"
    assert await bob.list("/inbox") == []
    assert await refused(bob.post(f"/messages/{id}/ack")) == ILLEGAL

    available, acknowledged = await facts(server)
    assert available["payload_digest"] == sha256(b"The batch is in").hexdigest()
    assert (available["fulfillment"]["state"], available["required_count"]) == ("pending", 1)
    assert (acknowledged["late"], acknowledged["event_sequence"]) == (False, 2)


async def test_only_sender_recipient_and_admins_read_the_content(server, admin, ada, bob, editor):
    id = await ada.send("user:rita", "For your eyes")
    rita = await person(server, "rita", "viewer")
    ritas_agent = Worker(await server.caller("agent", user="rita", agent="helper"))
    for reader, content in [(ada, "For your eyes"), (rita, "For your eyes"), (admin, "For your eyes"), (editor, None)]:
        assert (await reader.message(id))["content"] == content
        assert [message["content"] for message in await reader.list("/messages")] == [content]
    for outsider in (bob, ritas_agent):
        assert await refused(outsider.message(id)) == (404, "not_found")
        assert await outsider.list("/messages") == await outsider.list("/inbox") == []
    assert await refused(editor.post(f"/messages/{id}/retract")) == (403, "not_sender")


@pytest.mark.one_database
async def test_sessions_messages_go_to_whoever_opened_it(admin, ada, bob):
    await ada.lease(await admin.ready(), holder_sid="night-shift")
    await bob.lease(await admin.ready(), holder_sid="night-shift")
    id = await admin.send({"kind": "session", "ref": "night-shift"})
    assert [message["id"] for message in await ada.list("/inbox")] == [id]
    assert await bob.list("/inbox") == []


@pytest.mark.one_database
async def test_token_revoked_while_it_waits_is_told_nothing(server, admin, bob):
    waiting = asyncio.create_task(refused(bob.get("/inbox", wait=30)))
    await bob.get("/inbox", wait=0.05)
    await server.owner.ok("DELETE", f"/v1/tokens/{bob.caller.token_id}")
    await admin.send("agent:bob")
    assert (await waiting)[0] == 401


async def test_late_ack_is_recorded_once_and_does_not_count(server, clock, ada, bob, slow_timers):
    overdue = await ada.send("agent:bob", ack_within_seconds=60)
    retracted = await ada.send("agent:bob", ack_required=True)
    await ada.post(f"/messages/{retracted}/retract")
    assert await refused(ada.post(f"/messages/{retracted}/retract")) == ILLEGAL
    clock.advance(seconds=60)
    for id, state in [(overdue, "expired"), (retracted, "retracted")]:
        await bob.post(f"/messages/{id}/ack")
        [ack] = await facts(server, "message.acknowledged", message_id=id)
        assert (ack["late"], ack["delivery_state"]) == (True, state)
        assert ack["fulfillment"] == UNMET
        assert await refused(bob.post(f"/messages/{id}/ack")) == ILLEGAL


async def test_overdue_message_escalates_once_per_step_and_then_stops(server, clock, ada, bob, editor):
    first = await ada.send("agent:cleo", ack_within_seconds=60, escalate_to=["agent:bob", "user:erin"])
    for step in (1, 2, 3):
        clock.advance(seconds=61)
        overdue = await announced(server, "message.overdue", step)
    clock.advance(days=1)
    [last] = await editor.list("/inbox")
    one, two = await facts(server, "message.escalated")
    assert len(await facts(server, "message.overdue")) == 3
    assert [(it["step"], it["automation_depth"], it["recipient"]["ref"]) for it in (one, two)] == [
        (1, 1, "bob"),
        (2, 2, "erin"),
    ]
    assert (one["source_message_id"], one["origin_event_id"]) == (first, overdue[0]["id"])
    assert (two["source_message_id"], two["message_id"]) == (one["message_id"], last["id"])
    assert last["content"] == "The batch is in"


async def test_ack_in_time_stops_the_escalation(server, clock, ada, bob):
    id = await ada.send("agent:bob", ack_within_seconds=60, expires_in_seconds=600, escalate_to=["user:erin"])
    await bob.post(f"/messages/{id}/ack")
    clock.advance(seconds=601)
    [expired] = await announced(server, "message.expired")
    assert (expired["delivery_count"], expired["fulfillment"]["state"]) == (0, "met")
    assert types(await facts(server)) == ["message.available", "message.acknowledged", "message.expired"]


async def test_admin_reroutes_a_message_that_has_ended(server, clock, admin, ada, bob):
    item = await admin.draft()
    id = await ada.send("agent:cleo", work_item_id=item, expires_in_seconds=60)
    path = f"/messages/{id}/reroute"
    assert await refused(admin.post(path, recipient="bob")) == ILLEGAL
    clock.advance(seconds=61)
    assert await refused(ada.post(path, recipient="bob")) == (403, "forbidden")
    new = await admin.post(path, recipient="bob")
    assert await bob.list("/inbox") == [new]
    assert (new["content"], new["source_message_id"], new["work_item_id"]) == ("The batch is in", id, item)
    assert await refused(admin.post(path, recipient="bob")) == (409, "already_rerouted")
    _, task, *rest = await facts(server)
    assert (task["command"], task["event_seq"]) == ("workflow.message.work-task", 2)
    assert types(rest) == ["message.expired", "message.rerouted"]


async def test_message_past_a_limit_is_refused(server, ada):
    await ada.send("agent:bob", "é" * 32_768)
    for field, fields in [
        ("content", {"content": "é" * 32_769}),
        ("content", {"content": ""}),
        ("content", {"content": "a\x00b"}),
        ("ack_within_seconds", {"escalate_to": ["user:erin"]}),
        ("escalate_to", {"escalate_to": ["user:erin"] * 6, "ack_within_seconds": 1}),
        ("expires_in_seconds", {"ack_within_seconds": 9, "expires_in_seconds": 1}),
    ]:
        assert (await refusal(ada.send("agent:bob", **fields))).error["field"] == field
    assert len(await facts(server)) == 1
