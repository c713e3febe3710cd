"""A peer that calls us."""

import pytest

from tests.support.bindings import reply, settled, standing, steer, story
from tests.support.work import agent, facts, refused


@pytest.fixture
async def peer(server, admin):
    peer = await agent(server, "supplier")
    await admin.post(
        "/binding-specs", name="supplier", protocol="a2a", token_id=peer.caller.token_id, inbox="user:erin"
    )
    return peer


def opening(worker, **fields):
    return worker.post("/bindings/inbound", spec="supplier", **fields or {"title": "Correct the invoice"})


async def test_a_peer_takes_an_item_and_reports_to_its_creator(server, peer, ada):
    binding = await opening(peer, work_item_id=await ada.ready(), external_id="their-7")
    for state, expected in [
        (None, ("working", "CLEAN", "working", "active")),
        ("waiting", ("waiting", "CLEAN", "input_required", "blocked")),
        (None, ("waiting", "CLEAN", "input_required", "blocked")),
        ("working", ("working", "CLEAN", "working", "active")),
        ("succeeded", ("succeeded", "CLEAN", "completed", "review")),
    ]:
        binding = await steer(peer, binding, "messages", content=f"Now {state}", state=state)
        assert await standing(ada, binding) == expected
    assert await reply(ada, binding) == "Now succeeded"
    assert len(await facts(server, "protocol.message.received")) == 5
    assert await refused(steer(peer, binding, "messages", content="One more")) == (409, "illegal_transition")


async def test_a_peer_may_bring_its_own_item_and_its_repeats_count_once(peer, editor):
    binding = await opening(peer)
    for _ in range(2):
        await steer(peer, binding, "messages", headers={"Idempotency-Key": "m1"}, content="It is attached")
    [message] = await editor.list("/messages")
    assert (message["content"], message["sender"]["ref"]) == ("It is attached", "supplier")


async def test_only_the_named_token_speaks_for_a_peer(server, peer, ada, admin):
    namesake, binding = await agent(server, "supplier"), await opening(peer)
    for other in (namesake, admin):
        assert await refused(opening(other)) == (403, "not_the_peer")
        assert await refused(steer(other, binding, "messages", content="All done")) == (403, "not_the_peer")
    assert await refused(opening(peer, work_item_id=await ada.ready(owner="agent:ada"))) == (403, "not_owner")
    assert await refused(opening(peer, work_item_id=await ada.ready(), title="Both of them")) == (400, "invalid")
    assert await refused(ada.post("/bindings", work_item_id=await ada.ready(), spec="supplier")) == (400, "invalid")


async def test_a_peer_hears_of_a_cancel_and_confirms_it(peer, admin):
    binding = await steer(admin, await opening(peer), "cancel")
    assert (await steer(peer, binding, "messages", content="Half way"))["state"] == "canceling"
    ended = await steer(peer, binding, "messages", content="I stopped", state="canceled")
    assert await standing(admin, ended) == ("canceled", "CLEAN", "canceled", "canceled")

    binding = await opening(peer)
    await admin.do(binding["work_item_id"], "item.cancel", reason="Out of date")
    assert (await steer(peer, binding, "messages", content="Half way"))["state"] == "canceling"


async def test_silence_or_a_revoked_token_leaves_the_outcome_unknown(server, clock, peer, admin):
    binding = await opening(peer)
    clock.advance(minutes=61)
    assert await standing(admin, await settled(admin, binding)) == ("ambiguous", "UNKNOWN", "peer_silent", "blocked")
    assert (await steer(peer, binding, "messages", content="Still here"))["work_status"] == "active"

    await server.owner.ok("DELETE", f"/v1/tokens/{peer.caller.token_id}")

    assert (await settled(admin, binding))["code"] == "token_revoked"
    assert [type for type, *_ in await story(server, binding)] == ["reserved", "ambiguous", "ambiguous"]


async def test_an_erased_person_is_in_no_binding_or_spec(server, peer, editor, admin):
    binding = await steer(admin, await opening(peer), "cancel")
    await steer(editor, binding, "resolve", outcome="canceled", reason="I rang them")
    await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": "erin"})
    kept = str([await admin.list("/bindings"), await admin.list("/binding-specs")])
    assert "erin" not in kept
    assert "I rang" not in kept
