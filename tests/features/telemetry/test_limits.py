"""An export that is small on the wire and huge in memory is refused before it is parsed."""

import gzip
import json
import subprocess
import sys

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from factbus.errors import TooLargeError
from factbus.features.telemetry.otlp import limits
from factbus.features.telemetry.otlp.protocol import TRACES
from tests.support.otlp import chat, traces

MANY = 15_000_000

REFUSED_UNDER_A_CAP = """
import resource, sys
from factbus.errors import TooLargeError
from factbus.features.telemetry.otlp.protocol import SIGNALS
from tests.features.telemetry.test_limits import OVERFULL

size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 256 * 2**20,) * 2)
for name, (signal, build) in OVERFULL.items():
    try:
        next(it for it in SIGNALS if it.name == signal).decode(build(), is_json=name.startswith("json"))
    except TooLargeError:
        print(name)
"""


def inside(*numbers, content):
    """The content as a field of nested protobuf messages, outermost first."""
    for number in reversed(numbers):
        length = bytes(len(content) >> shift & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7))
        content = bytes([number << 3 | 2]) + length + content
    return content


def empties(number, count=MANY):
    return bytes([number << 3 | 2, 0]) * count


def json_spans(span, count=1):
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":[%s%s]}]}]}' % ((span + b",") * (count - 1), span)


OVERFULL = {
    "spans": ("traces", lambda: inside(1, 2, content=empties(2))),
    "attributes": ("logs", lambda: inside(1, 2, 2, content=empties(6))),
    "events": ("traces", lambda: inside(1, 2, 2, content=empties(11))),
    "points": ("metrics", lambda: inside(1, 2, 2, 7, content=empties(1))),
    "buckets": ("metrics", lambda: inside(1, 2, 2, 10, 1, 8, 2, content=bytes(2 * MANY))),
    "json spans": ("traces", lambda: json_spans(b"{}", MANY)),
    "json spans, under the limit on values": ("traces", lambda: json_spans(b"{}", 1_900_000)),
    "json events": ("traces", lambda: json_spans(b'{"name":"\\\\","events":[%s{}]}' % (b"{}," * MANY))),
    "json numbers": ("logs", lambda: b'{"unknown":[%s0]}' % (b"0.5," * 10_000_000)),
}


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's.")
def test_overfull_exports_are_refused_within_256_mib(pytestconfig):
    run = subprocess.run(
        [sys.executable, "-c", REFUSED_UNDER_A_CAP],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.stdout.splitlines() == list(OVERFULL), run.stderr


@pytest.mark.one_database
@pytest.mark.settings(grpc_listen="127.0.0.1:0")
async def test_an_overfull_export_is_refused_and_counted_over_http_and_grpc(server):
    spans = inside(1, 2, content=empties(2, limits.MAX_ITEMS + 1))
    events = json_spans(b'{"events":[%s{}]}' % (b"{}," * limits.MAX_MESSAGES))
    for body, media_type in ((spans, "application/x-protobuf"), (events, "application/json")):
        headers = {"Content-Type": media_type, "Content-Encoding": "gzip"}
        assert (await server.owner.post("/v1/traces", content=gzip.compress(body), headers=headers)).status_code == 413
    async with grpc.aio.insecure_channel(server.services.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary(f"/{TRACES.grpc_service}/Export")
        call = export(spans, metadata=[("authorization", f"Bearer {server.owner_token}")])
        assert await call.code() == grpc.StatusCode.INVALID_ARGUMENT
    [skipped] = (await server.owner.get("/v1/m/telemetry/skipped")).json()["items"]
    assert (skipped["reason"], skipped["count"]) == ("refused_too_large", 3)


def test_text_is_not_counted_whatever_it_holds():
    prompt = '{"a":["\\\\",{}]},\\' * 700_000
    _, export = traces(chat(5, 5, more={"prompt": prompt}))
    [span] = TRACES.decode(json.dumps(export).encode(), is_json=True)
    assert span.attributes.get("prompt") == prompt
    value = {"key": "prompt", "value": {"bytes_value": empties(1, 3_000_000)}}
    request = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [{"attributes": [value]}]}]}])
    assert len(TRACES.decode(request.SerializeToString(), is_json=False)) == 1


def test_the_limit_on_items_is_exact():
    limits.check_protobuf(inside(1, 2, content=empties(2, limits.MAX_ITEMS)), ExportTraceServiceRequest)
    with pytest.raises(TooLargeError, match="250,000 items"):
        TRACES.decode(inside(1, 2, content=empties(2, limits.MAX_ITEMS + 1)), is_json=False)
