"""A request can be repeated safely, and can insist on the version that its sender saw."""

import asyncio

import pytest

from tests.support.work import ITEMS, Worker, agent, facts, refusal, refused

KEY = {"Idempotency-Key": "order-7"}


async def test_repeats_get_the_first_answer_even_across_a_restart(server):
    ada = await agent(server, "ada")
    first, *repeats = await asyncio.gather(*(ada.post("/work-items", KEY, title="Once") for _ in range(10)))
    await ada.do(first["id"], "item.ready")
    await server.restart()
    again = await server.using(ada.caller.token).post(ITEMS, json={"title": "Once"}, headers=KEY)
    assert (again.status_code, [*repeats, again.json()]) == (201, [first] * 10)
    assert len(await facts(server, "item.created")) == 1


async def test_key_belongs_to_one_request_of_one_token_for_a_day(server, clock):
    ada, bob = await agent(server, "ada"), await agent(server, "bob")
    await ada.post("/work-items", KEY, title="First")
    assert await refused(ada.post("/work-items", KEY, title="Second")) == (409, "idempotency_key_reused")
    assert (await bob.post("/work-items", KEY, title="Bob's"))["title"] == "Bob's"
    clock.advance(hours=24)
    await ada.list("/work-items")
    assert (await ada.post("/work-items", KEY, title="Second"))["title"] == "Second"


@pytest.mark.one_database
async def test_refusal_and_an_empty_claim_use_up_no_key(server):
    ada = await agent(server, "ada")
    id = await ada.draft()
    assert await refused(ada.post(f"/work-items/{id}/lease/acquire", KEY, holder_sid="s")) == (
        409,
        "illegal_transition",
    )
    assert await ada.post("/work-items/claim", KEY, holder_sid="s") is None
    await ada.do(id, "item.ready")
    claims = [await ada.post("/work-items/claim", KEY, holder_sid="s") for _ in range(2)]
    assert [claim["fence"] for claim in claims] == [1, 1]


async def test_of_two_edits_to_one_version_the_second_is_refused(server):
    admin = Worker(server.owner)
    id = await admin.draft()
    seen = {"If-Match": (await server.owner.get(f"{ITEMS}/{id}")).headers["etag"]}
    await admin.post(f"/work-items/{id}/transitions", seen, command="item.update", title="Mine")
    second = admin.post(f"/work-items/{id}/transitions", seen, command="item.update", title="Theirs")
    assert await refused(second) == (412, "precondition_failed")
    assert (await admin.item(id))["title"] == "Mine"

    offer = {"work_item_id": id, "target": "agent:ada"}
    assert await refused(admin.post("/handoffs", seen, **offer)) == (412, "precondition_failed")
    assert (await admin.post("/handoffs", {"If-Match": "2"}, **offer))["state"] == "offered"

    message = await admin.send("agent:ada")
    assert await refused(admin.post(f"/messages/{message}/retract", {"If-Match": "1"})) == (412, "precondition_failed")
    assert (await admin.post(f"/messages/{message}/retract", {"If-Match": "2"}))["state"] == "retracted"


@pytest.mark.one_database
async def test_malformed_conditions_are_named(server):
    for header, value in [("If-Match", "latest"), ("If-Match", "9" * 40), ("Idempotency-Key", "k" * 201)]:
        error = await refusal(Worker(server.owner).post("/work-items", {header: value}, title="Never"))
        assert (error.status, error.error["field"]) == (400, header)
