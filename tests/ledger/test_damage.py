"""A log that was edited in the database: the damage is found, named, and never served, and everything else goes on."""

import asyncio
import json
import threading

import pytest
import sqlalchemy as sa

from factbus.events.record import salted_hash
from factbus.ledger import log
from factbus.ledger.tables import records, tree_nodes
from factbus.proofs.merkle import leaf_hash
from tests.support.facts import an_event, eventually
from tests.support.otlp import chat, send, traces

SIZE = 107  # blocks under two stored nodes, and three short ones


def row(tx, seq):
    return tx.row(sa.select(records).filter_by(seq=seq))


def change(tx, seq, **values):
    tx.execute(sa.update(records).filter_by(seq=seq).values(**values))


def delete(tx, *seqs):
    tx.execute(sa.delete(records).where(records.c.seq.in_(seqs)))


def swap(tx, one, other):
    first, second = row(tx, one)._asdict(), row(tx, other)._asdict()
    for seq, values in ((one, second), (other, first)):
        values.pop("seq")
        change(tx, seq, **values)


def forge(tx, seq, *, rechain=0):
    """Edit a payload together with its sealed hash, and the links of so many records after it."""
    was = row(tx, seq)
    payload = was.payload.replace(b"{", b'{"Forged":1,', 1)
    header = was.header.replace(salted_hash(was.salt, was.payload).encode(), salted_hash(was.salt, payload).encode())
    change(tx, seq, payload=payload, header=header)
    for later in range(seq + 1, seq + 1 + rechain):
        old_link, was = leaf_hash(was.header), row(tx, later)
        header = was.header.replace(old_link.hex().encode(), leaf_hash(header).hex().encode())
        change(tx, later, header=header)


DAMAGE = {
    "first deleted": (lambda tx: delete(tx, 1), [[1, 1]]),
    "middle deleted": (lambda tx: delete(tx, 33), [[33, 33]]),
    "last deleted": (lambda tx: delete(tx, SIZE), [[SIZE, SIZE]]),
    "several deleted": (lambda tx: delete(tx, *range(14, 40)), [[14, 39]]),
    "end deleted": (lambda tx: delete(tx, *range(100, SIZE + 1)), [[100, SIZE]]),
    "payload": (lambda tx: change(tx, 20, payload=b'{"Forged":1}'), [[20, 20]]),
    "header": (lambda tx: change(tx, 32, header=row(tx, 32).header.replace(b"e-", b"x-")), [[32, 32]]),
    "header garbled": (lambda tx: change(tx, 73, header=b"\xff"), [[73, 73]]),
    "salt": (lambda tx: change(tx, 20, salt=bytes(16)), [[20, 20]]),
    "extensions": (lambda tx: change(tx, 20, extensions=b"{}"), [[20, 20]]),
    "type": (lambda tx: change(tx, 20, type="edge.observed"), [[20, 20]]),
    "source": (lambda tx: change(tx, 20, source="other"), [[20, 20]]),
    "time": (lambda tx: tx.execute(sa.text("UPDATE records SET event_time = 1 WHERE seq = 20")), [[20, 20]]),
    "blanked": (lambda tx: change(tx, 20, salt=None, payload=None), [[20, 20]]),
    "swapped": (lambda tx: swap(tx, 20, 50), [[20, 20], [50, 50]]),
    "neighbours swapped": (lambda tx: swap(tx, 20, 21), [[20, 21]]),
    "forged": (lambda tx: forge(tx, 20), [[20, 20]]),
    "last forged": (lambda tx: forge(tx, SIZE), [[SIZE, SIZE]]),
    "forged and rechained": (lambda tx: forge(tx, 20, rechain=3), [[17, 32]]),
}


async def fill(server):
    size = (await server.owner.ok("GET", "/v1/ledger"))["size"]
    await server.owner.publish(*(an_event(id=f"e-{seq}") for seq in range(size + 1, SIZE + 1)))
    await server.owner.get("/v1/ledger/checkpoint")


async def edit(server, work):
    """Change the database behind the server's back, and have it forget the records that it holds in memory."""
    await server.services.store.write(work)
    await server.services.store.write(server.services.ledger.note_redaction)


async def snapshot(server):
    """Returns what puts the log's rows back as they are now."""
    saved = await server.services.store.read(
        lambda tx: {each: tx.rows(sa.select(each)) for each in (records, tree_nodes)}
    )

    def put_back(tx):
        delete(tx, *(each.seq for each in saved[records]))
        for table, rows in saved.items():
            tx.execute(tx.upsert(table).on_conflict_do_nothing(), [each._asdict() for each in rows])

    return put_back


async def findings(owner):
    return (await owner.ok("GET", "/v1/m/security/findings", kind="ledger_damaged"))["items"]


async def check(owner):
    return await owner.ok("POST", "/v1/ledger/check")


@pytest.mark.one_database
@pytest.mark.parametrize("kind", DAMAGE)
async def test_damage_is_named_and_left_out_while_the_rest_goes_on(server, owner, kind):
    damage, expected = DAMAGE[kind]
    await fill(server)
    put_back = await snapshot(server)
    await edit(server, damage)
    sound = [seq for seq in range(1, SIZE + 1) if not any(first <= seq <= last for first, last in expected)]

    assert [event["Seq"] for event in await owner.events() if event["Seq"] <= SIZE] == sound
    lines = (await owner.get("/v1/ledger/records", params={"limit": SIZE})).text.splitlines()
    assert [json.loads(line)["sequence"] for line in lines] == sound
    [finding] = await eventually(lambda: findings(owner))  # which reading alone has raised
    assert finding["severity"] == "critical"
    assert (await owner.ok("GET", "/v1/ledger"))["damaged"] == expected

    await owner.publish(an_event(), an_event(id="e-73"))
    assert (await owner.get("/v1/ledger/checkpoint")).is_success
    assert (await owner.get("/v1/ledger/proofs/inclusion", params={"seq": expected[0][0]})).status_code == 409
    assert (await owner.get("/v1/ledger/export")).json()["error"]["code"] == "ledger_damaged"
    assert (await check(owner))["damaged"] == expected
    assert len(await findings(owner)) == 1

    await edit(server, put_back)
    assert (await check(owner))["damaged"] == []
    assert (await owner.get("/v1/ledger/export")).is_success


@pytest.mark.parametrize("which", ["level = 4 AND position = 1", "level = 5 AND position = 0", "level = 6", "true"])
async def test_damaged_tree_nodes_are_found_and_withhold_no_record(server, owner, which):
    await fill(server)
    put_back = await snapshot(server)
    await edit(server, lambda tx: tx.execute(sa.text(f"DELETE FROM tree_nodes WHERE {which}")))
    found = await check(owner)
    assert found["damaged_tree"]
    assert found["damaged"] == []
    assert len(await findings(owner)) == 1
    assert len(await owner.events()) > SIZE
    assert (await owner.get("/v1/ledger/checkpoint")).is_success
    await edit(server, put_back)
    assert (await check(owner))["damaged_tree"] == []


@pytest.mark.one_database
async def test_the_background_check_finds_what_nobody_reads(server, owner, clock, cli):
    await fill(server)
    assert (await cli("ledger", "check")).code == 0
    as_text = "UPDATE records SET payload = replace(payload, '{', '{ ') WHERE seq = 20"
    await server.services.store.write(lambda tx: tx.execute(sa.text(as_text)))

    async def noticed():
        clock.advance(seconds=30)
        return (await owner.ok("GET", "/v1/ledger"))["damaged"]

    assert await eventually(noticed) == [[20, 20]]
    assert 'factbus_ledger_damaged{tenant="default"} 1.0' in (await owner.get("/metrics")).text
    checked = await cli("ledger", "check")
    assert (checked.code, "record 20." in checked.out) == (1, True)
    assert (await cli("ledger", "status")).code == 1
    assert "record 20" in (await cli("ledger", "checkpoint")).err


async def test_a_row_past_the_end_is_set_aside_so_that_the_log_can_grow(server, owner):
    await fill(server)
    await edit(server, lambda tx: tx.execute(sa.text(f"UPDATE records SET seq = {SIZE + 1} WHERE seq = 20")))
    assert (await check(owner))["damaged"] == [[20, 20]]
    assert "set aside" in (await findings(owner))[-1]["title"]
    await owner.publish(an_event())


async def test_what_lies_around_damage_exports_and_verifies(server, cli, tmp_path):
    await fill(server)
    await edit(server, lambda tx: delete(tx, 20))
    key = (await cli("ledger", "key")).out.strip()
    for part in (["--to-seq", 19], ["--from-seq", 21]):
        path = tmp_path / f"{part[1]}.zip"
        assert (await cli("export", path, *part)).code == 0
        assert (await cli("verify", path, "--key", key)).code == 0


async def test_a_view_skips_damage_says_so_and_counts_it_after_the_repair(server, owner):
    async def calls():
        return (await owner.ok("GET", "/v1/m/finops/spend"))["totals"]["calls"]

    async def skipped():
        return (await owner.ok("GET", "/v1/m/finops/spend"))["damaged"]

    await fill(server)
    whole, put_back = await calls(), await snapshot(server)
    await edit(server, lambda tx: delete(tx, 20))  # a rebuild keeps its call, as it does an expired one
    await edit(server, lambda tx: change(tx, SIZE, payload=b"{}"))
    await server.services.views.rebuild(await server.services.ledger.tenant("default"), "spend")
    assert await calls() == whole - 1
    assert await skipped() == [[20, 20], [SIZE, SIZE]]
    await edit(server, put_back)
    await check(owner)
    assert await calls() == whole
    await server.services.views.catch_up(await server.services.ledger.tenant("default"))
    assert await skipped() == []


async def test_webhooks_pass_over_damage_and_a_retry_of_it_is_a_dead_letter(server, owner, receiver, clock):
    subscription = await owner.ok(
        "POST", "/v1/m/eventing/subscriptions", {"name": "s", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
    )
    path = f"/v1/m/eventing/subscriptions/{subscription['id']}"
    receiver.answers(500, 200)
    [bad] = await owner.publish(an_event(id="bad"))

    async def deliveries():
        return (await owner.ok("GET", "/v1/m/eventing/deliveries"))["items"]

    async def has_failed():
        return [each for each in await deliveries() if each["attempts"]]

    async def dead():
        clock.advance(minutes=1)
        return [each for each in await deliveries() if each["status"] == "dead"]

    await eventually(has_failed)
    await edit(server, lambda tx: forge(tx, bad["seq"]))
    assert [each["last_status"] for each in await eventually(dead)] == ["damaged"]
    await owner.publish(an_event(id="good"))
    await owner.ok("POST", f"{path}/replay", {"from_seq": 1})
    await eventually(lambda: len(receiver.requests) == 3)
    assert [json.loads(request.body)["ID"] for request in receiver.requests] == ["bad", "good", "good"]


async def delete_one_and_edit_one(server, deleted, edited):
    await edit(server, lambda tx: delete(tx, deleted))
    await edit(server, lambda tx: change(tx, edited, payload=b"not even JSON"))


@pytest.mark.settings(retain="90d")
async def test_retention_goes_on_past_a_deleted_and_an_edited_row(server, owner, clock):
    async def has_expired():
        clock.advance(minutes=10)
        return not await owner.events("cost.sampled")

    await fill(server)
    await delete_one_and_edit_one(server, 20, 50)
    assert len(await owner.events("cost.sampled")) > 100
    clock.advance(days=91)
    await eventually(has_expired)
    with_payloads = sa.select(records.c.seq).filter_by(type="cost.sampled").where(records.c.payload.is_not(None))
    assert await server.services.store.read(lambda tx: tx.scalars(with_payloads)) == []
    assert [20, 20] in (await check(owner))["damaged"]


async def test_model_calls_are_still_merged_past_a_deleted_and_an_edited_row(server, owner):
    await send(owner, traces(*(chat(tokens, id=f"msg_{tokens}") for tokens in (10, 20, 30))))
    first = {event["Payload"]["InputTokens"]: event for event in await owner.events("cost.sampled")}
    await delete_one_and_edit_one(server, first[10]["Seq"], first[20]["Seq"])
    size = (await owner.ok("GET", "/v1/ledger"))["size"]

    await send(owner, traces(*(chat(tokens, 5, id=f"msg_{tokens}") for tokens in (10, 20, 30, 40))))
    added = [event["Payload"] for event in await owner.events("cost.sampled", from_seq=size + 1)]
    assert [(it["InputTokens"], it["OutputTokens"], it.get("Reverses")) for it in added] == [
        (-30, 0, first[30]["ID"]),
        (30, 5, None),
        (40, 5, None),
    ]


async def test_an_erased_payload_is_no_damage(server, owner):
    await owner.publish(an_event(Actor="ada@example.com"))
    await owner.ok("POST", "/v1/privacy/erasures", {"subject": "ada@example.com"})
    assert await owner.events("ledger.redacted")
    assert (await check(owner))["damaged"] == []


@pytest.mark.one_database
async def test_a_fetch_that_began_before_an_erasure_is_not_served_after_it(server, owner, monkeypatch):
    ledger = server.services.ledger
    tenant = await ledger.tenant("default")
    [sent] = await owner.publish(an_event(Actor="ada@example.com"))
    await server.services.views.catch_up(tenant)
    has_read, may_return, scan = threading.Event(), threading.Event(), log.scan

    def slow_scan(*arguments, limit):
        found = scan(*arguments, limit=limit)
        if limit == 7:
            has_read.set()
            may_return.wait(20)
        return found

    monkeypatch.setattr(log, "scan", slow_scan)
    await server.services.store.write(ledger.note_redaction)
    monkeypatch.setattr(ledger._tail, "read", lambda *_: [])
    early = asyncio.create_task(ledger.read(tenant, sent["seq"], 7))
    await asyncio.to_thread(has_read.wait, 20)
    erasing = asyncio.create_task(owner.ok("POST", "/v1/privacy/erasures", {"subject": "ada@example.com"}))
    await eventually(lambda: owner.events("ledger.redacted"))
    late = asyncio.create_task(ledger.read(tenant, sent["seq"], 7))
    await asyncio.sleep(0)
    may_return.set()
    assert [(await each).records[0].payload for each in (early, late)] == [None, None]
    await erasing
