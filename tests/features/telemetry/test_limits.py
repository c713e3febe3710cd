"""An export that is small on the wire and huge in memory is refused before it is parsed."""

import gzip
import json
import pickle
import subprocess
import sys

import grpc
import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from factbus.errors import TooLargeError
from factbus.features.telemetry.otlp import limits
from factbus.features.telemetry.otlp.batch import read_part
from factbus.features.telemetry.otlp.facts import MappingOptions
from factbus.features.telemetry.otlp.items import Attributes
from factbus.features.telemetry.otlp.protocol import TRACES
from tests.support.otlp import chat, totals, traces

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
        next(it for it in SIGNALS if it.name == signal).split(build(), is_json=name.startswith("json"))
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
    "resource": ("traces", lambda: inside(1, content=inside(1, 1, 1, content=b"x" * 2**21) + empties(2, 1))),
    "one item": ("traces", lambda: inside(1, 2, 2, 5, content=b"x" * 17 * 2**20)),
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
    events = json_spans(b'{"events":[%s{}]}' % (b"{}," * limits.MAX_VALUES))
    for body, media_type in ((spans, "application/x-protobuf"), (events, "application/json")):
        headers = {"Content-Type": media_type, "Content-Encoding": "gzip"}
        assert (await server.owner.post("/v1/traces", content=gzip.compress(body), headers=headers)).status_code == 413
    async with grpc.aio.insecure_channel(server.services.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary(f"/{TRACES.grpc_service}/Export")
        call = export(spans, metadata=[("authorization", f"Bearer {server.owner_token}")])
        assert await call.code() == grpc.StatusCode.INVALID_ARGUMENT
    [skipped] = (await server.owner.get("/v1/m/telemetry/skipped")).json()["items"]
    assert (skipped["reason"], skipped["count"]) == ("refused_too_large", 3)


def read(body, *, is_json):
    return [item for part in TRACES.split(body, is_json=is_json) for item in TRACES.read(part)]


def test_an_export_is_read_in_parts_that_keep_each_items_resource_and_scope():
    def group(service, scopes):
        resource = {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]}
        spans = [{"scope": {"name": name}, "spans": [{"name": f"{n}"} for n in range(size)]} for name, size in scopes]
        return {"scopeSpans": spans, "resource": resource}

    layout = {"a": [("x", 700), ("none", 0), ("y", 1)], "b": [], "c": [("z", 400)]}
    export = {"resourceSpans": [group(*each) for each in layout.items()]}
    wanted = [(service, scope, f"{n}") for service in layout for scope, size in layout[service] for n in range(size)]
    protobuf = ParseDict(export, ExportTraceServiceRequest()).SerializeToString()
    for body, is_json in ((json.dumps(export).encode(), True), (protobuf, False)):
        assert len(TRACES.split(body, is_json=is_json)) == 3
        assert [(it.attributes.get("service.name"), it.scope, it.name) for it in read(body, is_json=is_json)] == wanted


def test_json_may_hold_half_a_surrogate_pair_and_a_bare_nan():
    values = {"cut": "\\\ud83d", "whole": "\U0001f600 \\ud83d NaN", "number": float("inf")}
    [span] = read(json.dumps(traces(chat(more=values))[1]).encode(), is_json=True)
    assert values.items() <= span.attributes.own.items()


def test_json_text_in_an_attribute_is_not_parsed_past_the_limit_on_values():
    attributes = Attributes({"few": "[[],[]]", "many": f"[{'[],' * limits.MAX_ITEM_VALUES}[]]"}, {})
    assert (attributes.document("few"), attributes.document("many")) == ([[], []], None)


@pytest.mark.one_database
async def test_a_part_can_be_read_in_another_process(server):
    cedar = 'forbid (principal, action, resource) when { resource.type == "model.called" };'
    await server.owner.ok("POST", "/v1/m/governance/policies", {"name": "n", "spec": {"cedar": cedar}})
    caller, intake = await server.caller("producer"), server.services.intake
    principal = await server.services.authenticator.token(caller.token_id)
    [part] = TRACES.split(json.dumps(traces(chat(1000, 100))[1]).encode(), is_json=True)
    arguments = pickle.dumps((TRACES, part, MappingOptions(), await intake.admission(principal)))
    [batch] = pickle.loads(pickle.dumps(read_part(*pickle.loads(arguments))))
    await intake.change(principal, batch.record)
    assert (await totals(server.owner))["cost_micro_usd"] == 4500


def test_text_is_not_counted_whatever_it_holds():
    prompt = '{["\\\\",{[,,\\' * 700_000
    _, export = traces(chat(5, 5, more={"prompt": prompt}))
    [span] = read(json.dumps(export).encode(), is_json=True)
    assert span.attributes.get("prompt") == prompt
    value = {"key": "prompt", "value": {"bytes_value": empties(1, 3_000_000)}}
    request = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [{"attributes": [value]}]}]}])
    assert len(read(request.SerializeToString(), is_json=False)) == 1


def test_the_limit_on_items_is_exact():
    assert len(TRACES.split(inside(1, 2, content=empties(2, limits.MAX_ITEMS)), is_json=False)) == 489
    with pytest.raises(TooLargeError, match="250,000 items"):
        TRACES.split(inside(1, 2, content=empties(2, limits.MAX_ITEMS + 1)), is_json=False)
