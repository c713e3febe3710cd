"""How large and how compressed an export may be, and where a refused one shows."""

import gzip
import json
import zlib

import grpc
import pytest
import zstandard
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.facts import an_event, eventually
from tests.support.otlp import START_NS, chat, send, totals, traces

pytestmark = [pytest.mark.one_database, pytest.mark.settings(grpc_listen="127.0.0.1:0")]

MIB = 2**20
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}
every_compression = pytest.mark.parametrize("encoding", COMPRESSORS)


def headers(encoding, content_type="application/json"):
    return {"Content-Type": content_type, "Content-Encoding": encoding}


def four_model_calls(size):
    texts = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "padding": "x" * (size // 4)}
    attributes = [{"key": key, "value": {"string_value": text}} for key, text in texts.items()]
    attributes.append({"key": "gen_ai.usage.input_tokens", "value": {"int_value": 7}})
    times = {"start_time_unix_nano": START_NS, "end_time_unix_nano": START_NS + 1}
    spans = [
        {"trace_id": bytes([n]) * 16, "span_id": bytes([n]) * 8, "attributes": attributes, **times} for n in b"1234"
    ]
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}]}]).SerializeToString()


async def export_over_grpc(server, token, body, compression=None):
    async with grpc.aio.insecure_channel(server.services.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        call = export(body, metadata=[("authorization", f"Bearer {token}")], compression=compression)
        return (await call.code()).name


async def refusals(owner):
    return {it["reason"]: it["count"] for it in (await owner.ok("GET", "/v1/m/telemetry/skipped"))["items"]}


@every_compression
async def test_a_compressed_body_is_read_if_it_is_whole(owner, encoding):
    compress, (path, export) = COMPRESSORS[encoding], traces(*(chat(tokens, 1) for tokens in range(1, 101)))
    body = json.dumps(export).encode()
    for damaged in (compress(body)[:-3], compress(body) + b"x", body, b""):
        answer = await owner.post(path, content=damaged, headers=headers(encoding))
        assert (answer.status_code, f"not whole {encoding}" in answer.text) == (400, True)
    await send(owner, (path, compress(body[:999]) + compress(body[999:]), headers(encoding)))
    assert (await totals(owner))["input_tokens"] == 5050
    event = compress(json.dumps(an_event()).encode())
    assert (await owner.post("/v1/events", content=event, headers=headers(encoding))).json()["accepted"] == 1


@every_compression
async def test_an_export_may_hold_64_mib_after_decompression(owner, encoding):
    compress, protobuf = COMPRESSORS[encoding], headers(encoding, "application/x-protobuf")
    await send(owner, ("/v1/traces", compress(four_model_calls(63 * MIB), 1), protobuf))
    assert (await totals(owner))["input_tokens"] == 28
    assert (await owner.post("/v1/traces", content=compress(bytes(65 * MIB), 1), headers=protobuf)).status_code == 413
    assert await refusals(owner) == {"refused_too_large": 1}


async def test_grpc_takes_the_same_size_and_counts_what_it_refuses(server, owner):
    assert await export_over_grpc(server, owner.token, four_model_calls(63 * MIB), grpc.Compression.Deflate) == "OK"
    assert await export_over_grpc(server, owner.token, b"") == "OK"
    assert (await totals(owner))["input_tokens"] == 28
    for compression in (None, grpc.Compression.Gzip):
        assert await export_over_grpc(server, owner.token, bytes(65 * MIB), compression) == "RESOURCE_EXHAUSTED"
    assert await export_over_grpc(server, owner.token, b"\xff\xff") == "INVALID_ARGUMENT"

    async def are_counted():
        return await refusals(owner) == {"refused_undelivered": 2, "refused_unreadable": 1}

    await eventually(are_counted)


async def test_a_refused_export_is_counted_for_its_tenant_alone(server, owner):
    stranger, viewer, gone = await server.tenant("b"), await server.caller("viewer"), await server.caller("producer")
    await owner.ok("DELETE", f"/v1/tokens/{gone.token_id}")
    for caller in (viewer, gone, server.using("unknown")):
        assert not (await caller.post("/v1/logs", json={})).is_success
        assert await export_over_grpc(server, caller.token, b"") != "OK"
    await owner.post("/v1/metrics", content=b"{}", headers=headers("br"))
    await owner.post("/v1/metrics", content=b"{}", headers={"Content-Type": "text/plain"})
    assert await refusals(owner) == {"refused_forbidden": 2, "refused_token": 2, "refused_unreadable": 2}
    assert await refusals(stranger) == {}
