"""What a release stored opens whole."""

import asyncio
import shutil

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from factbus import Client, verify_webhook
from tests.support.archive import archive_status, run_archive
from tests.support.cli import run_cli

EVENTING = "/v1/m/eventing"
# Opening the data changes these, as it did in the release itself.
CHANGED_BY_USE = {"last_seen_at", "as_of_seq", "next_seq", "lag", "lag_seconds"}
# Counts that release 1 got wrong: its access map left out the SDK's tool calls.
CORRECTED = {"observed_not_permitted"}


def missing(then, now, path=""):
    """Where today's answer lacks, or differs from, something in the release's. It may hold more."""
    if isinstance(then, dict) and isinstance(now, dict):
        names = then.keys() - CHANGED_BY_USE - CORRECTED
        return [each for name in names for each in missing(then[name], now.get(name), f"{path}.{name}")]
    if isinstance(then, list) and isinstance(now, list) and now:
        closest = (min((missing(it, other, f"{path}[]") for other in now), key=len) for it in then if it not in now)
        return [each for differences in closest for each in differences]
    return [] if then == now else [f"{path}: {then!r} became {now!r}"]


async def changed_answers(upgraded, recorded):
    changed = []
    for path, then in recorded["answers"].items():
        answer = await upgraded.owner.get(path)
        now = answer.text.splitlines() if path.startswith("/v1/ledger/records") else answer.json()
        changed += missing(then, now, path)
    assert len(recorded["answers"]) > 100
    return changed


async def test_every_answer_about_stored_data_still_holds(upgraded, recorded):
    assert await changed_answers(upgraded, recorded) == []


@pytest.mark.one_database
async def test_every_answer_still_holds_once_the_records_are_archived(upgraded, recorded, tmp_path):
    await upgraded.restart(archive=str(tmp_path / "archive"), hot="1ms")
    upgraded.owner = upgraded.using(recorded["token"])
    await run_archive(upgraded)
    assert (await archive_status(upgraded))["archived"] >= int(recorded["checkpoint"].splitlines()[1])
    assert await changed_answers(upgraded, recorded) == []


async def test_the_log_still_follows_the_releases_checkpoint(upgraded, recorded, tmp_path):
    (tmp_path / "kept").write_text(recorded["checkpoint"])
    key = recorded["answers"]["/v1/ledger/key"]["verifier_key"]
    reach = {"FACTBUS_URL": upgraded.url, "FACTBUS_TOKEN": recorded["token"]}
    for command in (["export"], ["verify", "--key", key]):
        arguments = *command, tmp_path / "log.zip", "--after-checkpoint", tmp_path / "kept"
        ran = await asyncio.to_thread(run_cli, *arguments, env=reach)
        assert ran.code == 0, ran.out + ran.err


def export_a_model_call(url, token):
    tracing = TracerProvider()
    exporter = OTLPSpanExporter(f"{url}/v1/traces", headers={"Authorization": f"Bearer {token}"})
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    call = {"gen_ai.operation.name": "chat", "gen_ai.system": "anthropic", "gen_ai.request.model": "claude-haiku-4-5"}
    usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    tracing.get_tracer("agent").start_span("chat", attributes=call | usage).end()
    tracing.shutdown()


async def test_waiting_deliveries_and_new_spans_go_out_under_the_old_secret(upgraded, recorded, receiver, clock):
    subscription, owner = recorded["subscription"], upgraded.owner
    await asyncio.to_thread(export_a_model_call, upgraded.url, recorded["token"])
    await owner.ok("PATCH", f"{EVENTING}/subscriptions/{subscription['id']}", {"enabled": True})
    await receiver.received(3)
    [dead] = (await owner.ok("GET", f"{EVENTING}/dead-letters", subscription=subscription["id"]))["items"]
    await owner.ok("POST", f"{EVENTING}/deliveries/{dead['id']}/redeliver")
    clock.advance(hours=2)

    events = [
        verify_webhook(request.body, request.headers, subscription["secret"], tolerance_seconds=10**10)
        for request in await receiver.received(6)
    ]
    assert sorted(event.id for event in events if event.source == "gateway") == [f"pinned-{n}" for n in range(1, 6)]
    assert [event.payload.cost_micro_usd for event in events if event.source == "otel"] == [1500]


@pytest.mark.one_database
async def test_the_events_in_a_spool_are_sent(release, server, tmp_path):
    client = Client(server.url, server.owner_token, spool=shutil.copy(release / "spool.db", tmp_path))
    left = await asyncio.to_thread(client.close, 30)
    assert (left.waiting, left.refused) == (0, 0)
    assert [event["ID"] for event in await server.owner.events("cost.sampled")] == ["pinned-6"]
    run = await server.owner.ok("GET", "/v1/executions/spooled-run")
    assert [operation["outcome"] for operation in run["operations"]] == ["succeeded"]
