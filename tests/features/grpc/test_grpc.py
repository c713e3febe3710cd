"""The connector contract, called as a connector would call it."""

import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.empty_pb2 import Empty

import factbus
from factbus.errors import FactbusError
from factbus.features.grpc import connector_pb2 as wire
from factbus.server import open_requests
from tests.support.facts import an_event, eventually
from tests.support.otlp import chat, send, totals, traces

pytestmark = [pytest.mark.one_database, pytest.mark.settings(grpc_listen="127.0.0.1:0")]

TIME = datetime(2026, 8, 23, 10, 42, 31, 184000, UTC)
EDGE = {
    "origin_kind": "agent",
    "origin_ref": "reviewer",
    "resource_kind": "postgres.table",
    "resource_ref": "billing.invoices",
    "mode": "read",
    "source": "pg_audit",
    "confidence": "attributed",
    "observed_at": TIME,
    "labels": {"team": "billing"},
}
COST = {"provider_ref": "anthropic", "model_ref": "m", "input_tokens": 9, "cost_micro_usd": 27, "occurred_at": TIME}
FINDING = {
    "kind": "redteam",
    "severity": "low",
    "subject_kind": "agent",
    "subject_ref": "reviewer",
    "title": "Talked into it",
    "occurred_at": TIME,
    "atlas": ["AML.T0051"],
}
METRIC = {"name": "commits", "value": 0, "subject_kind": "team", "subject_ref": "billing", "occurred_at": TIME}
OBSERVATIONS = {"edge": EDGE, "cost": COST, "finding": FINDING, "metric": METRIC}


class Connector:
    def __init__(self, channel, token):
        self._channel, self._metadata = channel, [("authorization", f"Bearer {token}")]

    def push(self, envelopes=None):
        return self._call("stream_unary", "IngestService/Push", wire.IngestSummary, envelopes)

    def publish(self, **fields):
        return self._call("unary_unary", "HostService/Publish", Empty, wire.Event(**fields))

    async def subscribe(self, *types):
        stream = self._call("unary_stream", "HostService/Subscribe", wire.Event, wire.SubscribeRequest(types=types))
        await stream.initial_metadata()
        return stream

    def _call(self, shape, method, answer, request):
        def encode(message):
            return message if isinstance(message, bytes) else message.SerializeToString()

        method = getattr(self._channel, shape)(f"/olivares.sdk.v1.{method}", encode, answer.FromString)
        return method(request, metadata=self._metadata, timeout=60)


@pytest.fixture
async def connect(server):
    async with grpc.aio.insecure_channel(server.services.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield lambda caller=None: Connector(channel, (caller or server.owner).token)


def cost(tokens, **fields):
    return wire.IngestEnvelope(source="meter", observation={"cost": COST | {"input_tokens": tokens}}, **fields)


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return raised.value.code().name, raised.value.details()


async def test_the_four_observations_are_pushed_once_and_reach_a_subscriber_typed(connect, owner):
    stream = await connect().subscribe()
    pushed = [wire.IngestEnvelope(source="meter", observation={name: it}) for name, it in OBSERVATIONS.items()]
    assert await connect().push(pushed) == wire.IngestSummary(accepted=4)
    assert await connect().push(pushed) == wire.IngestSummary(accepted=4, duplicates=4)
    stored = await owner.events(source="meter")
    assert stored[1]["Payload"] == {
        "ProviderRef": "anthropic",
        "ModelRef": "m",
        "InputTokens": 9,
        "OutputTokens": 0,
        "CostMicroUSD": 27,
        "OccurredAt": "2026-08-23T10:42:31.184000Z",
    }
    for event, (name, payload) in zip(stored, OBSERVATIONS.items(), strict=True):
        envelope = {"id": event["ID"], "type": event["Type"], "tenant": "default", "source": "meter", "time": TIME}
        assert await stream.read() == wire.Event(**envelope, **{name: payload})


async def test_the_limit_on_open_requests_holds_for_grpc_and_the_console_too(server, connect, console, monkeypatch):
    other = await server.tenant("other")
    monkeypatch.setattr(open_requests, "MAX_OPEN_REQUESTS", 1)
    server.services.open_requests = open_requests.OpenRequests()
    stream = await connect().subscribe()
    status, details = await refusal(connect().publish(type="cost.sampled", source="meter", cost=COST))
    assert (status, "requests open" in details) == ("UNAVAILABLE", True)
    page = await console.get("/console/events")
    assert (page.status_code, page.headers["connection"]) == (503, "close")
    await connect(other).publish(type="cost.sampled", source="meter", cost=COST)

    async def has_room():
        return (await console.get("/console/events")).status_code == 200

    stream.cancel()
    await eventually(has_room)


async def test_a_long_push_commits_as_it_goes(connect, owner):
    stream = connect().push()
    await stream.write(cost(1))
    await eventually(lambda: owner.events("cost.sampled"))
    for tokens in range(2, 1202):
        await stream.write(cost(tokens))
    await stream.done_writing()
    assert (await stream).accepted == 1201
    assert [event["Payload"]["InputTokens"] for event in await owner.events("cost.sampled")] == list(range(1, 1202))


async def test_a_bad_item_ends_the_push_with_its_index_and_only_what_came_before_stays(connect, server):
    connector = connect(await server.caller("producer"))
    faults = [
        (wire.IngestEnvelope(observation={"edge": EDGE | {"mode": "sideways"}}), "INVALID_ARGUMENT", "Mode"),
        (wire.IngestEnvelope(observation={"cost": COST | {"occurred_at": None}}), "INVALID_ARGUMENT", "OccurredAt"),
        (wire.IngestEnvelope(observation={"cost": {"occurred_at": {"seconds": 10**15}}}), "INVALID_ARGUMENT", "range"),
        (cost(2**60), "INVALID_ARGUMENT", "InputTokens"),
        (wire.IngestEnvelope(source="meter"), "INVALID_ARGUMENT", "observation is empty"),
        (b"\xff", "INVALID_ARGUMENT", "no IngestEnvelope"),
        (cost(5, tenant="another"), "PERMISSION_DENIED", "Tenant"),
        (cost(-5), "PERMISSION_DENIED", "ingest:admin"),
    ]
    for bad, status, named in faults:
        code, details = await refusal(connector.push([cost(1), cost(2), bad, cost(3)]))
        assert (code, "index 2" in details, named in details) == (status, True, True), details
    assert (await totals(server.owner))["input_tokens"] == 3


async def test_publish_takes_the_live_types_that_a_producer_may_send(connect, owner):
    stream, text = await connect().subscribe("guardrail.observed"), {"Surface": "input", "Text": "Hello."}
    await connect().publish(id="c1", cost=COST | {"call_ref": "msg_1"})
    await connect().publish(type="guardrail.observed", json_payload=json.dumps(text).encode())
    assert json.loads((await stream.read()).json_payload) == text
    await send(owner, traces(chat(9, 0, id="msg_1")))
    assert (await totals(owner))["calls"] == 1
    refused = [
        {"id": "c1", "cost": COST},
        {"type": "policy.changed", "json_payload": b"{}"},
        {"type": "audit.recorded", "json_payload": b"{}"},
        {"type": "edge.observed", "cost": COST},
        {"type": "guardrail.observed", "json_payload": b"{"},
    ]
    codes = [(await refusal(connect().publish(**fields)))[0] for fields in refused]
    assert codes == ["ALREADY_EXISTS", "PERMISSION_DENIED", *["INVALID_ARGUMENT"] * 3]


async def test_a_subscriber_hears_only_what_it_may_read_and_only_while_its_token_lasts(connect, server):
    viewer = await server.caller("viewer")
    stream = await connect(viewer).subscribe()
    await (await server.tenant("another")).publish(an_event(id="theirs"))
    await server.owner.publish(an_event("edge.observed"), an_event(id="ours"))
    assert (await stream.read()).id == "ours"
    assert (await refusal((await connect(viewer).subscribe("edge.observed")).read()))[0] == "PERMISSION_DENIED"
    assert (await refusal((await connect(viewer).subscribe("work.item.created")).read()))[0] == "INVALID_ARGUMENT"
    assert (await refusal(connect(viewer).push([cost(1)])))[0] == "PERMISSION_DENIED"
    await server.owner.ok("DELETE", f"/v1/tokens/{viewer.token_id}")
    assert (await refusal(stream.read()))[0] == "UNAUTHENTICATED"
    assert (await refusal(connect(viewer).push([cost(1)])))[0] == "UNAUTHENTICATED"


async def test_a_stopping_server_tells_its_subscribers_to_come_back(connect, server):
    stream = await connect().subscribe()
    (code, details), _ = await asyncio.gather(refusal(stream.read()), server.stop())
    assert (code, details) == ("UNAVAILABLE", "The server is stopping. Subscribe again.")


async def test_a_second_server_cannot_share_the_port(server, start_server, tmp_path):
    with pytest.raises(FactbusError, match="Cannot listen for gRPC"):
        await start_server(data=tmp_path / "other", grpc_listen=server.services.grpc_address)


async def test_tls_with_and_without_client_certificates(start_server, tmp_path):
    authority = trustme.CA()
    ours = authority.issue_cert("127.0.0.1")
    files = {name: tmp_path / f"{name}.pem" for name in ("tls_cert", "tls_key", "tls_client_ca")}
    for pem, path in zip(
        (ours.cert_chain_pems[0], ours.private_key_pem, authority.cert_pem), files.values(), strict=True
    ):
        pem.write_to_path(path)
    server = await start_server(grpc_listen="127.0.0.1:0", **files | {"tls_client_ca": None})

    async def is_taken(issuer=None):
        shown = issuer and issuer.issue_cert("connector.example")
        pair = (shown.private_key_pem.bytes(), shown.cert_chain_pems[0].bytes()) if shown else ()
        credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes(), *pair)
        async with grpc.aio.secure_channel(
            server.services.grpc_address, credentials, [("grpc.enable_http_proxy", 0)]
        ) as to:
            return await Connector(to, server.owner_token).push([cost(1)]).code() == grpc.StatusCode.OK

    assert await is_taken()
    await server.restart(**files)
    assert [await is_taken(issuer) for issuer in (authority, None, trustme.CA())] == [True, False, False]


def test_the_generated_code_is_that_of_the_shipped_proto(tmp_path):
    source = Path(factbus.__file__).parents[1]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{source}", f"-o{tmp_path / 'set'}"]
    subprocess.run([*protoc, source / wire.DESCRIPTOR.name], check=True)
    [compiled] = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in compiled.message_type:
        for described in (message, *message.nested_type):
            for field in described.field:
                field.ClearField("json_name")
    assert compiled == FileDescriptorProto.FromString(wire.DESCRIPTOR.serialized_pb)
