"""Giving work to A2A agents and MCP tools that answer."""

import asyncio
import json
from hashlib import sha256

import pytest

from factbus.errors import ConflictError
from factbus.features.peers import bindings
from factbus.features.peers.api import NewBinding
from factbus.features.peers.caller import PeerCaller
from tests.support.bindings import reaches, reply, run, settled, standing, start, steer, story
from tests.support.peers import Agent, Tools
from tests.support.work import Worker, facts, person, refusal, refused

one_database = pytest.mark.one_database


async def test_an_agents_success_puts_the_item_in_review_and_its_reply_in_an_inbox(server, translator, ada, bob):
    reserved = await start(ada, "translator", "Slow morning", arguments={"to": "fr"})
    assert await standing(ada, reserved) == ("reserved", "UNKNOWN", "reserved_before_transmit", "active")
    await reaches(ada, reserved, "working")
    assert await refused(bob.lease(reserved["work_item_id"])) == (409, "lease_held")

    translator.finish.set()
    done = await settled(ada, reserved)

    assert await standing(ada, done) == ("succeeded", "CLEAN", "completed", "review")
    assert await reply(ada, done) == 'SLOW MORNING\n{"to": "fr"}'
    assert await refused(bob.message(done["message_id"])) == (404, "not_found")
    assert translator.jobs == ["Slow morning"]
    events = await facts(server, work_item_id=done["work_item_id"])
    assert [event["event_seq"] for event in events] == list(range(1, len(events) + 1))
    assert [event["type"] for event in events[2:]] == [
        "lease.acquired",
        "binding.reserved",
        "binding.observed",
        "protocol.reply.available",
        "lease.ended",
        "binding.observed",
    ]
    assert events[-1]["terminal"]
    assert events[-1]["external_id_hash"] == sha256(done["external_id"].encode()).hexdigest()
    assert done["external_id"] not in json.dumps(await server.owner.events())


async def test_a_tool_is_called_with_the_items_text_and_the_arguments(server, tools, ada):
    done = await run(ada, "shout", "Hey ", arguments={"times": 2})
    assert await reply(ada, done) == "HEY HEY "
    assert await story(server, done) == [("reserved", "UNKNOWN", "active"), ("observed", "CLEAN", "review")]


@one_database
@pytest.mark.parametrize("dialect", [{"binding": "HTTP+JSON"}, {"version": "0.3"}])
async def test_an_agent_may_speak_rest_or_the_earlier_version(admin, dialect):
    async with Agent(**dialect).serving() as peer:
        await admin.post("/binding-specs", name="t", protocol="a2a", url=f"{peer.url}/.well-known/agent-card.json")
        assert await reply(admin, await run(admin, "t")) == "GOOD MORNING"


@one_database
async def test_an_mcp_server_may_speak_an_earlier_version(admin):
    async with Tools(legacy=True).serving() as peer:
        await admin.post("/binding-specs", name="t", protocol="mcp", url=peer.url, tool="shout")
        assert await reply(admin, await run(admin, "t", arguments={"text": "hey"})) == "HEY"
        assert "mcp-session-id" in peer.headers[-1]


@one_database
async def test_each_way_that_a_peer_says_no_blocks_the_item(translator, tools, admin):
    for name in ("missing", "confirm"):
        await admin.post("/binding-specs", name=name, protocol="mcp", url=tools.url, tool=name)
    for spec, title, code in [
        ("translator", "Fail it", "failed"),
        ("translator", "Reject it", "rejected"),
        ("translator", "Quit it", "canceled_by_peer"),
        ("shout", "Fail it", "failed"),
        ("missing", "Any", "tool_not_found"),
        ("confirm", "Any", "input_required"),
    ]:
        assert await standing(admin, await run(admin, spec, title)) == ("failed", "BROKEN", code, "blocked")
    assert tools.jobs == ["Fail it", "confirm"]


async def test_a_bare_message_is_a_result_and_a_long_reply_is_cut(translator, ada):
    assert await reply(ada, await run(ada, "translator", "Chat to me")) == "Just so"
    long = await reply(ada, await run(ada, "translator", "Ramble on"))
    assert long.startswith("é\ufffd")
    assert long.endswith("[cut at 64 KiB]")


async def test_a_question_blocks_the_item_until_it_is_answered(translator, ada, bob):
    asked = await run(ada, "translator", "Ask me")
    assert await standing(ada, asked) == ("waiting", "CLEAN", "input_required", "blocked")
    assert await reply(ada, asked) == "Which language?"
    assert await refused(steer(bob, asked, "answer", text="Dutch")) == (403, "not_owner")

    done = await settled(ada, await steer(ada, asked, "answer", text="French"))

    assert await reply(ada, done) == "FRENCH"
    assert (done["external_id"], done["lease_fence"], done["work_status"]) == (asked["external_id"], 3, "review")


@one_database
async def test_an_answer_that_cannot_be_delivered_leaves_the_question_open(translator, ada):
    asked = await run(ada, "translator", "Ask me")
    translator.down = True
    still = await settled(ada, await steer(ada, asked, "answer", text="French"))
    assert (still["state"], still["code"], still["terminal"]) == ("waiting", "bad_answer", False)


async def test_a_cancel_is_on_record_before_the_peer_hears_of_it(server, translator, ada, bob):
    working = await reaches(ada, await start(ada, "translator", "Slow work"), "working")
    assert await refused(steer(bob, working, "cancel")) == (403, "not_owner")
    translator.door.clear()

    asked = await steer(ada, working, "cancel", reason="No longer needed")
    assert await standing(ada, asked) == ("canceling", "UNKNOWN", "cancel_requested", "blocked")
    translator.door.set()

    assert await standing(ada, await settled(ada, asked)) == ("canceled", "CLEAN", "canceled", "canceled")
    assert translator.stopped.is_set()
    assert [type for type, *_ in await story(server, asked)] == ["reserved", "cancel_requested", "observed"]


@one_database
async def test_a_cancel_that_comes_too_late_does_not_hide_the_result(translator, ada):
    working = await reaches(ada, await start(ada, "translator", "Slow work"), "working")
    translator.door.clear()
    await steer(ada, working, "cancel")
    translator.finish.set()
    translator.door.set()
    assert await standing(ada, await settled(ada, working)) == ("succeeded", "CLEAN", "completed", "review")


async def test_work_that_is_withdrawn_before_it_leaves_never_does(server, translator, ada, admin):
    translator.door.clear()
    canceled, moved = await start(ada, "translator"), await start(ada, "translator")
    canceled = await steer(ada, canceled, "cancel")
    await admin.lease(moved["work_item_id"], "revoke", reason="Not now")
    translator.door.set()

    assert await standing(ada, canceled) == ("canceled", "CLEAN", "canceled_before_transmit", "canceled")
    assert await standing(ada, await settled(ada, moved)) == ("failed", "BROKEN", "item_moved", "blocked")
    await server.restart()
    assert translator.jobs == []


@one_database
async def test_canceling_the_item_stops_the_peer(translator, ada, admin):
    working = await reaches(ada, await start(ada, "translator", "Slow work"), "working")
    await admin.do(working["work_item_id"], "item.cancel", reason="Out of date")
    assert (await settled(ada, working))["code"] == "canceled"


@one_database
async def test_a_peer_whose_lease_was_revoked_no_longer_moves_the_item(server, translator, ada, admin):
    working = await reaches(ada, await start(ada, "translator", "Slow work"), "working")
    await admin.lease(working["work_item_id"], "revoke", reason="Do it here")
    await admin.do(working["work_item_id"], "item.unblock")
    translator.finish.set()

    assert await standing(ada, await settled(ada, working)) == ("succeeded", "CLEAN", "completed", "ready")
    assert (await server.owner.events("admin.recorded"))[-1]["Payload"]["action"] == "binding.observed"


async def test_racing_and_repeated_starts_send_the_work_once(tools, ada):
    wanted = {"work_item_id": await ada.ready("Slow work"), "spec": "shout"}
    repeats = await asyncio.gather(*(ada.post("/bindings", {"Idempotency-Key": "k"}, **wanted) for _ in range(4)))
    assert await refused(ada.post("/bindings", **wanted)) == (409, "binding_open")
    tools.finish.set()
    await settled(ada, repeats[0])
    assert len({binding["id"] for binding in repeats}) == len(tools.jobs) == 1


@one_database
async def test_a_reservation_that_is_rolled_back_sends_nothing(server, tools, ada):
    wanted = NewBinding(work_item_id=await ada.ready(), spec="shout")
    principal = await server.services.authenticator.token(ada.caller.token_id)

    def reserve_then_fail(change):
        bindings.start_binding(change, principal, wanted, server.services[PeerCaller])
        raise ConflictError("A later part of the change failed.")

    with pytest.raises(ConflictError):
        await server.services.ledger.change(principal.tenant, reserve_then_fail)
    await run(ada, "shout", "Another")
    assert tools.jobs == ["Another"]


async def test_a_start_that_cannot_work_is_refused_with_its_field(server, tools, ada, admin, monkeypatch):
    deep = {}
    for _ in range(40):
        deep = {"a": deep}
    for wrong, status, field in [
        ({"spec": "nobody"}, 404, "spec"),
        ({"arguments": {"n": 2**60}}, 400, "arguments.n"),
        ({"arguments": {"a": "x" * 70_000}}, 413, "arguments"),
        ({"arguments": deep}, 400, "arguments" + ".a" * 32),
        ({"text": "é" * 40_000}, 413, "text"),
        ({"reply_to": "nobody"}, 400, "reply_to"),
    ]:
        error = await refusal(start(ada, **{"spec": "shout"} | wrong))
        assert (error.status, error.error["field"]) == (status, field)
    viewer, stranger = await person(server, "vic", "viewer"), Worker(await server.tenant("other"))
    for who, item, expected in [
        (ada, await ada.draft(), (409, "illegal_transition")),
        (ada, await admin.ready(owner="user:owner"), (403, "not_owner")),
        (viewer, await ada.ready(), (403, "forbidden")),
        (stranger, await stranger.ready(), (404, "not_found")),
    ]:
        assert await refused(who.post("/bindings", work_item_id=item, spec="shout")) == expected
    assert await ada.list("/bindings") == []

    monkeypatch.setattr(bindings, "MAX_CALLS_PER_PEER", 1)
    await start(ada, "shout", "Slow work")
    assert await refused(start(ada, "shout")) == (429, "rate_limited")
