"""The receiver as exporters meet it: encodings, answers, and what is kept out."""

import asyncio
import gzip
import json
import random

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from factbus.errors import InvalidError
from factbus.features.telemetry.otlp.protocol import SIGNALS
from factbus.features.telemetry.otlp.receiver import MAX_BYTES_IN_FLIGHT, OtlpReceiver
from factbus.store.sharing import working_for
from tests.support.otlp import (
    SONNET,
    TRACE,
    chat,
    claude_counter,
    claude_event,
    metric_totals,
    recorded,
    send,
    span,
    standing,
    totals,
    traces,
)

pytestmark = pytest.mark.one_database

KEY = "sk-ant-api03-" + "k3y" * 12
JSON = {"Content-Type": "application/json"}
PROTOBUF = {"Content-Type": "application/x-protobuf"}


def run_an_agent(spans, logs, metrics):
    tracing, logging = TracerProvider(), LoggerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans.OTLPSpanExporter()))
    logging.add_log_record_processor(SimpleLogRecordProcessor(logs.OTLPLogExporter()))
    metering = MeterProvider([PeriodicExportingMetricReader(metrics.OTLPMetricExporter())])
    call = {"gen_ai.operation.name": "chat", "gen_ai.system": "anthropic", "gen_ai.request.model": SONNET}
    used = call | {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    with tracing.get_tracer("framework").start_as_current_span("chat", attributes=used):
        tracing.get_tracer("client").start_span("chat", attributes=used).end()
    request = {"model": SONNET, "input_tokens": 5, "cost_usd": 0.001}
    logging.get_logger("com.anthropic.claude_code.events").emit(body="claude_code.api_request", attributes=request)
    commits = metering.get_meter("com.anthropic.claude_code").create_counter("claude_code.commit.count")
    for _ in range(2):
        commits.add(2)
        metering.force_flush()
    for provider in (tracing, logging, metering):
        provider.shutdown()


@pytest.mark.settings(grpc_listen="127.0.0.1:0")
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_the_real_exporters_work_with_the_settings_that_connect_prints(server, cli, monkeypatch, protocol):
    where = ["--url", f"http://{server.services.grpc_address}"] if protocol == "grpc" else []
    printed = await cli("connect", "otel", "--user", "dana", "--protocol", protocol, *where, "--json")
    for name, value in (printed.json["env"] | {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip", "no_proxy": "*"}).items():
        monkeypatch.setenv(name, value)
    exporters = (grpc_traces, grpc_logs, grpc_metrics) if where else (http_traces, http_logs, http_metrics)
    await asyncio.to_thread(run_an_agent, *exporters)
    spent = [(sample["Actor"], sample["CostMicroUSD"]) for sample in await standing(server.owner)]
    assert spent == [("dana", 4500), ("dana", 1000)]
    assert (await metric_totals(server.owner))["claude_code.commit.count"] == 4


async def test_gzip_chunked_and_plain_are_the_same_export(owner):
    path, export = traces(chat(25, 5))
    plain = json.dumps(export).replace('"intValue": 25', '"intValue": "25"').encode()

    async def chunks():
        yield plain[:100]
        yield plain[100:]

    packed = path, gzip.compress(plain), JSON | {"Content-Encoding": "gzip"}
    await send(
        owner, packed, (path, plain, {"Content-Type": "application/json; charset=utf-8"}), (path, chunks(), JSON)
    )
    assert (await totals(owner))["input_tokens"] == 25
    [called] = await owner.events("model.called")
    assert called["Context"]["execution_id"] == TRACE


async def test_bad_items_are_rejected_alone_and_the_rest_is_counted_by_reason(owner, cli):
    bad = chat(5, 5, traceId="W47/95gDgQPSabYzgT/GDA=="), chat(-1, 5), chat("lots", 5)
    path, export = traces(*bad, chat(5, 5), span({"http.route": "/"}))
    answer = await owner.post(path, json=export)
    assert (answer.status_code, answer.headers["content-type"]) == (200, "application/json")
    assert answer.json()["partialSuccess"]["rejectedSpans"] == "3"
    assert "gen_ai.usage.input_tokens is not a number" in answer.json()["partialSuccess"]["errorMessage"]
    assert (await totals(owner))["calls"] == 1
    status = await cli("connect", "status", "--json")
    assert {row["reason"]: row["count"] for row in status.json} == {"malformed": 3, "other_span": 1}


async def test_refusals_have_the_statuses_that_tell_an_exporter_whether_to_retry(server, owner):
    garbage = await owner.post("/v1/logs", content=b"\xff\xff", headers=PROTOBUF)
    assert (garbage.status_code, garbage.headers["content-type"]) == (400, "application/x-protobuf")
    assert "not an OTLP logs export in protobuf" in Status.FromString(garbage.content).message
    wrong = await owner.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": KEY}]})
    assert (wrong.status_code, KEY in wrong.text) == (400, False)
    assert "resourceSpans[0].scopeSpans" in wrong.json()["message"]
    bomb = gzip.compress(bytes(65 * 2**20), 1)
    answers = [
        await owner.post("/v1/traces", content=b"[" * 100_000, headers=JSON),
        await owner.post("/v1/traces", content=bomb, headers=PROTOBUF | {"Content-Encoding": "gzip"}),
        await owner.post("/v1/traces", content=b"{}", headers={"Content-Type": "text/plain"}),
        await server.using(None).post("/v1/traces", json={}),
        await (await server.caller("viewer")).post("/v1/traces", json={}),
        await owner.post("/v1/traces", content=b"", headers=PROTOBUF),
    ]
    assert [answer.status_code for answer in answers] == [400, 413, 415, 401, 403, 200]
    with working_for("default"), server.services[OtlpReceiver].body_limiter.borrowing() as borrow:
        borrow(MAX_BYTES_IN_FLIGHT)
        busy = await owner.post("/v1/traces", content=bytes(2**11), headers=PROTOBUF)
    assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")


async def test_a_policy_holds_for_telemetry_too(server):
    cedar = 'forbid(principal, action == Action::"ingest:write", resource) when { resource.type == "edge.observed" };'
    policy = {"name": "no edges", "kind": "abac", "enabled": True, "spec": {"cedar": cedar}}
    await server.owner.ok("POST", "/v1/m/governance/policies", policy)
    path, export = traces(span({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}))
    answer = await (await server.caller("producer")).post(path, json=export)
    assert answer.json()["partialSuccess"]["rejectedSpans"] == "1"
    assert [event["Type"] for event in await server.owner.events(source="otel")] == ["tool.completed"]


@pytest.mark.settings(label_attribute=("team",))
async def test_no_secret_is_stored_wherever_it_turns_up(server, capfd):
    everywhere = {
        "unexpected": KEY,
        "url.full": f"https://api.example.com/?key={KEY}",
        "error.type": f"Bad key {KEY}",
        "user.id": "jo@example.com",
        "session.id": "jo@example.com",
        "gen_ai.agent.name": f"{'x' * 180} {KEY}",
        "team": KEY,
    }
    trace = {"key": "exception.stacktrace", "value": {"stringValue": KEY}}
    leaky = chat(5, 5, id=KEY, model=KEY, more=everywhere, events=[{"attributes": [trace]}], status={"message": KEY})
    await send(server.owner, traces(leaky), claude_counter("cost.usage", 1.0, model=KEY, session=KEY))
    assert (await totals(server.owner))["calls"] == 2
    stored = b"".join(file.read_bytes() for file in server.data.iterdir() if file.is_file())
    for output in (stored.decode("latin-1"), "".join(capfd.readouterr())):
        assert ("k3yk3y" in output, "jo@example" in output) == (False, False)


@pytest.mark.settings(label_attribute=("team", "cost.centre"))
async def test_chosen_attributes_become_labels(owner):
    await send(owner, traces(chat(5, 5, more={"cost.centre": 41, "other": "x"}), resource={"team": "billing"}))
    assert [sample["Labels"] for sample in await standing(owner)] == [{"team": "billing", "cost.centre": "41"}]


async def test_two_sessions_of_one_person_at_one_instant_both_count(server):
    laptop = await server.caller("producer", user="dana")
    await send(laptop, *(claude_counter("commit.count", 1.0, session=name, cumulative=False) for name in "abab"))
    assert (await metric_totals(server.owner))["claude_code.commit.count"] == 2


async def test_a_tool_input_that_was_cut_short_still_names_its_file(owner):
    cut = '{"file_path":"C:\\\\shop\\\\app.py","content":"caf\ud83d'
    path, export = claude_event("tool_result", tool_name="Write", tool_use_id="t1", success="true", tool_input=cut)
    await send(owner, (path, json.dumps(export).encode(), JSON))
    assert [edge["Payload"]["ResourceRef"] for edge in await owner.events("edge.observed")] == ["C:\\shop\\app.py"]


def test_damaged_bodies_decode_or_are_refused_as_invalid(shared):
    rng, cases = random.Random(7), ["otlp/openai-v2", "otlp/node-openai-json", "claude-code/delta-json"]
    exports = [export for case in cases for export in recorded(shared / "samples" / case)]
    refused = 0
    for _ in range(600):
        _, body, headers = rng.choice(exports)
        damaged = bytearray(body)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            signal = rng.choice(SIGNALS)
            for part in signal.split(bytes(damaged), is_json=headers == JSON):
                list(signal.read(part))
        except InvalidError:
            refused += 1
    assert 100 < refused < 600


@pytest.mark.one_database("postgres")
@pytest.mark.settings(observe_text=True, label_attribute=("model",))
async def test_odd_values_in_any_attribute_never_fail_an_export(owner, shared):
    odd = [
        *({"stringValue": text} for text in ("", "\x00", "\ud83d", "NaN", "1e999", "9" * 5000, "[" * 5000, "{}")),
        *({"intValue": number} for number in (-1, 10**12, 2**63, 10**30)),
        {"doubleValue": "Infinity"},
        {"doubleValue": 1e12},
        {"boolValue": True},
        {"arrayValue": {"values": [{"kvlistValue": {"values": [{"key": "\ud83d"}]}}]}},
        None,
    ]
    rng = random.Random(11)

    def damage(members):
        if "key" in members and rng.random() < 0.15:
            return members | {"value": rng.choice(odd)}
        if "asDouble" in members and rng.random() < 0.2:
            return members | {"asDouble": rng.choice([-1, 1e12, "NaN"])}
        times = [name for name in members if name.endswith("UnixNano") and rng.random() < 0.05]
        return members | {name: rng.choice([0, 1, -5, 2**63 - 1, 10**400]) for name in times}

    samples = shared / "samples"
    exports = [*recorded(samples / "claude-code/delta-json"), *recorded(samples / "otlp/node-openai-json") * 3]
    for path, body, _ in exports * 6:
        answer = await owner.post(path, content=json.dumps(json.loads(body, object_hook=damage)), headers=JSON)
        assert answer.status_code == 200, answer.text
    assert await standing(owner)
