"""What must be true after any faults."""

import asyncio
import time
from contextlib import suppress

from tests.support.chain import whole_chain
from tests.support.cli import run_cli

ERASURES = "/v1/privacy/erasures"
CATCH_UP_SECONDS = 120


async def read_log(api):
    lines = []
    while True:
        query = {"from_seq": len(lines) + 1, "limit": 1000}
        answer = await api.request("GET", "/v1/ledger/records", params=query, seconds=60)
        if not answer.raise_for_status().content:
            return whole_chain(lines)
        lines += answer.content.splitlines()


def check_log(records, load):
    """Every acknowledged event is there once, where its sender was told, and nothing else is."""
    sealed = [(it["event_id"], it["sequence"]) for it in records if it["event_type"] == "cost.sampled"]
    assert sorted(sealed) == sorted((id, event.seq) for id, event in load.acknowledged.items())


def check_payloads(records, load, retention_seconds):
    """A payload is as it was sent, unless its removal is on the record and was due. Returns the ids of those."""
    removals = {
        seq: record
        for record in records
        if record["event_type"] == "ledger.redacted"
        for first, last in record["payload"]["ranges"]
        for seq in range(first, last + 1)
    }
    # A record was sealed before the answer to any later one. The servers' own times may be wrong.
    answered_at = {event.seq: event.answered_at for event in load.acknowledged.values()}
    sealed_by = {len(records) + 1: time.monotonic()}
    for seq in range(len(records), 0, -1):
        sealed_by[seq] = min(sealed_by[seq + 1], answered_at.get(seq, float("inf")))

    removed = set()
    for id, event in load.acknowledged.items():
        if payload := records[event.seq - 1].get("payload"):
            assert event.actor not in load.erased, f"record {event.seq} outlived its erasure"
            assert event.cost_micro_usd in payload.values(), f"record {event.seq} is not what was sent"
            continue
        assert event.seq in removals, f"record {event.seq} lost its payload, and the log does not say why"
        removed.add(id)
        if (removal := removals[event.seq])["payload"]["reason"] == "erased":
            assert event.actor in load.erased, f"record {event.seq} was erased with somebody else's"
        else:
            age = sealed_by[removal["sequence"]] - event.sent_at
            assert age >= retention_seconds, f"record {event.seq} expired when it was at most {age:.0f} s old"
    return removed


def check_leases(records, load):
    assert load.holders, "nobody ever held a lease"
    assert all(len(holders) == 1 for holders in load.holders.values()), "one fence was given to two holders"
    last_type, last_fence = "work.lease.ended", 0
    for record in (it for it in records if it["event_type"].startswith("work.lease.")):
        assert record["event_type"] != last_type, "a lease began before the last had ended"
        last_type = record["event_type"]
        if payload := record.get("payload"):
            assert payload["fence"] >= last_fence + (last_type == "work.lease.acquired"), "a fence did not rise"
            last_fence = payload["fence"]


async def check_deliveries(receiver, load, removed):
    """Every event arrives, unless its payload was removed. Returns how many requests were repeats."""
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while True:
        arrived = {request.headers["X-Olivares-Event"] for request in receiver.requests}
        if not (missing := load.acknowledged.keys() - removed - arrived):
            assert arrived <= load.acknowledged.keys(), "an event was delivered that nobody sent"
            return len(receiver.requests) - len(arrived)
        seqs = sorted(load.acknowledged[id].seq for id in missing)
        assert time.monotonic() < deadline, f"{len(seqs)} events were not delivered to {receiver.url}: {seqs[:10]}"
        await asyncio.sleep(0.1)


def check_order(receiver):
    first_arrivals = list(dict.fromkeys(event["Seq"] for event in receiver.events))
    assert first_arrivals == sorted(first_arrivals), "the ordered subscription saw events out of order"


async def check_spend(api, load):
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while (spend := await api.ok("GET", "/v1/m/finops/spend", seconds=60)).get("stale"):
        assert time.monotonic() < deadline, "spend is still stale"
    spent = sum(event.cost_micro_usd for event in load.acknowledged.values())
    assert (spend["totals"]["calls"], spend["totals"]["cost_micro_usd"]) == (len(load.acknowledged), spent)


async def check_export(url, token, key, path, *options):
    for command in (["export", path, *options], ["verify", path, "--key", key, *options]):
        ran = await asyncio.to_thread(run_cli, *command, env={"FACTBUS_URL": url, "FACTBUS_TOKEN": token})
        assert ran.code == 0, ran.out + ran.err


async def check_erasure_finishes(api, cluster, person):
    """Asked again, it leaves the name in no answer and no file."""
    for _ in range(3):  # as its answer tells an operator to, when a lock kept it from rewriting the files
        erased = await api.ok("POST", ERASURES, {"subject": person}, seconds=240)
        if erased["vacuumed"]:
            break
    assert erased["vacuumed"], erased["vacuum_error"]
    spend = await api.request("GET", "/v1/m/finops/spend", params={"group_by": "actor"}, seconds=60)
    assert person not in spend.raise_for_status().text, f"spend still names {person}"
    for path in cluster.stored_files():
        with suppress(FileNotFoundError):
            assert person.encode() not in path.read_bytes(), f"{path} still names {person}"
