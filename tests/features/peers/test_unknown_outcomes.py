"""An unknown outcome is never a success, and its work is never sent again."""

import asyncio

import pytest
from starlette.responses import Response

from tests.support.bindings import reaches, reply, run, settled, standing, start, steer, story
from tests.support.peers import Agent, Tools, answering, lose_reply
from tests.support.servers import Caller, ServerProcess
from tests.support.work import Worker, person, refused

one_database = pytest.mark.one_database


async def test_an_agents_lost_reply_is_settled_by_asking_it(server, translator, ada):
    translator.spoil = lose_reply
    lost = await run(ada, "translator")
    assert await standing(ada, lost) == ("ambiguous", "UNKNOWN", "reply_lost", "blocked")

    found = await steer(ada, lost, "reconcile")

    assert await reply(ada, found) == "GOOD MORNING"
    assert translator.jobs == ["Good morning"]
    assert await story(server, lost) == [
        ("reserved", "UNKNOWN", "active"),
        ("ambiguous", "UNKNOWN", "blocked"),
        ("observed", "CLEAN", "review"),
    ]


async def test_a_tools_lost_reply_waits_for_a_person(server, clock, tools, ada, editor):
    tools.spoil = lose_reply
    lost = await run(ada, "shout")
    item = lost["work_item_id"]
    tools.spoil = None
    clock.advance(days=2)
    await server.restart()
    assert await standing(ada, await settled(ada, lost)) == ("ambiguous", "UNKNOWN", "reply_lost", "blocked")
    assert await refused(steer(ada, lost, "reconcile")) == (409, "cannot_ask")
    assert await refused(ada.post("/bindings", work_item_id=item, spec="shout")) == (409, "binding_open")
    robot = Worker(await server.caller("editor", user="erin", agent="robot"))
    assert await refused(steer(robot, lost, "resolve", outcome="succeeded", reason="Surely")) == (403, "not_a_person")
    assert (await refused(steer(editor, lost, "resolve", outcome="canceled", reason="No")))[1] == "cancel_not_requested"
    assert len(tools.jobs) == 1

    await steer(editor, lost, "resolve", outcome="failed", reason="Its log shows nothing")
    await ada.do(item, "item.unblock")
    again = await settled(ada, await ada.post("/bindings", work_item_id=item, spec="shout"))

    assert (again["generation"], again["state"], len(tools.jobs)) == (2, "succeeded", 2)


@one_database
async def test_a_request_that_never_arrived_is_not_confused_with_anothers_success(translator, ada):
    await run(ada, "translator")
    translator.spoil = answering(Response(status_code=502))
    lost = await steer(ada, await run(ada, "translator"), "reconcile")
    assert await standing(ada, lost) == ("ambiguous", "UNKNOWN", "bad_answer", "blocked")
    assert len(translator.jobs) == 1


@one_database
async def test_only_an_answer_that_rules_the_work_out_is_a_failure(translator, tools, admin):
    for answer, expected in [
        (Response(status_code=401), ("failed", "unauthorized")),
        (Response(status_code=429), ("failed", "refused")),
        (Response(status_code=504), ("ambiguous", "bad_answer")),
        (Response(status_code=202), ("ambiguous", "bad_answer")),
        (Response("<html>Done</html>"), ("ambiguous", "bad_answer")),
        (Response(b" " * 5_000_000, media_type="application/json"), ("ambiguous", "answer_too_large")),
        (Response(b"x", headers={"Content-Encoding": "gzip"}), ("ambiguous", "bad_answer")),
        (Response(status_code=307, headers={"Location": "/mcp"}), ("ambiguous", "redirected")),
    ]:
        for spec, peer in [("translator", translator), ("shout", tools)]:
            peer.spoil = answering(answer)
            ended = await run(admin, spec)
            assert (ended["state"], ended["code"]) == expected, (spec, answer.status_code)


@one_database
async def test_a_tool_that_outlasts_its_deadline_is_ambiguous(tools, admin):
    await admin.post("/binding-specs", name="t", protocol="mcp", url=tools.url, tool="shout", timeout_seconds=3)
    late = await run(admin, "t", arguments={"text": "Slow work"})
    assert await standing(admin, late) == ("ambiguous", "UNKNOWN", "timeout", "blocked")


@one_database
async def test_canceling_a_tool_cuts_the_call_and_claims_no_more(tools, ada, editor):
    binding = await start(ada, "shout", "Slow work")
    await tools.started.wait()
    cut = await settled(ada, await steer(ada, binding, "cancel"))
    assert await standing(ada, cut) == ("ambiguous", "UNKNOWN", "cancel_unconfirmed", "blocked")
    await asyncio.wait_for(tools.stopped.wait(), 20)

    ended = await steer(editor, cut, "resolve", outcome="canceled", reason="It stopped")
    assert await standing(ada, ended) == ("canceled", "CLEAN", "resolved", "canceled")


async def test_an_agent_that_goes_away_is_lost_and_then_found_by_itself(clock, translator, ada):
    working = await reaches(ada, await start(ada, "translator", "Slow work"), "working")
    translator.down = True
    assert await refused(steer(ada, working, "reconcile")) == (503, "peer_unavailable")
    assert (await ada.get(f"/bindings/{working['id']}"))["state"] == "working"
    clock.advance(seconds=61)
    assert await standing(ada, await settled(ada, working)) == ("ambiguous", "UNKNOWN", "bad_answer", "blocked")

    translator.down = False
    clock.advance(seconds=31)
    assert await standing(ada, await reaches(ada, working, "working")) == ("working", "CLEAN", "working", "active")
    assert translator.jobs == ["Slow work"]


@one_database("postgres")
async def test_another_server_leaves_a_live_call_alone_and_can_cancel_it(start_server, clock, tools, ada):
    other = Worker((await start_server()).using(ada.caller.token))
    binding = await start(ada, "shout", "Slow work")
    await tools.started.wait()
    clock.advance(seconds=3)
    assert (await other.get(f"/bindings/{binding['id']}"))["state"] == "reserved"
    assert (await settled(other, await steer(other, binding, "cancel")))["code"] == "cancel_unconfirmed"


async def test_after_kill_9_nothing_is_sent_or_sent_again(database, start_server, clock, tmp_path):
    options = "--allow-endpoint", "127.0.0.1/32", *(("--database", database) if database else ())
    async with Agent().serving() as unsent, Agent().serving() as agent, Tools().serving() as tools:
        with ServerProcess(tmp_path / "data", *options) as process:
            async with Caller(process.url, process.owner_token) as caller:
                admin = Worker(caller)
                for name, peer in [("unsent", unsent), ("agent", agent)]:
                    await admin.post("/binding-specs", name=name, protocol="a2a", url=peer.url)
                await admin.post("/binding-specs", name="tool", protocol="mcp", url=tools.url, tool="shout")
                unsent.door.clear()  # so the server is still reading the agent card
                before = await start(admin, "unsent")
                during = await start(admin, "tool", arguments={"text": "Slow work"})
                after = await reaches(admin, await start(admin, "agent", "Slow work"), "working")
                await asyncio.gather(unsent.knocked.wait(), tools.started.wait())
                process.kill()
        unsent.door.set()
        agent.finish.set()
        clock.advance(seconds=10)
        server = await start_server()
        erin = await person(server, "erin")

        before, during, after = [await settled(erin, binding) for binding in (before, during, after)]
        clock.advance(days=1)

        assert await standing(erin, before) == ("ambiguous", "UNKNOWN", "stopped_before_transmit", "blocked")
        assert await standing(erin, during) == ("ambiguous", "UNKNOWN", "stopped_after_transmit", "blocked")
        assert await standing(erin, after) == ("succeeded", "CLEAN", "completed", "review")
        assert (await steer(erin, before, "reconcile"))["state"] == "ambiguous"
        assert await story(server, before) == [("reserved", "UNKNOWN", "active"), ("ambiguous", "UNKNOWN", "blocked")]
        assert (unsent.jobs, tools.jobs, agent.jobs) == ([], ["Slow work"], ["Slow work"])
